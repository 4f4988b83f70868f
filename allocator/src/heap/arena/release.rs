//! Behind the fast path: where a freed block goes, and giving back what is cached or idle.

use super::{Arena, Policy};
use crate::base::*;
use crate::memory::{Advice, Block, Kind, Ledger, PurgePolicy};

/// A slab with at most this share of its blocks in use may well hide a page that could go back.
const SPARSE_PERCENT: usize = 10;

/// The sweeps of one decay, which then covers 512 MiB of dirty pages.
const DECAY_STEPS: usize = (512 << 20) / PIECE;

/// A full stack that is less deep than this, in a heap with no slabs, sheds no batch.
const SHEDDING_DEPTH: usize = 8;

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
        let is_limited = policy.is_thrifty() && size > THRIFTY_MAX;
        let may_cache = policy.is_roomy() && !(is_limited && size > self.long_allowance());
        let Ok(mut place) = self.engine.locate(block) else {
            return;
        };
        self.counters.freed(1, charge(size));
        if may_cache {
            let Some(uncached) = place.cache_padded(&mut self.cache) else {
                // The longest blocks make way, as the same bytes then spare more misses.
                self.count_long(size, 1);
                return if is_limited {
                    self.shed_long()
                };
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
            history.credit = history.credit.saturating_add(1);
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

    /// Frees a block whose stack is full. That gets deeper, or else sheds a batch.
    #[inline(never)]
    fn overflow(&mut self, class: SizeClass, block: Block) {
        let (len, policy, shape) = (class.exact_len(), self.policy(), self.cache.shape());
        let has_slabs = len <= SMALL_MAX && self.engine.has_slabs();
        let Some(mut stack) = self.cache.stack(class) else {
            return;
        };
        if policy.deeper(shape, &stack).is_some() {
            self.deepen(class);
        } else if has_slabs || stack.depth() >= SHEDDING_DEPTH {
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

    /// One step of dissolving every slab that has a free block. Returns whether that is done.
    pub(crate) fn dissolve_step(&mut self) -> bool {
        let is_done = !self.engine.dissolve_a_slab();
        (is_done && !self.cache.has_table()).then(|| self.engine.close_slabs_if_unused());
        is_done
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
        let (before, mut stage) = (self.purged_bytes(), Purge::Cache);
        while !matches!(stage, Purge::Pages(_)) {
            self.purge_step(&mut stage);
        }
        if let Some(mut pager) = self.engine.pager() {
            pager.purge();
        }
        self.purged_bytes().wrapping_sub(before)
    }

    /// One bounded step of that. Returns whether it is done.
    pub(crate) fn purge_step(&mut self, stage: &mut Purge) -> bool {
        match stage {
            Purge::Cache if self.drop_cache_step() => *stage = Purge::Slabs(0),
            Purge::Cache => {}
            Purge::Slabs(next) => {
                if !self.engine.has_slabs() || self.engine.sift_slabs(SPARSE_PERCENT, next) {
                    (!self.cache.has_table()).then(|| self.engine.close_slabs_if_unused());
                    *stage = Purge::Pages(0);
                }
            }
            Purge::Pages(from) => match self.engine.pager().and_then(|mut it| it.purge_step(*from))
            {
                Some(next) => *from = next,
                None => return true,
            },
        }
        false
    }

    /// [`Heap::decay`](crate::Heap::decay).
    pub(crate) fn decay(&mut self) -> usize {
        let (before, mut stage) = (self.purged_bytes(), Decay::Start);
        while !self.decay_step(&mut stage) {}
        self.purged_bytes().wrapping_sub(before)
    }

    /// One short part of that. Returns whether it is done.
    pub(crate) fn decay_step(&mut self, stage: &mut Decay) -> bool {
        match stage {
            Decay::Start => {
                // With no ledger to tell when it is idle, a heap that has a source empties its cache
                // each time: one cached block is enough to keep a chunk from going back.
                let (allocations, is_elastic) =
                    (self.counters.allocations, self.engine.is_elastic());
                let is_idle =
                    (self.engine.pager()).map_or(is_elastic, |mut it| it.was_idle(allocations));
                *stage = if is_idle {
                    Decay::Cache
                } else {
                    Decay::Pages(0)
                };
            }
            Decay::Cache if self.drop_cache_step() => *stage = Decay::Pages(0),
            Decay::Cache => {}
            Decay::Pages(steps) => {
                *steps += 1;
                return (self.engine.pager())
                    .is_none_or(|mut it| it.decay_step(*steps == DECAY_STEPS));
            }
        }
        false
    }
}

/// How far a purge has come.
pub(crate) enum Purge {
    Cache,
    /// With the number of the next class.
    Slabs(usize),
    /// With the number of the next page.
    Pages(usize),
}

/// How far a decay has come.
pub(crate) enum Decay {
    Start,
    Cache,
    /// With the steps taken.
    Pages(usize),
}
