//! A least alignment and size.

use super::Owns;
use crate::base::*;

/// Gives each block of `H` whole lines of `LINE` bytes, so that no two share a cache line. For DMA.
///
/// ```
/// use core::alloc::{GlobalAlloc, Layout};
/// use runheap::{Aligned, LockedHeap};
///
/// static HEAP: LockedHeap = LockedHeap::empty();
/// static DMA: Aligned<LockedHeap, 32> = Aligned::new(&HEAP);
///
/// HEAP.lock().init_from_slice(Box::leak(Box::new_uninit_slice(4096)));
/// // SAFETY: the size is not zero.
/// let block = unsafe { DMA.alloc(Layout::new::<[u8; 40]>()) };
/// assert_eq!((block.addr() % 32, HEAP.used()), (0, 64));
/// ```
///
/// A block must be freed through the same wrapper. `LINE` must be a power of two:
///
/// ```compile_fail,E0080
/// # use runheap::{Aligned, LockedHeap};
/// # static HEAP: LockedHeap = LockedHeap::empty();
/// static DMA: Aligned<LockedHeap, 48> = Aligned::new(&HEAP);
/// ```
#[derive(Debug)]
pub struct Aligned<'heap, H, const LINE: usize>(&'heap H);

impl<'heap, H, const LINE: usize> Aligned<'heap, H, LINE> {
    /// The wrapper for `heap`.
    pub const fn new(heap: &'heap H) -> Self {
        const { assert!(LINE.is_power_of_two(), "a line must be a power of two") };
        Self(heap)
    }

    #[inline]
    fn whole(size: usize, align: usize) -> Option<Layout> {
        Layout::from_size_align(size.checked_next_multiple_of(LINE)?, align.max(LINE)).ok()
    }
}

// SAFETY: the heap knows each block by the one layout that `whole` gives, which covers the caller's.
unsafe impl<H: GlobalAlloc, const LINE: usize> GlobalAlloc for Aligned<'_, H, LINE> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let whole = Self::whole(layout.size(), layout.align());
        // SAFETY: the caller's promise.
        whole.map_or(ptr::null_mut(), |whole| unsafe { self.0.alloc(whole) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let whole = Self::whole(layout.size(), layout.align());
        // SAFETY: the caller's promise.
        whole.map_or(ptr::null_mut(), |whole| unsafe {
            self.0.alloc_zeroed(whole)
        })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if let Some(whole) = Self::whole(layout.size(), layout.align()) {
            // SAFETY: the caller's promise.
            unsafe { self.0.dealloc(block, whole) }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        match [layout.size(), size].map(|size| Self::whole(size, layout.align())) {
            // SAFETY: the caller's promise, and the new size is that of a layout.
            [Some(old), Some(new)] => unsafe { self.0.realloc(block, old, new.size()) },
            _ => ptr::null_mut(),
        }
    }
}

impl<H: TryStats, const LINE: usize> TryStats for Aligned<'_, H, LINE> {
    fn try_stats(&self) -> Option<Stats> {
        self.0.try_stats()
    }

    fn explain(&self, request: Layout) -> Shortage {
        let whole = Self::whole(request.size(), request.align());
        self.0.explain(whole.unwrap_or(request))
    }
}

// SAFETY: its blocks are the heap's.
unsafe impl<H: Owns, const LINE: usize> Owns for Aligned<'_, H, LINE> {
    fn try_owns(&self, block: NonNull<u8>) -> Option<bool> {
        self.0.try_owns(block)
    }
}
