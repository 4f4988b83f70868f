//! Blocks in bulk, for the caches of an `SmpHeap`.
//!
//! The arena's own cache is where batches wait between CPUs: one that a consumer sheds is copied in
//! whole, and copied out again for the producer, and no slab hears of it.

use super::Arena;
use crate::base::*;
use crate::memory::{Advice, Batch, Cache, Stack};

/// Small blocks in a batch that is cut from the runs of a heap that is not roomy.
const PLAIN_BATCH: usize = 8;

impl<A: Advice> Arena<A> {
    /// If the stack of `class` in a CPU's `cache` is empty, gives it as many blocks as come cheaply,
    /// up to a batch. Each counts as allocated with the class's length.
    #[inline]
    pub(crate) fn lend(&mut self, cache: &mut Cache, class: SizeClass) {
        let Some(mut stack) = cache.stack(class).filter(|stack| stack.len() == 0) else {
            return;
        };
        if let Some(mut own) = self.stack_like(class) {
            // An empty stack has room for a batch.
            let _ = stack.push_all(own.drain(stack.batch()));
        }
        if stack.len() == 0 && class.is_exact() {
            self.cut_batch(&mut stack);
        }
        self.counters.allocated(stack.len(), class.len());
    }

    /// The arena's own stack for blocks that are as long as `class`.
    #[inline]
    fn stack_like(&mut self, class: SizeClass) -> Option<Stack<'_>> {
        self.cache.stack(self.cache.class_of(class.len())?)
    }

    /// Puts new blocks on the empty stack of a small class.
    #[inline]
    fn cut_batch(&mut self, stack: &mut Stack<'_>) {
        let (len, count) = (stack.class().exact_len(), stack.batch());
        if self.cache_needs_tending(len * count) {
            self.tend_cache();
        }
        let policy = self.policy();
        if self.engine.has_slabs() {
            self.engine.fill(stack, count, policy.allows_slab(len));
        }
        if stack.len() == 0 && !policy.allows_slab(len) && policy.allows_cache() {
            let most = if policy.is_roomy() {
                count
            } else {
                PLAIN_BATCH
            };
            self.engine.cut_batch(stack, count.min(most), 1);
        }
    }

    /// Frees those of `batch` that lie in this heap, and leaves the others there.
    #[inline]
    pub(crate) fn take_back(&mut self, batch: &mut Batch<'_>) {
        let (class, mut own) = (batch.class(), self.engine.own_part(batch));
        if class.len() > EXACT_MAX {
            while let Some(block) = own.pop() {
                self.free_slow(block);
            }
            return;
        }
        let (len, count) = (class.len(), own.count());
        self.counters.freed(count, len);
        let lacks_room = |stack: Stack<'_>| stack.depth() - stack.len() < count;
        if let Some(exact) = self.cache.exact_class(len) {
            while self.cache.stack(exact).is_some_and(lacks_room) && self.deepen(exact) {}
        }
        let kept = match self
            .cache
            .exact_class(len)
            .and_then(|it| self.cache.stack(it))
        {
            Some(mut stack) => stack.push_all(own),
            None => Err(own),
        };
        if let Err(own) = kept {
            self.engine.release_all(own);
        }
    }
}
