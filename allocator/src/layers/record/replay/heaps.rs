//! The heaps that calls are replayed on.

use crate::base::*;
use crate::front::LockedHeap;
use crate::memory::tlsf::{Search, Tlsf};

/// `GlobalAlloc`'s calls, for blocks whose bytes nobody reads.
pub(super) trait Replayed {
    /// # Safety
    /// The size must not be zero.
    unsafe fn take(&mut self, layout: Layout, is_zeroed: bool) -> *mut u8;

    /// # Safety
    /// `block` must be a live block of this heap, of `layout`.
    unsafe fn give(&mut self, block: *mut u8, layout: Layout);

    /// # Safety
    /// `block` must be a live block of this heap, of the layout `old`. `new` must have its alignment,
    /// and a size that is not zero.
    unsafe fn change(&mut self, block: *mut u8, old: Layout, new: Layout) -> *mut u8;
}

impl Replayed for LockedHeap {
    #[inline]
    unsafe fn take(&mut self, layout: Layout, is_zeroed: bool) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe {
            match is_zeroed {
                true => self.alloc_zeroed(layout),
                false => self.alloc(layout),
            }
        }
    }

    #[inline]
    unsafe fn give(&mut self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn change(&mut self, block: *mut u8, old: Layout, new: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { self.realloc(block, old, new.size()) }
    }
}

/// The steps of a `FirmwareHeap`, with no critical section, wiping or copying.
impl Replayed for Tlsf {
    #[inline]
    unsafe fn take(&mut self, layout: Layout, _: bool) -> *mut u8 {
        let len = charge(layout.size());
        // SAFETY: the search is made for the length, which is whole granules.
        unsafe { self.allocate(len, Search::new(len, layout.align())) }.unwrap_or(ptr::null_mut())
    }

    #[inline]
    unsafe fn give(&mut self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        _ = unsafe { self.resize(block.addr(), charge(layout.size()), 0) };
    }

    #[inline]
    unsafe fn change(&mut self, block: *mut u8, old: Layout, new: Layout) -> *mut u8 {
        let len = charge(new.size());
        // SAFETY: the caller's promise, and the length is whole granules.
        unsafe {
            if self
                .resize(block.addr(), charge(old.size()), len)
                .is_ok_and(|now| now == len)
            {
                return block;
            }
            let moved = self.take(new, false);
            if !moved.is_null() {
                self.give(block, old);
            }
            moved
        }
    }
}
