//! The scenes. Each has a namesake in the runner, which shows its records.

mod advice;
mod filmed;
mod play;
mod pmu;
mod pools;
mod profile;
mod smp;
mod tags;
mod versus;
mod working_set;
mod workloads;

use runheap_arch::Boot;

use self::filmed::run as run_workload;
use self::play::{Scene, play};

const SCENES: &[(&str, Scene)] = &[
    ("workloads", workloads::run),
    ("versus", versus::run),
    ("smp", smp::run),
    ("advice", advice::run),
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
