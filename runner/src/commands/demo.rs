//! `runheap demo`: boots the demo's kernels, and plays their scenes.

use anyhow::{Result, bail};
use runheap_guest::records::SCENES_ARGUMENT;

use super::watch::{Failed, RECORD_BUDGET_BYTES, build, load, watch};
use crate::base::board::Board;
use crate::base::console::{self, Console};
use crate::build::cargo;
use crate::demo::{self, SCENES, Scene, Stage, TWO_BOOTS, has_first_half, join};
use crate::findings::results::Results;
use crate::vm::{Event, Guest, Launch, Machine};

pub(super) fn run(
    named: &[String],
    machine: &Machine,
    console: Console,
    results: &mut Results,
) -> Result<()> {
    let machine = &machine.preferring_two_cpus();
    let scenes = choose(named, machine.board, results)?;
    let guest = build(machine, "runheap-demo", demo::binary(machine.board))?;
    play(&guest, &scenes, console, results)?;
    boot_instrumented(machine, console, results)
}

/// The scenes that are named, or else all that fit the board. Says which don't, and why.
fn choose(named: &[String], board: &Board, results: &mut Results) -> Result<Vec<&'static Scene>> {
    let mut chosen = Vec::new();
    for scene in SCENES {
        let (name, board_name) = (scene.name, board.name);
        if !named.is_empty() && !named.iter().any(|named| named == name) {
            continue;
        }
        match scene.misfit(board) {
            None => chosen.push(scene),
            Some(why) if named.is_empty() => {
                console::status("Skipping", &format!("{name}: {why}"));
                results.skipped.insert(name.into(), why.into());
            }
            Some(why) => bail!("the scene `{name}` cannot run on {board_name}: {why}"),
        }
    }
    Ok(chosen)
}

fn play(guest: &Guest, scenes: &[&Scene], console: Console, results: &mut Results) -> Result<()> {
    let names: Vec<_> = scenes.iter().map(|scene| scene.name).collect();

    let (kernel, mut budget) = (guest.kernel.path(), RECORD_BUDGET_BYTES);
    let mut stage = Stage::new(scenes, kernel, &guest.machine, console);
    let command_line = format!("{SCENES_ARGUMENT}={}", names.join(","));
    results.booting(kernel, &guest.machine);
    watch(guest, &command_line, console, |event| {
        if let Event::Record(record) = &event {
            record.charge(&mut budget)?;
            results.heap_maps.record(record)?;
        }
        stage.take(&event, results).map(drop)
    })?;

    if let Some(name) = names
        .iter()
        .find(|&&name| !results.scenes.contains_key(name))
    {
        bail!(Failed(format!(
            "the kernel ended without finishing the scene `{name}`"
        )));
    }
    Ok(())
}

/// Completes the scene whose hooks would slow every other, if the demo kernel has begun it.
fn boot_instrumented(machine: &Machine, console: Console, results: &mut Results) -> Result<()> {
    let Some(scene) = results
        .scenes
        .get_mut(TWO_BOOTS.name)
        .filter(|it| has_first_half(it))
    else {
        return Ok(());
    };
    let mut cargo = cargo::command(machine.board, "build")?;
    cargo::instrument(&mut cargo, machine.board)?;
    // That leaves out regex, which takes longer to build than all the rest.
    cargo.arg("--no-default-features");
    let file = cargo::build_with(cargo, machine.board, "runheap-demo", "instrumented-demo")?;
    let guest = load(machine, &file, Launch::default())?;

    let mut second = Results::default();
    play(&guest, &[&TWO_BOOTS], console, &mut second)?;
    *scene = join(scene.clone(), second.scenes[TWO_BOOTS.name].take(), console)?;
    Ok(())
}
