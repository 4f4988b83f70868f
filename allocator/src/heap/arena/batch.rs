//! Blocks in bulk, for the caches of an `SmpHeap`.
//!
//! The arena's own cache is where batches wait between CPUs: one that a consumer sheds is copied in
//! whole, and copied out again for the producer, and no slab hears of it.

use super::Arena;
use crate::base::*;
use crate::memory::{Advice, Batch, Cache, Stack};

/// Small blocks in a batch that must be cut from the runs one by one.
const PLAIN_BATCH: usize = 8;

impl<A: Advice> Arena<A> {
    /// If the stack of `class` in a CPU's `cache` is empty, gives it as many blocks as come cheaply,
    /// up to a batch. Each counts as allocated with the class's length.
    #[inline]
    pub(crate) fn lend(&mut self, cache: &mut Cache, class: SizeClass) {
        let Some(mut stack) = cache.stack(class).filter(|stack| stack.len() == 0) else {
            return;
        };
        if let Some(mut own) = self.cache.stack(class) {
            // An empty stack has room for a batch.
            let _ = stack.push_all(own.drain(stack.batch()));
        }
        if stack.len() == 0 && class.index() < SMALL_CLASSES {
            self.cut_batch(&mut stack);
        }
        self.counters.allocated(stack.len(), class.len());
    }

    /// Puts new blocks on the empty stack of a small class.
    #[inline]
    fn cut_batch(&mut self, stack: &mut Stack<'_>) {
        let (len, count) = (stack.class().small_len(), stack.batch());
        if self.cache_needs_tending(len) {
            self.tend_cache();
        }
        if self.policy().is_roomy() {
            self.engine.fill(stack, count, true);
        } else if self.policy().allows_cache()
            && let Ok(layout) = Layout::from_size_align(len, 1)
        {
            let blocks = (0..count.min(PLAIN_BATCH)).map_while(|_| self.find_block(layout));
            blocks.for_each(|block| stack.push(block));
        }
    }

    /// Frees those of `batch` that lie in this heap, and leaves the others there.
    #[inline]
    pub(crate) fn take_back(&mut self, batch: &mut Batch<'_>) {
        let (class, mut own) = (batch.class(), self.engine.own_part(batch));
        if class.index() >= SMALL_CLASSES {
            while let Some(block) = own.pop() {
                self.free_slow(block);
            }
            return;
        }
        self.counters.freed(own.count(), class.small_len());
        let kept = match self.cache.stack(class) {
            Some(mut stack) => stack.push_all(own),
            None => Err(own),
        };
        if let Err(own) = kept {
            self.engine.release_all(own);
        }
    }
}
