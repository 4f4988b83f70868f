//! The demo's scenes, as the runner shows them. Each has a namesake in `kernel-demo`.

mod advice;
mod pmu;
mod pools;
mod profile;
mod smp;
mod tags;
mod versus;
pub(crate) mod working_set;
mod workloads;

use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use crate::board::{Board, Need};
use crate::console::Console;
use crate::guest::RawRecord;
use crate::machine::Machine;

pub(crate) struct Scene {
    pub(crate) name: &'static str,
    pub(crate) about: &'static str,
    need: Option<Need>,
    /// Takes the kernel's file, for its symbols.
    pub(crate) view: fn(&Path) -> Box<dyn View>,
}

impl Scene {
    /// Why the scene cannot run on `board`, if it cannot.
    pub(crate) fn misfit(&self, board: &Board) -> Option<&'static str> {
        let lacking = self.need.filter(|need| !board.has.contains(need));
        lacking.map(Need::reason)
    }
}

pub(crate) const SCENES: &[Scene] = &[
    workloads::SCENE,
    versus::SCENE,
    smp::SCENE,
    advice::SCENE,
    tags::SCENE,
    pools::SCENE,
    pmu::SCENE,
    profile::SCENE,
    working_set::SCENE,
];

/// Gathers the records of one scene.
pub(crate) trait View {
    /// Takes a record, and ignores one of a kind that it does not know.
    fn record(&mut self, record: &RawRecord<'_>) -> Result<()>;

    /// Prints the results. An error means that records are missing.
    fn finish(self: Box<Self>, machine: &Machine, console: Console) -> Result<Outcome>;
}

pub(crate) struct Outcome {
    /// The scene's entry under `scenes` in the JSON.
    pub(crate) json: Value,
    /// What the results show to be wrong. Any fault fails the run.
    pub(crate) faults: Vec<String>,
}
