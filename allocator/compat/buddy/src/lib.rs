//! [runheap], with the API of buddy_system_allocator 0.13.
//!
//! `ORDER` is accepted, and sets no limit. It has a default, so the `LockedHeap` of 0.6 compiles too.
//!
//! ```
//! use runheap_buddy::LockedHeap;
//!
//! static HEAP: LockedHeap = LockedHeap::empty();
//!
//! let start = Box::leak(Box::<[u64]>::new_uninit_slice(512)).as_mut_ptr() as usize;
//! // SAFETY: the memory is the heap's alone, for good.
//! unsafe { HEAP.lock().init(start, 4096) };
//! assert_eq!(HEAP.lock().stats_total_bytes(), 4096);
//!
//! // The heap dereferences to runheap's own, for its reports.
//! assert_eq!(HEAP.lock().check(), Ok(()));
//! ```

#![no_std]

#[cfg(feature = "alloc")]
extern crate alloc;

#[cfg(feature = "alloc")]
mod frames;
#[cfg(target_has_atomic = "8")]
mod locked;

use core::alloc::Layout;
use core::fmt;
use core::ops::Deref;
use core::ptr::{self, NonNull};

pub use runheap;

#[cfg(feature = "alloc")]
pub use self::frames::FrameAllocator;
#[cfg(all(feature = "alloc", target_has_atomic = "8"))]
pub use self::frames::LockedFrameAllocator;
#[cfg(target_has_atomic = "8")]
pub use self::locked::{LockedHeap, LockedHeapWithRescue};

/// A [`runheap::Heap`]. A block is aligned as its layout asks, and not to its own size.
#[derive(Default)]
pub struct Heap<const ORDER: usize = 33> {
    heap: runheap::Heap,
    asked_bytes: usize,
}

impl<const ORDER: usize> Heap<ORDER> {
    /// A heap with no memory: every request fails until it is given some.
    pub const fn new() -> Self {
        Self {
            heap: runheap::Heap::empty(),
            asked_bytes: 0,
        }
    }

    /// [`new`](Self::new).
    pub const fn empty() -> Self {
        Self::new()
    }

    /// Gives the heap the bytes from `start` to `end`. They join the first region if they begin at its
    /// end. Otherwise they are a region of their own, which is ignored if it is too short for a block.
    ///
    /// # Panics
    /// If `end` is below `start`.
    ///
    /// # Safety
    /// The bytes must be valid to read and write, and the heap's alone, for as long as it or any of
    /// its blocks is in use. Bytes that join a region must be of one piece with it.
    pub unsafe fn add_to_heap(&mut self, start: usize, end: usize) {
        assert!(start <= end, "a region must not end below its start");
        let (heap, bytes, len) = (
            &mut self.heap,
            ptr::with_exposed_provenance_mut(start),
            end - start,
        );
        // SAFETY: the caller's promise. `init` is called once, and so makes the heap forget nothing.
        unsafe {
            match heap.size() {
                0 if len >= 3 * size_of::<usize>() => heap.init(bytes, len),
                1.. if heap.top() == bytes => heap.extend(len),
                _ => _ = heap.add_region(bytes, len),
            }
        }
    }

    /// [`add_to_heap`](Self::add_to_heap), by a size.
    ///
    /// # Safety
    /// The bytes must be valid to read and write, and the heap's alone, for as long as it or any of
    /// its blocks is in use. Bytes that join a region must be of one piece with it.
    pub unsafe fn init(&mut self, start: usize, size: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.add_to_heap(start, start.saturating_add(size)) }
    }

    /// Allocates a block.
    ///
    /// # Errors
    /// If no free run fits.
    #[inline]
    #[allow(clippy::result_unit_err, reason = "the signature is that crate's")]
    pub fn alloc(&mut self, layout: Layout) -> Result<NonNull<u8>, ()> {
        let block = self.heap.allocate(layout).map_err(drop)?;
        self.asked_bytes += layout.size();
        Ok(block)
    }

    /// Frees a block.
    ///
    /// # Safety
    /// `ptr` must be a block of this heap that has not been freed, and `layout` its own.
    #[inline]
    pub unsafe fn dealloc(&mut self, ptr: NonNull<u8>, layout: Layout) {
        self.asked_bytes = self.asked_bytes.saturating_sub(layout.size());
        // SAFETY: the caller's promise.
        unsafe { self.heap.deallocate(ptr, layout) }
    }

    /// The sum of the live blocks' sizes.
    pub fn stats_alloc_user(&self) -> usize {
        self.asked_bytes
    }

    /// The same, with each rounded up to two words.
    pub fn stats_alloc_actual(&self) -> usize {
        self.heap.used()
    }

    /// Bytes in all regions, metadata included.
    pub fn stats_total_bytes(&self) -> usize {
        self.heap.size()
    }
}

impl<const ORDER: usize> Deref for Heap<ORDER> {
    type Target = runheap::Heap;

    fn deref(&self) -> &runheap::Heap {
        &self.heap
    }
}

impl<const ORDER: usize> fmt::Debug for Heap<ORDER> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Heap")
            .field("user", &self.stats_alloc_user())
            .field("allocated", &self.stats_alloc_actual())
            .field("total", &self.stats_total_bytes())
            .finish()
    }
}
