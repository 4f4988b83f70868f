//! The scenes. Each has a namesake in the runner, which shows its records.

mod advice;
mod filmed;
mod frames;
mod pmu;
mod pools;
mod profile;
mod smp;
mod tags;

use runheap_arch::Boot;
use runheap_demo::{Scene, play, versus, working_set, workloads};

use crate::HEAP;

const SCENES: &[(&str, Scene)] = &[
    ("workloads", |_| {
        workloads::run(|| HEAP.stats(), || HEAP.check(), filmed::run)
    }),
    ("versus", |boot| versus::run(boot, HEAP.stats().total_bytes)),
    ("smp", smp::run),
    ("advice", advice::run),
    ("frames", frames::run),
    ("tags", tags::run),
    ("pools", pools::run),
    ("pmu", pmu::run),
    ("profile", profile::run),
    ("working-set", working_set::run),
];

/// Runs the scenes that the command line names, or all of them.
pub(crate) fn run(boot: &mut Boot) {
    play(SCENES, boot);
}
