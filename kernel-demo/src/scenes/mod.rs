//! The scenes. Each has a namesake in the runner, which shows its records.

mod advice;
mod pmu;
mod profile;
mod smp;
mod versus;
mod workloads;

use runheap_arch::Boot;
use runheap_guest::records::{Control, SCENES_ARGUMENT};
use runheap_guest::{argument, send};

type Scene = fn(&mut Boot);

const SCENES: &[(&str, Scene)] = &[
    ("workloads", workloads::run),
    ("versus", versus::run),
    ("smp", smp::run),
    ("advice", advice::run),
    ("pmu", pmu::run),
    ("profile", profile::run),
];

/// Runs the scenes that the command line names, or all of them.
pub(crate) fn run(boot: &mut Boot) {
    let wanted = argument(SCENES_ARGUMENT);
    for (name, scene) in SCENES {
        if wanted.is_none_or(|list| list.split(',').any(|item| item == *name)) {
            send(&Control::SceneStarted(name));
            scene(boot);
            send(&Control::SceneFinished);
        }
    }
}
