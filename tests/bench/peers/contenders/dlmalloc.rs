//! dlmalloc over one region, which it gets whole when it first asks its system for memory.

use std::{alloc::Layout, cell::Cell, ptr};

use super::bare::{Block, Exclusive};

/// Its bins point into the struct from the first request on. No contender moves after that, since
/// it is played through one shared reference.
pub(super) type Dlmalloc = dlmalloc::Dlmalloc<Region>;

/// dlmalloc's own alignment, and the least granularity that it takes.
const GRAIN: usize = 2 * size_of::<usize>();

/// The flag of a segment that dlmalloc must not try to give back.
const EXTERN: u32 = 1;

/// A system with one segment to give.
pub(super) struct Region {
    start: *mut u8,
    /// Zero once dlmalloc has the segment.
    len: Cell<usize>,
}

// SAFETY: the region belongs to the heap alone, on whichever thread that is.
unsafe impl Send for Region {}

// SAFETY: the segment is given once, and only for a request that it is large enough for.
unsafe impl dlmalloc::Allocator for Region {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        match size <= self.len.get() {
            true => (self.start, self.len.take(), EXTERN),
            false => (ptr::null_mut(), 0, 0),
        }
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        ptr::null_mut()
    }

    fn free_part(&self, _: *mut u8, _: usize, _: usize) -> bool {
        false
    }

    fn free(&self, _: *mut u8, _: usize) -> bool {
        false
    }

    fn can_release_part(&self, _: u32) -> bool {
        false
    }

    fn allocates_zeros(&self) -> bool {
        false
    }

    fn page_size(&self) -> usize {
        GRAIN
    }
}

// SAFETY: the blocks are dlmalloc's own.
unsafe impl Exclusive for Dlmalloc {
    unsafe fn over(start: *mut u8, len: usize) -> Self {
        // dlmalloc keeps flags in the low bits of a size.
        let len = Cell::new(len - len % GRAIN);
        let mut heap = Self::new_with_allocator(Region { start, len });
        // With the default of 64 KiB, it could not start in a smaller region.
        assert!(heap.set_granularity(GRAIN), "dlmalloc takes its alignment");
        // Nothing can be released, so it need not spend time looking.
        heap.set_max_release_check_rate(0);
        heap
    }

    #[inline(always)]
    fn take(&mut self, layout: Layout) -> Option<Block> {
        // SAFETY: the numbers are a layout's, and the heap has not moved since its first request.
        Block::new(unsafe { self.malloc(layout.size(), layout.align()) })
    }

    #[inline(always)]
    unsafe fn give_back(&mut self, block: Block, layout: Layout) {
        // SAFETY: the caller passes a live block of this heap's, with its layout.
        unsafe { self.free(block.as_ptr(), layout.size(), layout.align()) }
    }

    #[inline(always)]
    unsafe fn resize(&mut self, block: Block, old: Layout, new: Layout) -> Option<Block> {
        // SAFETY: the caller passes a live block of this heap's, with its layout.
        Block::new(unsafe { self.realloc(block.as_ptr(), old.size(), old.align(), new.size()) })
    }
}
