//! Blocks in bulk, for the caches of an `SmpHeap`.
//!
//! The heap's own cache is where batches wait between CPUs: one that a consumer sheds is copied in
//! whole, and copied out again for the producer, and no slab hears of it.

use core::alloc::Layout;
use core::iter;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use super::Heap;
use super::release::release_small;
use crate::advice::Advice;
use crate::class::{SMALL_CLASSES, SMALL_MAX, SizeClass};
use crate::units::{GRANULE, charge};

/// Small blocks in a batch that must be cut from the runs one by one.
const PLAIN_BATCH: usize = 8;

impl<A: Advice> Heap<A> {
    /// Writes blocks of `class` to the first of `slots`, as many as come cheaply, and returns how
    /// many. Each counts as allocated with the class's length.
    #[inline]
    pub(crate) fn take_batch(
        &mut self,
        class: SizeClass,
        slots: &mut [MaybeUninit<NonNull<u8>>],
    ) -> usize {
        let mut count = self
            .cache
            .stack(class)
            .map_or(0, |mut stack| stack.pop_into(slots));
        if count == 0 && class.index() < SMALL_CLASSES {
            count = self.cut_batch(class, slots);
        }
        self.counters.allocations = self.counters.allocations.wrapping_add(count as u64);
        self.counters.grew(count * class.len());
        count
    }

    /// Writes new blocks of the small `class` to the first of `slots`, and returns how many.
    #[inline]
    fn cut_batch(&mut self, class: SizeClass, slots: &mut [MaybeUninit<NonNull<u8>>]) -> usize {
        if self.cache_needs_tending(class.small_len()) {
            self.tend_cache();
        }
        if self.is_roomy() {
            return self.slabs.take(class, slots, Some(&mut self.runs));
        }
        let wanted = if self.is_nearly_full() {
            0
        } else {
            PLAIN_BATCH
        };
        let blocks = iter::from_fn(|| self.obtain(class.small_len(), GRANULE).ok());
        let pairs = slots.iter_mut().take(wanted).zip(blocks);
        pairs.map(|(slot, block)| slot.write(block)).count()
    }

    /// Frees those of `blocks` that lie in this heap, and returns the others.
    ///
    /// # Safety
    /// Each must be a live block of some heap, allocated for `size`.
    #[inline]
    pub(crate) unsafe fn give_batch<'a>(
        &mut self,
        blocks: &'a mut [NonNull<u8>],
        size: usize,
    ) -> &'a mut [NonNull<u8>] {
        when_checked!(
            // SAFETY: the caller's promise.
            unsafe { self.give_batch_guarded(blocks, size) }
        );
        // Most often they all lie in one chunk, which is then looked up once.
        let addr = |block: &NonNull<u8>| block.addr().get();
        let chunk = blocks
            .first()
            .and_then(|first| self.runs.chunks().find(addr(first)));
        let leading = chunk.map_or(0, |chunk| {
            blocks
                .iter()
                .take_while(|block| chunk.covers(addr(block)))
                .count()
        });
        let mut owned = leading;
        for index in leading..blocks.len() {
            if self.owns(blocks[index]) {
                blocks.swap(owned, index);
                owned += 1;
            }
        }
        let (own, others) = blocks.split_at_mut(owned);
        // SAFETY: the caller's promise. By *Charged*, small blocks are fit for their class's stack.
        unsafe {
            if size > SMALL_MAX {
                let layout = Layout::from_size_align_unchecked(size, 1);
                own.iter().for_each(|&block| self.deallocate(block, layout));
                return others;
            }
            let len = charge(size);
            self.counters.deallocations = self.counters.deallocations.wrapping_add(owned as u64);
            self.counters.shrank(owned * len);
            if !self
                .cache
                .stack(SizeClass::small(len))
                .is_some_and(|mut stack| stack.push_all(own))
            {
                release_small(&mut self.slabs, &mut self.runs, own, len);
            }
        }
        others
    }
}
