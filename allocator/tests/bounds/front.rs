//! The shared heaps behind one interface, so that a test is written and compiled once.

use std::alloc::GlobalAlloc;
use std::ptr::NonNull;

use runheap::{
    Advice, ChunkReport, ChunkSource, Inspect, LockedHeap, NoAdvice, NoSource, PageAdvice,
    PageStretch, PurgePolicy, Scale, SmpHeap, Source,
};

use crate::meter::{MeteredCpu, MeteredLock};

pub(crate) type AnyAdvice<'a> = &'a (dyn PageAdvice + Sync);
pub(crate) type AnySource<'a> = &'a (dyn ChunkSource + Sync);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Locked,
    Smp,
}

pub(crate) const KINDS: [Kind; 2] = [Kind::Locked, Kind::Smp];

/// Each method is the heap's of the same name, but that the reports are collected.
pub(crate) trait Front: GlobalAlloc + Inspect {
    /// # Safety
    /// The bytes must be under any advice, and the heap's alone for as long as it is used.
    unsafe fn add_region(&self, start: *mut u8, len: usize);
    fn set_purge_policy(&self, policy: PurgePolicy);
    fn purge(&self) -> usize;
    fn decay(&self) -> usize;
    fn owns(&self, block: NonNull<u8>) -> bool;
    fn all_chunks(&self) -> Vec<ChunkReport>;
    fn all_pages(&self) -> Vec<PageStretch>;
}

macro_rules! forward {
    () => {
        unsafe fn add_region(&self, start: *mut u8, len: usize) {
            // SAFETY: the caller's promise.
            unsafe { Self::add_region(self, start, len) }.unwrap();
        }

        fn set_purge_policy(&self, policy: PurgePolicy) {
            Self::set_purge_policy(self, policy);
        }

        fn purge(&self) -> usize {
            Self::purge(self)
        }

        fn decay(&self) -> usize {
            Self::decay(self)
        }

        fn owns(&self, block: NonNull<u8>) -> bool {
            Self::owns(self, block)
        }

        fn all_chunks(&self) -> Vec<ChunkReport> {
            self.chunks(Scale::RUNS).collect()
        }

        fn all_pages(&self) -> Vec<PageStretch> {
            self.page_map().collect()
        }
    };
}

impl<A: Advice, S: Source> Front for LockedHeap<MeteredLock, A, S> {
    forward!();
}

impl<A: Advice + Send, S: Source + Sync> Front for SmpHeap<MeteredCpu, A, S> {
    forward!();
}

impl Kind {
    /// A heap of this kind, with no memory yet.
    ///
    /// # Safety
    /// Any advice must govern all that any source grants.
    pub(crate) unsafe fn heap<'a>(
        self,
        advice: Option<AnyAdvice<'a>>,
        source: Option<AnySource<'a>>,
    ) -> Box<dyn Front + 'a> {
        // SAFETY: the caller's promise.
        unsafe {
            match (advice, source) {
                (None, None) => self.of(NoAdvice, NoSource),
                (None, Some(source)) => self.of(NoAdvice, source),
                (Some(advice), None) => self.of(advice, NoSource),
                (Some(advice), Some(source)) => self.of(advice, source),
            }
        }
    }

    unsafe fn of<'a>(
        self,
        advice: impl Advice + Send + Copy + 'a,
        source: impl Source + Sync + 'a,
    ) -> Box<dyn Front + 'a> {
        // SAFETY: the promise of the caller of `heap`.
        unsafe {
            match self {
                Self::Locked => {
                    Box::new(LockedHeap::<MeteredLock, _, _>::with_parts(advice, source))
                }
                Self::Smp => Box::new(SmpHeap::with_parts(MeteredCpu::default(), advice, source)),
            }
        }
    }
}
