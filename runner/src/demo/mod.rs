//! The demo's scenes, as the runner shows them. Each has a namesake in `kernel-demo`.

mod advice;
mod frames;
mod needs;
mod pmu;
mod pools;
mod profile;
mod recording;
mod scene;
mod smp;
mod stage;
mod tags;
mod versus;
mod working_set;
mod workloads;

use anyhow::Result;

pub(crate) use self::scene::Scene;
pub(crate) use self::stage::Stage;
pub(crate) use self::working_set::html::phases;
pub(crate) use self::working_set::{SCENE as TWO_BOOTS, has_first_half, join};
use crate::base::board::Board;
use crate::findings::parts::Section;
use crate::findings::saved::Run;

pub(crate) const SCENES: &[Scene] = &[
    workloads::SCENE,
    versus::SCENE,
    smp::SCENE,
    advice::SCENE,
    frames::SCENE,
    tags::SCENE,
    recording::SCENE,
    pools::SCENE,
    pmu::SCENE,
    profile::SCENE,
    working_set::SCENE,
];

/// The binary of `kernel-demo` that `board` runs.
pub(crate) fn binary(board: &Board) -> &'static str {
    if board.is_microcontroller {
        "firmware-demo"
    } else {
        "kernel-demo"
    }
}

/// The demo's section that comes early in a report.
pub(crate) fn headline(run: &Run<'_>) -> Result<Option<Section>> {
    Ok(run
        .scene(versus::SCENE.name)?
        .and_then(versus::html::section))
}

/// Those that end it.
pub(crate) fn summaries(run: &Run<'_>) -> Result<[Option<Section>; 2]> {
    Ok([
        run.scene(workloads::SCENE.name)?
            .and_then(workloads::html::section),
        run.scene(advice::SCENE.name)?
            .and_then(advice::html::section),
    ])
}
