//! runheap, with default settings.

use std::alloc::Layout;

use runheap::{Heap, LockedHeap};

use super::bare::{Block, Exclusive};
use crate::replay::OverRegion;

// SAFETY: the blocks are runheap's own.
unsafe impl Exclusive for Heap {
    unsafe fn over(start: *mut u8, len: usize) -> Self {
        let mut heap = Self::empty();
        // SAFETY: the caller gives the region away.
        unsafe { heap.init(start, len) };
        heap
    }

    #[inline(always)]
    fn take(&mut self, layout: Layout) -> Option<Block> {
        self.allocate(layout).ok()
    }

    #[inline(always)]
    unsafe fn give_back(&mut self, block: Block, layout: Layout) {
        // SAFETY: the caller passes a live block of this heap's, with its layout.
        unsafe { self.deallocate(block, layout) }
    }

    #[inline(always)]
    unsafe fn resize(&mut self, block: Block, old: Layout, new: Layout) -> Option<Block> {
        // SAFETY: the caller passes a live block of this heap's, with its layout.
        unsafe { self.reallocate(block, old, new.size()) }.ok()
    }
}

impl OverRegion for LockedHeap {
    unsafe fn over(start: *mut u8, len: usize) -> Option<Self> {
        let heap = Self::empty();
        // SAFETY: the caller gives the region away.
        unsafe { heap.lock().init(start, len) };
        Some(heap)
    }
}
