//! One heap for one thread, with no lock.

use core::cell::{RefCell, RefMut};

use super::methods::view_methods;
use crate::base::*;
use crate::heap::report::{self, View};
use crate::heap::{Arena, Heap};
use crate::memory::Advice;
use crate::platform::NoAdvice;

/// A [`Heap`] that can be shared within one thread, as a [`Pool`](crate::Pool) or a collection needs
/// it to be. It is a `GlobalAlloc`, but not `Sync`, so it can't be the `#[global_allocator]`.
///
/// Its reports panic while it is [borrowed](Self::borrow_mut), but for [`TryStats`].
#[derive(Debug)]
pub struct HeapCell<A: Advice = NoAdvice>(RefCell<Heap<A>>);

impl<A: Advice> HeapCell<A> {
    /// Wraps `heap`.
    pub const fn new(heap: Heap<A>) -> Self {
        Self(RefCell::new(heap))
    }

    /// The heap. While it is borrowed, requests fail and freed blocks are leaked.
    ///
    /// # Panics
    /// If it is borrowed already.
    pub fn borrow_mut(&self) -> RefMut<'_, Heap<A>> {
        self.0.borrow_mut()
    }

    /// Unwraps the heap.
    pub fn into_inner(self) -> Heap<A> {
        self.0.into_inner()
    }

    view_methods!(one arena);

    #[inline]
    fn with<E>(&self, f: impl FnOnce(&mut Heap<A>) -> Result<NonNull<u8>, E>) -> *mut u8 {
        let heap = self.0.try_borrow_mut().ok();
        let block = heap.and_then(|mut heap| f(&mut heap).ok());
        block.map_or(ptr::null_mut(), NonNull::as_ptr)
    }
}

impl<A: Advice> View for HeapCell<A> {
    type Advice = A;

    fn look<T>(&self, mut f: impl FnMut(&Arena<A>) -> Option<T>) -> Option<T> {
        f(&self.0.borrow().arena)
    }
}

inspect!([A: Advice] HeapCell<A>, identity);

impl<A: Advice> TryStats for HeapCell<A> {
    fn try_stats(&self) -> Option<Stats> {
        self.0.try_borrow().ok().map(|heap| heap.stats())
    }
}

// SAFETY: the heap hands out each block once, as long and as aligned as asked, and never unwinds.
unsafe impl<A: Advice> GlobalAlloc for HeapCell<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.with(|heap| heap.allocate(layout))
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.with(|heap| heap.allocate_zeroed(layout))
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if let Ok(mut heap) = self.0.try_borrow_mut() {
            // SAFETY: the caller's promise.
            unsafe { heap.deallocate(NonNull::new_unchecked(block), layout) }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        self.with(|heap| unsafe {
            heap.reallocate(NonNull::new_unchecked(block), layout, new_size)
        })
    }
}
