//! [runheap], with the API of linked_list_allocator 0.9, whose addresses are `usize`.
//!
//! ```
//! use runheap_lla09::LockedHeap;
//!
//! static HEAP: LockedHeap = LockedHeap::empty();
//!
//! let start = Box::leak(Box::<[u64]>::new_uninit_slice(512)).as_mut_ptr() as usize;
//! // SAFETY: the memory is the heap's alone, for good.
//! unsafe { HEAP.lock().init(start, 4096) };
//! assert_eq!(HEAP.lock().top(), start + 4096);
//!
//! // Each type dereferences to runheap's own, for all its other methods.
//! assert_eq!(HEAP.stats().total_bytes, 4096);
//! ```

#![no_std]

#[cfg(target_has_atomic = "8")]
mod locked;

use core::alloc::Layout;
use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};
use core::ptr::{self, NonNull};

pub use runheap;
pub use runheap::{align_down_size as align_down, align_up_size as align_up};

#[cfg(target_has_atomic = "8")]
pub use self::locked::LockedHeap;

/// A [`runheap::Heap`].
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Heap(runheap::Heap);

impl Heap {
    /// A heap with no memory: every request fails until it is given some.
    pub const fn empty() -> Self {
        Self(runheap::Heap::empty())
    }

    /// A heap over one region, or an empty one if that has fewer than two aligned words.
    ///
    /// # Safety
    /// The bytes must be valid to read and write, and the heap's alone, for as long as it or any of
    /// its blocks is in use.
    pub unsafe fn new(heap_bottom: usize, heap_size: usize) -> Self {
        const WORD: usize = size_of::<usize>();

        let mut heap = Self::empty();
        if heap_size >= heap_bottom.wrapping_neg() % WORD + 2 * WORD {
            // SAFETY: the caller's promise.
            unsafe { heap.init(heap_bottom, heap_size) };
        }
        heap
    }

    /// [`new`](Self::new), with no `unsafe`.
    pub fn from_slice(mem: &'static mut [MaybeUninit<u8>]) -> Self {
        // SAFETY: the bytes are exclusive, and live for ever.
        unsafe { Self::new(mem.as_mut_ptr().expose_provenance(), mem.len()) }
    }

    /// [`runheap::Heap::init`].
    ///
    /// # Panics
    /// If the region has fewer than two aligned words.
    ///
    /// # Safety
    /// The bytes must be valid to read and write, and the heap's alone, for as long as it or any of
    /// its blocks is in use.
    pub unsafe fn init(&mut self, heap_bottom: usize, heap_size: usize) {
        // SAFETY: the caller's promise.
        unsafe { (self.0).init(ptr::with_exposed_provenance_mut(heap_bottom), heap_size) }
    }

    /// [`init`](Self::init), with no `unsafe`.
    ///
    /// # Panics
    /// If the heap has had its `init`, or the region has fewer than two aligned words.
    pub fn init_from_slice(&mut self, mem: &'static mut [MaybeUninit<u8>]) {
        self.0.init_from_slice(mem);
    }

    /// [`runheap::Heap::extend`].
    ///
    /// # Panics
    /// If the heap is empty.
    ///
    /// # Safety
    /// The bytes at [`top`](Self::top) must be fit for [`init`](Self::init), and of one piece with its.
    pub unsafe fn extend(&mut self, by: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.0.extend(by) }
    }

    /// Allocates a block. It is a good fit, and not the lowest one.
    ///
    /// # Errors
    /// If no free run fits.
    #[inline]
    #[allow(clippy::result_unit_err, reason = "the signature is 0.9's")]
    pub fn allocate_first_fit(&mut self, layout: Layout) -> Result<NonNull<u8>, ()> {
        self.0.allocate_first_fit(layout)
    }

    /// Frees a block.
    ///
    /// # Safety
    /// `ptr` must be a block of this heap that has not been freed, and `layout` its own.
    #[inline]
    pub unsafe fn deallocate(&mut self, ptr: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.0.deallocate(ptr, layout) }
    }

    /// The start of the region, aligned to a word, or zero if there is none.
    pub fn bottom(&self) -> usize {
        self.0.bottom().expose_provenance()
    }

    /// The end of the region, where the next [`extend`](Self::extend) begins.
    pub fn top(&self) -> usize {
        self.0.top().expose_provenance()
    }

    /// [`runheap::Heap::size`].
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// [`runheap::Heap::used`].
    pub fn used(&self) -> usize {
        self.0.used()
    }

    /// [`runheap::Heap::free`].
    pub fn free(&self) -> usize {
        self.0.free()
    }
}

impl Deref for Heap {
    type Target = runheap::Heap;

    fn deref(&self) -> &runheap::Heap {
        &self.0
    }
}

impl DerefMut for Heap {
    fn deref_mut(&mut self) -> &mut runheap::Heap {
        &mut self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_too_short_for_anything_makes_an_empty_heap() {
        let mut words = [0_usize; 2];
        let (start, len) = (words.as_mut_ptr().expose_provenance(), size_of_val(&words));
        for (skew, size) in [(0, len), (1, 0)] {
            // SAFETY: the words outlive the heap.
            let heap = unsafe { Heap::new(start + skew, len - skew) };
            assert_eq!(heap.size(), size);
        }
    }
}
