//! Behind the fast path: where a freed block goes, and giving back what is cached or idle.

use super::Arena;
use crate::base::*;
use crate::memory::{Advice, Block, Cache, Ledger, PurgePolicy};

/// A slab with at most this share of its blocks in use may well hide a page that could go back.
const SPARSE_PERCENT: usize = 10;

/// The most frees that count toward padding later blocks.
const MAX_CREDIT: usize = 256;

impl<A: Advice> Arena<A> {
    /// The slow path: frees a block that the cache did not take. Each choice is a jump.
    #[inline(never)]
    pub(super) fn free_slow(&mut self, block: Block) {
        match block.size() {
            ..=SMALL_MAX if self.engine.has_slabs() => return self.free_by_batch(block),
            size if !COMPACT && is_medium(size) => self.free_medium(block),
            _ => self.free_exact(block, true),
        }
        self.engine.evict(false);
    }

    #[inline(never)]
    fn free_medium(&mut self, block: Block) {
        let (len, is_roomy) = (block.len(), self.policy().is_roomy());
        let Ok(mut place) = self.engine.locate(block) else {
            return;
        };
        self.counters.freed(1, len);
        if is_roomy {
            let Some(uncached) = place.cache_padded(&mut self.cache) else {
                return;
            };
            place = uncached;
        }
        if let Some(history) = self.cache.history() {
            history.credit = (history.credit + 1).min(MAX_CREDIT);
        }
        place.release(true);
    }

    /// Frees a small block in a heap that has slabs. A full stack sheds a batch to make room.
    #[inline(never)]
    fn free_by_batch(&mut self, block: Block) {
        let len = block.len();
        if let Some(mut stack) = self.cache.stack(SizeClass::small(len)) {
            let strays = self.engine.release_all(stack.drain(stack.slab_batch()));
            (strays > 0).then(|| self.counters.strayed(strays, len));
        }
        let is_freed = (self.cache.push_small(block))
            .map_or_else(|block| self.engine.release(block), |()| true);
        self.counters.freed(is_freed.into(), len);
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

    /// Gives back every block in the cache or in quarantine, the cache itself, and all that slabs no
    /// longer need.
    #[cold]
    pub(super) fn empty_all(&mut self) {
        self.empty_cache();
        if let Some(table) = mem::replace(&mut self.cache, Cache::NONE).into_table() {
            self.engine.release(table);
        }
        self.engine.close_slabs_if_unused();
        self.engine.evict(true);
    }

    #[cold]
    pub(super) fn empty_cache(&mut self) {
        for class in SizeClass::first(self.cache.classes()) {
            while let Some(block) = self.cache.pop_any(class) {
                let len = block.size();
                (!self.engine.release(block)).then(|| self.counters.strayed(1, len));
            }
        }
    }

    /// Dissolves the slabs that have a free block and at most `percent` of their blocks in use.
    pub(super) fn dissolve_slabs(&mut self, percent: usize) {
        self.engine.dissolve_slabs(percent);
        if self.cache.classes() == 0 {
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
        self.empty_all();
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
            self.empty_all();
        }
        if let Some(mut pager) = self.engine.pager() {
            pager.decay();
        }
        self.purged_bytes().wrapping_sub(before)
    }
}
