//! The heap behind a spin lock.

use core::alloc::{GlobalAlloc, Layout};
use core::ops::Deref;
use core::ptr;

use lock_api::{MappedMutexGuard, MutexGuard};
use runheap::{Spin, Stats, TryStats};

use crate::Heap;

/// A [`runheap::LockedHeap`]: a `#[global_allocator]`.
#[derive(Debug, Default)]
pub struct LockedHeap(runheap::LockedHeap);

fn wrap(heap: &mut runheap::Heap) -> &mut Heap {
    // SAFETY: `Heap` is transparent, and has no rules of its own.
    unsafe { &mut *ptr::from_mut(heap).cast() }
}

impl LockedHeap {
    /// A heap with no memory: every request fails until it is given some.
    pub const fn empty() -> Self {
        Self(runheap::LockedHeap::empty())
    }

    /// [`Heap::new`], behind the lock.
    ///
    /// # Safety
    /// The bytes must be valid to read and write, and the heap's alone, for as long as it or any of
    /// its blocks is in use.
    pub unsafe fn new(heap_bottom: usize, heap_size: usize) -> Self {
        let locked = Self::empty();
        // SAFETY: the caller's promise.
        *locked.lock() = unsafe { Heap::new(heap_bottom, heap_size) };
        locked
    }

    /// Waits for the lock.
    pub fn lock(&self) -> MappedMutexGuard<'_, Spin, Heap> {
        MutexGuard::map(self.0.lock(), wrap)
    }

    /// Takes the lock, if it is free.
    pub fn try_lock(&self) -> Option<MappedMutexGuard<'_, Spin, Heap>> {
        Some(MutexGuard::map(self.0.try_lock()?, wrap))
    }
}

impl Deref for LockedHeap {
    type Target = runheap::LockedHeap;

    fn deref(&self) -> &runheap::LockedHeap {
        &self.0
    }
}

impl TryStats for LockedHeap {
    fn try_stats(&self) -> Option<Stats> {
        self.0.try_stats()
    }
}

// SAFETY: every call goes to the one heap, unchanged.
unsafe impl GlobalAlloc for LockedHeap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { self.0.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { self.0.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.0.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { self.0.realloc(block, layout, size) }
    }
}
