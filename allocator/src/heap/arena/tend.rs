//! The care of an arena's cache: making it, deepening its stacks, and emptying it in steps.

use super::Arena;
use crate::base::*;
use crate::memory::{Advice, Cache, History, Look};

/// The most blocks that one step takes out of the cache.
const STEP_BLOCKS: usize = 1024;

/// The most that a thrifty heap caches in long blocks, in 128ths of its live bytes.
const LONG_SHARE: usize = 128;

impl<A: Advice> Arena<A> {
    /// Counts `len` bytes that are to be cut, and returns whether the cache is to be tended first.
    #[inline]
    pub(super) fn cache_needs_tending(&mut self, len: usize) -> bool {
        let policy = self.policy();
        if policy.has_outgrown(self.cache.shape()) {
            return policy.wants_cache_for(len);
        }
        self.cache.history().is_some_and(|history| {
            let left = history.until_review.checked_sub(len);
            history.until_review = left.unwrap_or(0);
            left.is_none()
        })
    }

    /// Takes a step toward the cache that suits the heap as it is now, or toward none.
    #[cold]
    pub(super) fn tend_cache(&mut self) {
        let policy = self.policy();
        let allows_cache = policy.allows_cache();
        if allows_cache
            && !policy.has_outgrown(self.cache.shape())
            && (COMPACT || self.cache.is_open())
        {
            return self.review_cache();
        }
        let (shape, has_slabs) = policy.new_cache();
        if self.drop_cache_step()
            && allows_cache
            && let Some(cache) = Cache::new(shape, 1, |table| self.engine.cut(table, Look::Heads))
        {
            self.cache = cache;
            if let Some(history) = self.cache.history().filter(|_| !COMPACT) {
                policy.remember(history, self.counters.peak)
            }
            if has_slabs {
                self.engine.open_slabs();
            }
        }
    }

    /// Takes a step of emptying the cache, if it has gone stale.
    #[inline]
    fn review_cache(&mut self) {
        let policy = self.policy();
        let bytes = match policy.is_at_ease() {
            true => self.cache.review(),
            false => (0, 0),
        };
        if self
            .cache
            .history()
            .is_some_and(|it| policy.is_stale(it, bytes))
        {
            // A wary heap is often here, and its stacks are shallow, so they keep their slots.
            let is_done = self.empty_cache_step(!COMPACT && policy.is_wary) || COMPACT;
            match self.cache.history() {
                Some(history) if is_done => history.emptied(policy.used),
                Some(history) => history.until_review = 0,
                None => {}
            }
        }
    }

    /// Gives the stack of `class` more slots, if the policy allows, and returns whether it did.
    #[cold]
    pub(super) fn deepen(&mut self, class: SizeClass) -> bool {
        let (policy, shape) = (self.policy(), self.cache.shape());
        let Some(mut stack) = self.cache.stack(class).filter(|_| !COMPACT) else {
            return false;
        };
        let Some(depth) = policy.deeper(shape, &stack) else {
            return false;
        };
        if let Some(old) = stack.set_depth(depth, |slots| self.engine.cut(slots, Look::Heads)) {
            self.engine.release(old);
        }
        stack.depth() == depth
    }

    /// Gives back a bounded number of cached blocks, and the slots that they leave empty unless it
    /// `keeps_slots`. Returns whether that was all.
    #[cold]
    fn empty_cache_step(&mut self, keeps_slots: bool) -> bool {
        let mut left = STEP_BLOCKS;
        self.cache.classes().all(|class| {
            let is_empty = self.empty_stack(class, &mut left);
            let stack = (!COMPACT && is_empty && !keeps_slots).then(|| self.cache.stack(class));
            if let Some(slots) = stack.flatten().and_then(|mut it| it.set_depth(0, |_| None)) {
                self.engine.release(slots);
            }
            is_empty
        })
    }

    /// Gives back the blocks of `class` while any work is `left`, and returns whether that was all.
    #[inline(always)]
    fn empty_stack(&mut self, class: SizeClass, left: &mut usize) -> bool {
        let len = if COMPACT {
            class.exact_len()
        } else {
            class.len()
        };
        while let Some(block) = self.cache.pop_any(class) {
            (!self.engine.release(block)).then(|| self.counters.strayed(1, len));
            if !COMPACT {
                self.count_long(len, -1);
                // The pages of a long block take as long as many short blocks do.
                *left = left.saturating_sub(1 + len / (4 * PAGE));
                if *left == 0 {
                    return false;
                }
            }
        }
        true
    }

    /// One step of giving back the whole cache, all that slabs no longer need, and what is in
    /// quarantine. Returns whether it is done.
    #[cold]
    #[inline(never)]
    pub(crate) fn drop_cache_step(&mut self) -> bool {
        if !self.empty_cache_step(false) && !COMPACT {
            self.cache.close();
            (self.cache.history().into_iter()).for_each(|it| it.until_review = 0);
            return false;
        }
        if let Some(table) = mem::replace(&mut self.cache, Cache::NONE).into_table() {
            self.engine.release(table);
        }
        self.engine.close_slabs_if_unused();
        self.engine.evict(true);
        true
    }

    pub(super) fn drop_cache(&mut self) {
        while !self.drop_cache_step() {}
    }

    /// Counts so many more cached `blocks` for `size`, if they are those that a thrifty heap limits.
    #[inline(always)]
    pub(super) fn count_long(&mut self, size: usize, blocks: isize) {
        if self.policy().is_thrifty()
            && size > THRIFTY_MAX
            && let Some(History { long_bytes, .. }) = self.cache.history()
        {
            *long_bytes = long_bytes.saturating_add_signed(blocks * medium_len(size).cast_signed());
        }
    }

    /// The bytes that a thrifty heap may hold in such blocks.
    #[inline(always)]
    pub(super) fn long_allowance(&self) -> usize {
        let share = (self.engine.ledger()).map_or(LONG_SHARE, |it| it.cache_share(LONG_SHARE));
        self.used() / 128 * share
    }

    #[inline(always)]
    fn has_long_excess(&mut self) -> bool {
        let allowance = self.long_allowance();
        (self.cache.history()).is_some_and(|it| it.long_bytes > allowance)
    }

    /// Gives back a few of the longest cached blocks, if a thrifty heap holds too many.
    #[inline(always)]
    pub(super) fn shed_long(&mut self) {
        if self.has_long_excess() {
            self.shed_longest();
        }
    }

    #[inline(never)]
    fn shed_longest(&mut self) {
        let mut left = 8;
        for class in self
            .cache
            .classes()
            .rev()
            .take_while(|it| it.len() > THRIFTY_MAX)
        {
            while let Some(block) = self.cache.pop_any(class) {
                self.engine.release(block);
                self.count_long(class.len(), -1);
                left -= 1;
                if left == 0 || !self.has_long_excess() {
                    return;
                }
            }
        }
        // The heap was not always thrifty, so the count was off.
        (self.cache.history().into_iter()).for_each(|it| it.long_bytes = 0);
    }
}
