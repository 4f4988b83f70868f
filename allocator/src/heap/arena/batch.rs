//! Blocks in bulk, for the caches of an `SmpHeap`.
//!
//! The arena's own cache is where batches wait between CPUs: one that a consumer sheds is copied in
//! whole, and copied out again for the producer, and no slab hears of it.

use super::Arena;
use crate::base::*;
use crate::memory::{Advice, Batch, Block, Cache, Stack};

/// Blocks in a batch that is cut from the runs of a heap that is not roomy.
const PLAIN_BATCH: usize = 8;

impl<A: Advice> Arena<A> {
    /// A block for `layout`, which the stack of its `class` in a CPU's `cache` does not have. With it
    /// come as many for that stack as are cheap, up to a batch. Each counts as allocated with the
    /// class's length.
    #[inline]
    pub(crate) fn lend(
        &mut self,
        cache: &mut Cache,
        class: SizeClass,
        layout: Layout,
    ) -> Option<Block> {
        let mut stack = cache
            .stack(class)
            .filter(|stack| stack.len() < stack.depth())?;
        let had = stack.len();
        if let Some(mut own) = self.stack_like(class).filter(|_| had == 0) {
            // An empty stack has room for a batch.
            let _ = stack.push_all(own.drain(stack.batch()));
        }
        // Each block of a batch is as aligned as its length, and no more.
        if !stack.has_aligned(layout) && class.len().is_multiple_of(layout.align()) {
            self.cut_batch(&mut stack, layout);
        }
        self.counters.allocated(stack.len() - had, class.len());
        cache.take(layout)
    }

    /// The arena's own stack for blocks that are as long as `class`.
    #[inline]
    fn stack_like(&mut self, class: SizeClass) -> Option<Stack<'_>> {
        self.cache.stack(self.cache.class_of(class.len())?)
    }

    /// Puts new blocks for `layout` on the stack of its class.
    #[inline]
    fn cut_batch(&mut self, stack: &mut Stack<'_>, layout: Layout) {
        let (len, count) = (stack.class().len(), stack.batch());
        if self.cache_needs_tending(len * count) {
            self.tend_cache();
        }
        let (policy, is_small) = (self.policy(), len <= SMALL_MAX);
        if is_small && stack.len() == 0 && self.engine.has_slabs() {
            self.engine.fill(stack, count, policy.allows_slab(len));
        }
        let wants_slab = is_small && policy.allows_slab(len) && layout.align() <= GRANULE;
        if !stack.has_aligned(layout) && !wants_slab && policy.allows_cache() {
            let most = if policy.is_roomy() {
                count
            } else {
                PLAIN_BATCH
            };
            self.engine
                .cut_batch(stack, count.min(most), layout.align());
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
