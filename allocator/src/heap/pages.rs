//! The methods that concern a heap's pages.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::Heap;
use crate::advice::{Advice, PurgePolicy};
use crate::class::{SMALL_MAX, SizeClass};
use crate::error::AllocError;
use crate::units::charge;

/// A slab with at most this share of its blocks in use may well hide a page that could go back.
const SPARSE_PERCENT: usize = 10;

impl<A: Advice> Heap<A> {
    /// Gives back cached blocks, then makes every dirty page volatile. Returns the bytes made
    /// volatile, which is zero in a heap that takes no advice.
    ///
    /// Its time grows with the heap. [`decay`](Self::decay) takes bounded steps.
    pub fn purge(&mut self) -> usize {
        let before = self.purged_bytes();
        #[cfg(feature = "checked")]
        self.evict(0);
        self.flush();
        self.dissolve_slabs(SPARSE_PERCENT);
        if let Some(mut pager) = self.runs.pager() {
            pager.purge();
        }
        self.purged_bytes().wrapping_sub(before)
    }

    pub(crate) fn purged_bytes(&self) -> usize {
        self.runs.ledger().map_or(0, |ledger| ledger.purged_bytes())
    }

    /// One bounded step of decay, for a timer to call about once a second. Returns the bytes made
    /// volatile.
    ///
    /// Pages that have stayed dirty since the step before go back, and the threshold sinks toward
    /// what the heap has lately needed. If nothing was allocated since, cached blocks go back too.
    /// A step covers 512 MiB, so a larger heap takes several to go round.
    pub fn decay(&mut self) -> usize {
        let before = self.purged_bytes();
        let allocations = self.counters.allocations;
        // With no ledger to tell when it is idle, a heap that has a source flushes at every step:
        // one cached block is enough to keep a chunk from going back.
        let elastic = self.runs.is_elastic();
        if self
            .runs
            .pager()
            .map_or(elastic, |mut pager| pager.was_idle(allocations))
        {
            #[cfg(feature = "checked")]
            self.evict(0);
            self.flush();
        }
        if let Some(mut pager) = self.runs.pager() {
            pager.decay();
        }
        self.purged_bytes().wrapping_sub(before)
    }

    /// Allocates from what is at hand: it makes no advice call, and gives nothing back. This is
    /// for code that the platform's own paging depends on.
    ///
    /// # Errors
    /// If no cached block, and no free run with resident pages, fits.
    pub fn allocate_resident(&mut self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
        self.take_resident(layout)
            .ok_or(AllocError::NoRoom)
            .inspect_err(|_| self.count_failure())
    }

    pub(crate) fn take_resident(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        when_checked!(self.take_resident_guarded(layout));
        if let Some(block) = self.allocate_cached(layout) {
            return Some(block);
        }
        let (len, align) = (charge(layout.size()), layout.align());
        let block = self.runs.allocate_resident(len, align).or_else(|| {
            (len <= SMALL_MAX && len & (align - 1) == 0)
                .then(|| self.slabs.take_one(SizeClass::small(len)))?
        })?;
        self.counters.allocated(len);
        Some(block)
    }

    /// Sets when pages go back without being asked, from the next free on. It means nothing in a
    /// heap that takes no advice.
    pub fn set_purge_policy(&mut self, policy: PurgePolicy) {
        if let Some(mut pager) = self.runs.pager() {
            pager.set_policy(policy);
        }
    }

    /// The advice that the heap was made with.
    pub fn advice(&self) -> &A {
        self.runs.advice()
    }
}
