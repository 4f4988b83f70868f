//! The parts of the report. Each prints its tables, and judges the targets that rest on them.

#[cfg(unix)]
mod advice;
mod cpus;
mod frames;
#[cfg(unix)]
mod hosted;
mod latency;
mod memory;
mod pools;
#[cfg(target_os = "linux")]
pub(crate) mod programs;
mod recorded;
mod speed;
#[cfg(unix)]
mod tags;

use crate::{race::Track, report::Targets};

pub(crate) struct Section {
    /// What selects it on the command line.
    pub(crate) name: &'static str,
    pub(crate) title: &'static str,
    pub(crate) run: fn(&mut Track, &mut Targets),
}

pub(crate) const ALL: &[Section] = &[
    Section {
        name: "churn",
        title: "Small churn: 8 to 256 B",
        run: speed::churn,
    },
    Section {
        name: "scaling",
        title: "Small churn, by the number of live blocks",
        run: speed::scaling,
    },
    Section {
        name: "mixed",
        title: "Mixed sizes, alignments and reallocations",
        run: speed::mixed,
    },
    Section {
        name: "large",
        title: "Large blocks",
        run: speed::large,
    },
    Section {
        name: "traces",
        title: "Traces of real programs",
        run: speed::traces,
    },
    Section {
        name: "recorded",
        title: "Recorded traces, in heaps sized from their peak",
        run: recorded::run,
    },
    Section {
        name: "latency",
        title: "Tail latency",
        run: latency::tail,
    },
    Section {
        name: "fill",
        title: "Memory in use at the first failure",
        run: memory::fill,
    },
    Section {
        name: "smallest",
        title: "The smallest heap for each trace",
        run: memory::smallest,
    },
    Section {
        name: "cpus",
        title: "Many simulated CPUs",
        run: cpus::run,
    },
    Section {
        name: "frames",
        title: "Physical frames",
        run: frames::run,
    },
    Section {
        name: "pools",
        title: "Pools, beside bumpalo",
        run: pools::run,
    },
    #[cfg(unix)]
    Section {
        name: "hosted",
        title: "One thread, beside hosted allocators",
        run: hosted::one_thread,
    },
    #[cfg(unix)]
    Section {
        name: "threads",
        title: "Two threads",
        run: hosted::two_threads,
    },
    #[cfg(target_os = "linux")]
    Section {
        name: "programs",
        title: "Whole programs, on each global allocator",
        run: programs::run,
    },
    #[cfg(unix)]
    Section {
        name: "advice",
        title: "Page advice",
        run: advice::run,
    },
    #[cfg(unix)]
    Section {
        name: "tags",
        title: "Tags",
        run: tags::run,
    },
];
