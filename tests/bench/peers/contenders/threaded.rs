//! The allocators that threads can share: the hosted ones, and the locked ones over the arena.

use std::alloc::System;

use mimalloc::MiMalloc;
use runheap_arch::hosted::HostedHeap;

use super::{
    DLMALLOC, RLSF, RUNHEAP, TALC,
    bare::Locked,
    dlmalloc::Dlmalloc,
    peers::{LockedTalc, Rlsf},
};
use crate::{
    arena::{Arena, FULL_HEAP},
    jobs::Job,
    replay::OverRegion,
};

pub(crate) const HOSTED: &str = "HostedHeap";
pub(crate) const MIMALLOC: &str = "mimalloc";
pub(crate) const SYSTEM: &str = "system";
pub(crate) const LOCKED_TALC: &str = "talc, lock";

pub(crate) struct Entrant {
    pub(crate) name: &'static str,
    /// The contender that `--only` knows it by. The hosted allocators always take part.
    pub(crate) contender: Option<&'static str>,
    /// Does the job once: see [`Job::run`].
    pub(crate) run: fn(&mut Arena, Job) -> Option<f64>,
}

pub(crate) const ALL: &[Entrant] = &[
    hosted(HOSTED, |_, job| job.run(&HostedHeap::new())),
    hosted(MIMALLOC, |_, job| job.run(&MiMalloc)),
    hosted(SYSTEM, |_, job| job.run(&System)),
    locked::<runheap::LockedHeap>("LockedHeap", RUNHEAP),
    locked::<LockedTalc>(LOCKED_TALC, TALC),
    locked::<Locked<Rlsf>>("rlsf, lock", RLSF),
    locked::<Locked<Dlmalloc>>("dlmalloc, lock", DLMALLOC),
];

const fn hosted(name: &'static str, run: fn(&mut Arena, Job) -> Option<f64>) -> Entrant {
    Entrant {
        name,
        contender: None,
        run,
    }
}

const fn locked<A: OverRegion + Sync>(name: &'static str, contender: &'static str) -> Entrant {
    Entrant {
        name,
        contender: Some(contender),
        run: |arena, job| {
            let region = arena.region(FULL_HEAP);
            // SAFETY: the arena is borrowed until this returns, which is the end of the heap.
            job.run(&unsafe { A::over(region.as_mut_ptr().cast(), region.len()) }?)
        },
    }
}
