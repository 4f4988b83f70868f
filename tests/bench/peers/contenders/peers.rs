//! The other allocators, each set up as its documentation advises.

use std::{
    alloc::{GlobalAlloc, Layout},
    ptr::NonNull,
};

use rlsf::{Tlsf, int::BinInteger};
use spinning_top::RawSpinlock;
use talc::source::Manual;

use super::bare::{Block, Exclusive};
use crate::replay::OverRegion;

pub(super) type Talc = talc::TalcCell<Manual>;
pub(super) type LockedTalc = talc::TalcLock<RawSpinlock, Manual>;

impl OverRegion for Talc {
    unsafe fn over(start: *mut u8, len: usize) -> Option<Self> {
        let heap = Self::new(Manual);
        // SAFETY: the caller gives the region away, and `Manual` allows claims.
        unsafe { heap.claim(start, len) }?;
        Some(heap)
    }
}

impl OverRegion for LockedTalc {
    unsafe fn over(start: *mut u8, len: usize) -> Option<Self> {
        let heap = Self::new(Manual);
        // SAFETY: the caller gives the region away, and `Manual` allows claims.
        unsafe { heap.lock().claim(start, len) }?;
        Some(heap)
    }
}

// rlsf leaves the size of its table to the user. The names give the largest block on 64 bits.
pub(super) type Rlsf = Tlsf<'static, u32, u32, 24, 32>;
pub(super) type Rlsf2Mib = Tlsf<'static, u16, u16, 16, 16>;
pub(super) type Rlsf128Kib = Tlsf<'static, u16, u16, 12, 16>;
pub(super) type Rlsf4Kib = Tlsf<'static, u8, u8, 7, 4>;

// SAFETY: the blocks are rlsf's own.
unsafe impl<F: BinInteger, S: BinInteger, const FIRST: usize, const SECOND: usize> Exclusive
    for Tlsf<'static, F, S, FIRST, SECOND>
{
    unsafe fn over(start: *mut u8, len: usize) -> Self {
        let mut heap = Self::new();
        // SAFETY: the caller gives the region away, and no region is at null.
        unsafe {
            let start = NonNull::new_unchecked(start);
            heap.insert_free_block_ptr(NonNull::slice_from_raw_parts(start, len));
        }
        heap
    }

    #[inline(always)]
    fn take(&mut self, layout: Layout) -> Option<Block> {
        self.allocate(layout)
    }

    #[inline(always)]
    unsafe fn give_back(&mut self, block: Block, layout: Layout) {
        // SAFETY: the caller passes a live block of this heap's, with its layout.
        unsafe { self.deallocate(block, layout.align()) }
    }

    #[inline(always)]
    unsafe fn resize(&mut self, block: Block, _: Layout, new: Layout) -> Option<Block> {
        // SAFETY: the caller passes a live block of this heap's, and keeps its alignment.
        unsafe { self.reallocate(block, new) }
    }
}

// SAFETY: the blocks are linked_list_allocator's own.
unsafe impl Exclusive for linked_list_allocator::Heap {
    unsafe fn over(start: *mut u8, len: usize) -> Self {
        // SAFETY: the caller gives the region away.
        unsafe { Self::new(start, len) }
    }

    #[inline(always)]
    fn take(&mut self, layout: Layout) -> Option<Block> {
        self.allocate_first_fit(layout).ok()
    }

    #[inline(always)]
    unsafe fn give_back(&mut self, block: Block, layout: Layout) {
        // SAFETY: the caller passes a live block of this heap's, with its layout.
        unsafe { self.deallocate(block, layout) }
    }
}

impl OverRegion for linked_list_allocator::LockedHeap {
    unsafe fn over(start: *mut u8, len: usize) -> Option<Self> {
        // SAFETY: the caller gives the region away.
        Some(unsafe { Self::new(start, len) })
    }
}

pub(super) type Buddy = buddy_system_allocator::Heap<32>;
pub(super) type LockedBuddy = buddy_system_allocator::LockedHeap<32>;

// SAFETY: the blocks are buddy_system_allocator's own.
unsafe impl Exclusive for Buddy {
    unsafe fn over(start: *mut u8, len: usize) -> Self {
        let mut heap = Self::empty();
        // SAFETY: the caller gives the region away.
        unsafe { heap.init(start.expose_provenance(), len) };
        heap
    }

    #[inline(always)]
    fn take(&mut self, layout: Layout) -> Option<Block> {
        self.alloc(layout).ok()
    }

    #[inline(always)]
    unsafe fn give_back(&mut self, block: Block, layout: Layout) {
        // SAFETY: the caller passes a live block of this heap's, with its layout.
        unsafe { self.dealloc(block, layout) }
    }
}

impl OverRegion for LockedBuddy {
    unsafe fn over(start: *mut u8, len: usize) -> Option<Self> {
        let heap = Self::empty();
        // SAFETY: the caller gives the region away.
        *heap.lock() = unsafe { Exclusive::over(start, len) };
        Some(heap)
    }
}

/// Not a heap: it answers every request with the region's first byte.
pub(super) struct NoHeap(*mut u8);

impl OverRegion for NoHeap {
    unsafe fn over(start: *mut u8, len: usize) -> Option<Self> {
        (len > 0).then_some(Self(start))
    }
}

// SAFETY: the blocks overlap, against the trait's contract. But the type is private to this module
// tree, and its one caller, the replay loop, only writes a block's first byte, which is valid.
unsafe impl GlobalAlloc for NoHeap {
    unsafe fn alloc(&self, _: Layout) -> *mut u8 {
        self.0
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: every block is the region's first byte. Writing it keeps the slot's load alive.
        unsafe { block.write_volatile(0) }
    }

    unsafe fn realloc(&self, block: *mut u8, _: Layout, _: usize) -> *mut u8 {
        block
    }
}
