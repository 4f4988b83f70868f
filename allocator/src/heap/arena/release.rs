//! Behind the fast path: where a freed block goes, and giving back what is cached or idle.

use super::{Arena, Policy};
use crate::base::*;
use crate::memory::{Advice, Block, Kind, Ledger, PurgePolicy};

/// A slab with at most this share of its blocks in use may well hide a page that could go back.
const SPARSE_PERCENT: usize = 10;

/// The most frees that count toward padding later blocks.
const MAX_CREDIT: usize = 256;

impl<A: Advice> Arena<A> {
    /// The slow path: frees a block that the cache did not take. Each choice is a jump.
    #[inline(never)]
    pub(super) fn free_slow(&mut self, block: Block) {
        match self.cache.exact_class(block.size()) {
            Some(class) if !COMPACT => return self.overflow(class, block),
            _ if is_paddable(block.size()) => self.free_long(block),
            _ => self.free_exact(block, true),
        }
        self.engine.evict(false);
    }

    /// Frees a block that may be padded.
    #[inline(never)]
    fn free_long(&mut self, block: Block) {
        let (size, policy) = (block.size(), self.policy());
        let may_cache = policy.is_roomy() && !(policy.is_thrifty() && self.has_long_excess(size));
        let Ok(mut place) = self.engine.locate(block) else {
            return;
        };
        self.counters.freed(1, charge(size));
        if may_cache {
            let Some(uncached) = place.cache_padded(&mut self.cache) else {
                return self.count_long(size, 1);
            };
            place = uncached;
        }
        let was_full = may_cache && place.kind() == Kind::Padded;
        place.release(true);
        self.note_uncached(size, was_full);
    }

    /// A long block has gone to the runs, perhaps because its stack `was_full`.
    #[inline(never)]
    fn note_uncached(&mut self, size: usize, was_full: bool) {
        if let Some(history) = self.cache.history() {
            history.credit = (history.credit + 1).min(MAX_CREDIT);
        }
        if let Some(class) = self.cache.medium_class(size).filter(|_| was_full) {
            self.deepen(class);
        }
        match self.policy() {
            // The cache's own table would keep a chunk from going back.
            Policy {
                used: 0,
                is_elastic: true,
                ..
            } if size > THRIFTY_MAX => _ = self.drop_cache_step(),
            _ => self.shed_long(),
        }
    }

    /// Frees a block whose stack is full. That gets deeper, or else sheds a batch to the slabs.
    #[inline(never)]
    fn overflow(&mut self, class: SizeClass, block: Block) {
        let (len, policy, shape) = (class.exact_len(), self.policy(), self.cache.shape());
        let has_slabs = len <= SMALL_MAX && self.engine.has_slabs();
        let Some(mut stack) = self.cache.stack(class) else {
            return;
        };
        if policy.deeper(shape, &stack).is_some() {
            self.deepen(class);
        } else if has_slabs {
            let strays = self.engine.release_all(stack.drain(stack.slab_batch()));
            (strays > 0).then(|| self.counters.strayed(strays, len));
            self.shed_long();
        }
        match self.cache.push_exact(block) {
            Ok(()) => self.counters.freed(1, len),
            Err(block) => self.free_exact(block, true),
        }
    }

    /// Frees a block past the cache, so that it serves a request of any size. If it `may_wait` and
    /// there is a quarantine, it goes there instead, and no advice is given.
    #[inline(always)]
    pub(crate) fn free_exact(&mut self, block: Block, may_wait: bool) {
        let len = block.len();
        if let Ok(place) = self.engine.locate(block) {
            self.counters.freed(1, len);
            place.release(may_wait);
        }
    }

    /// Dissolves the slabs that have a free block and at most `percent` of their blocks in use.
    pub(super) fn dissolve_slabs(&mut self, percent: usize) {
        self.engine.dissolve_slabs(percent);
        if !self.cache.has_table() {
            self.engine.close_slabs_if_unused();
        }
    }

    /// Bytes made volatile so far. The count wraps.
    pub(crate) fn purged_bytes(&self) -> usize {
        self.engine.ledger().map_or(0, Ledger::purged_bytes)
    }

    pub(crate) fn set_purge_policy(&mut self, policy: PurgePolicy) {
        if let Some(mut pager) = self.engine.pager() {
            pager.set_policy(policy);
        }
    }

    /// [`Heap::purge`](crate::Heap::purge).
    pub(crate) fn purge(&mut self) -> usize {
        let before = self.purged_bytes();
        self.drop_cache();
        self.dissolve_slabs(SPARSE_PERCENT);
        if let Some(mut pager) = self.engine.pager() {
            pager.purge();
        }
        self.purged_bytes().wrapping_sub(before)
    }

    /// [`Heap::decay`](crate::Heap::decay).
    pub(crate) fn decay(&mut self) -> usize {
        let (before, allocations) = (self.purged_bytes(), self.counters.allocations);
        // With no ledger to tell when it is idle, a heap that has a source empties its cache at
        // every step: one cached block is enough to keep a chunk from going back.
        let is_elastic = self.engine.is_elastic();
        if (self.engine.pager()).map_or(is_elastic, |mut pager| pager.was_idle(allocations)) {
            self.drop_cache();
        }
        if let Some(mut pager) = self.engine.pager() {
            pager.decay();
        }
        self.purged_bytes().wrapping_sub(before)
    }
}
