//! The demo's scenes, as the runner shows them. Each has a namesake in `kernel-demo`.

mod advice;
mod needs;
mod pmu;
mod pools;
mod profile;
mod smp;
mod tags;
mod versus;
pub(crate) mod working_set;
mod workloads;

use anyhow::Result;
use serde_json::Value;

pub(crate) use self::needs::Need;
use crate::console::Console;
use crate::guest::{Guest, RawRecord};
use crate::machine::Machine;

pub(crate) struct Scene {
    pub(crate) name: &'static str,
    pub(crate) about: &'static str,
    pub(crate) view: fn() -> Box<dyn View>,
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
    /// Comes before any record, for a view that needs the kernel's symbols.
    fn begin(&mut self, _: &Guest) {}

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
