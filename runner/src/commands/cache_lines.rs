//! The second boot of the scene `working-set`, whose hooks would slow every other scene.

use anyhow::Result;

use super::demo;
use super::watch::load;
use crate::cargo;
use crate::console::Console;
use crate::launch::Launch;
use crate::machine::Machine;
use crate::results::Results;
use crate::scenes::working_set::{SCENE, has_first_half, join};
use crate::working_set::NAME;

/// Completes the scene, if the demo kernel has begun it.
pub(super) fn run(machine: &Machine, console: Console, results: &mut Results) -> Result<()> {
    let Some(scene) = results.scenes.get_mut(NAME).filter(|it| has_first_half(it)) else {
        return Ok(());
    };
    let mut cargo = cargo::command(machine.board, "build")?;
    cargo::instrument(&mut cargo, machine.board)?;
    // That leaves out regex, which takes longer to build than all the rest.
    cargo.arg("--no-default-features");
    let file = cargo::build_with(cargo, machine.board, "runheap-demo", "instrumented-demo")?;
    let guest = load(machine, &file, Launch::default())?;

    let mut second = Results::default();
    demo::run(&guest, &[&SCENE], console, &mut second)?;
    *scene = join(scene.clone(), second.scenes[NAME].take(), console)?;
    Ok(())
}
