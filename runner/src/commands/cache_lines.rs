//! The second boot of the scene `working-set`, whose hooks would slow every other scene.

use anyhow::Result;

use super::{Report, demo, load};
use crate::cargo;
use crate::console::Console;
use crate::launch::Launch;
use crate::machine::Machine;
use crate::scenes::working_set::{SCENE, has_first_half, join};
use crate::working_set::{NAME, instrument};

/// Completes the scene, if the demo kernel has begun it.
pub(super) fn run(machine: &Machine, console: Console, report: &mut Report) -> Result<()> {
    let Some(scene) = report.scenes.get_mut(NAME).filter(|it| has_first_half(it)) else {
        return Ok(());
    };
    let mut cargo = cargo::command(machine.board, "build")?;
    instrument(&mut cargo, machine.board)?;
    // That leaves out regex, which takes longer to build than all the rest.
    cargo.arg("--no-default-features");
    let file = cargo::build_with(cargo, machine.board, "runheap-demo", "instrumented-demo")?;
    let guest = load(machine, &file, Launch::default())?;

    let mut second = Report::default();
    demo::run(&guest, &[&SCENE], console, &mut second)?;
    *scene = join(scene.clone(), second.scenes[NAME].take(), console)?;
    Ok(())
}
