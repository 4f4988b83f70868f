//! The scenes. Each has a namesake in the runner, which shows its records.

#[cfg(target_arch = "x86_64")]
mod advice;
mod filmed;
mod frames;
#[cfg(target_arch = "x86_64")]
mod pmu;
mod pools;
#[cfg(target_arch = "x86_64")]
mod profile;
mod smp;
mod tags;

use runheap_arch::Boot;
use runheap_demo::{Scene, play, versus, workloads};

use crate::HEAP;

const SCENES: &[(&str, Scene)] = &[
    ("workloads", |_| {
        workloads::run(|| HEAP.stats(), || HEAP.check(), filmed::run)
    }),
    ("versus", |boot| versus::run(boot, HEAP.stats().total_bytes)),
    ("smp", smp::run),
    #[cfg(target_arch = "x86_64")]
    ("advice", advice::run),
    ("frames", frames::run),
    ("tags", tags::run),
    ("recording", runheap_demo::recording::run),
    ("pools", pools::run),
    #[cfg(target_arch = "x86_64")]
    ("pmu", pmu::run),
    #[cfg(target_arch = "x86_64")]
    ("profile", profile::run),
    #[cfg(target_arch = "x86_64")]
    ("working-set", runheap_demo::working_set::run),
];

/// Runs the scenes that the command line names, or all of them.
pub(crate) fn run(boot: &mut Boot) {
    play(SCENES, boot);
}
