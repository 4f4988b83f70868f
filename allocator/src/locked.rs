//! A heap behind a lock.

use core::alloc::{GlobalAlloc, Layout};
use core::ops::Deref;
use core::ptr::{self, NonNull};

use lock_api::{Mutex, RawMutex};

use crate::advice::{Advice, NoAdvice};
use crate::heap::Heap;
use crate::spin::Spin;

/// A [`Heap`] behind a lock: a `#[global_allocator]`.
pub struct LockedHeap<R = Spin, A: Advice = NoAdvice>(Mutex<R, Heap<A>>);

#[cfg(target_has_atomic = "8")]
impl LockedHeap {
    /// A heap with no memory: every request fails until it is given some.
    pub const fn empty() -> Self {
        Self(Mutex::new(Heap::empty()))
    }

    /// A heap over one region.
    ///
    /// # Safety
    /// As for [`Heap::init`].
    pub unsafe fn new(heap_bottom: *mut u8, heap_size: usize) -> Self {
        // SAFETY: the caller's promise.
        Self(Mutex::new(unsafe { Heap::new(heap_bottom, heap_size) }))
    }
}

impl<R, A: Advice> Deref for LockedHeap<R, A> {
    type Target = Mutex<R, Heap<A>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

// SAFETY: the heap hands out each block once, as long and as aligned as asked.
unsafe impl<R: RawMutex, A: Advice> GlobalAlloc for LockedHeap<R, A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.lock()
            .allocate(layout)
            .map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.lock()
            .allocate_zeroed(layout)
            .map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe {
            self.lock()
                .deallocate(NonNull::new_unchecked(block), layout)
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe {
            self.lock()
                .reallocate(NonNull::new_unchecked(block), layout, new_size)
        }
        .map_or(ptr::null_mut(), NonNull::as_ptr)
    }
}
