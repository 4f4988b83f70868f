//! The allocators that threads can share: the hosted ones, and those over a region.

use std::{alloc::System, mem::MaybeUninit};

use mimalloc::MiMalloc;
use runheap_arch::hosted::HostedHeap;

use super::{
    DLMALLOC, RLSF, RUNHEAP, TALC,
    bare::Locked,
    dlmalloc::Dlmalloc,
    peers::{LockedTalc, Rlsf},
};
use crate::{
    jobs::{Job, Threads},
    replay::OverRegion,
};

pub(crate) const HOSTED: &str = "HostedHeap";
pub(crate) const SMP: &str = "SmpHeap";
pub(crate) const MIMALLOC: &str = "mimalloc";
pub(crate) const SYSTEM: &str = "system";
pub(crate) const LOCKED_TALC: &str = "talc, lock";

pub(crate) struct Entrant {
    pub(crate) name: &'static str,
    /// The contender that `--only` knows it by. The hosted allocators always take part.
    pub(crate) contender: Option<&'static str>,
    /// Does the job once: see [`Job::run`]. A hosted allocator has no use for the region.
    pub(crate) run: fn(&mut [MaybeUninit<u8>], Job) -> Option<f64>,
}

pub(crate) const ALL: &[Entrant] = &[
    hosted(HOSTED, |_, job| job.run(&HostedHeap::new())),
    hosted(MIMALLOC, |_, job| job.run(&MiMalloc)),
    hosted(SYSTEM, |_, job| job.run(&System)),
    over_region::<runheap::SmpHeap<Threads>>(SMP, RUNHEAP),
    over_region::<runheap::LockedHeap>("LockedHeap", RUNHEAP),
    over_region::<LockedTalc>(LOCKED_TALC, TALC),
    over_region::<Locked<Rlsf>>("rlsf, lock", RLSF),
    over_region::<Locked<Dlmalloc>>("dlmalloc, lock", DLMALLOC),
];

const fn hosted(
    name: &'static str,
    run: fn(&mut [MaybeUninit<u8>], Job) -> Option<f64>,
) -> Entrant {
    Entrant {
        name,
        contender: None,
        run,
    }
}

const fn over_region<A: OverRegion + Sync>(name: &'static str, contender: &'static str) -> Entrant {
    Entrant {
        name,
        contender: Some(contender),
        run: |region, job| {
            // SAFETY: the region is borrowed until this returns, which is the end of the heap.
            job.run(&unsafe { A::over(region.as_mut_ptr().cast(), region.len()) }?)
        },
    }
}
