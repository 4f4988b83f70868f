//! What the model drives: a heap, bare or wrapped.

use std::alloc::{GlobalAlloc, Layout};
use std::ops::DerefMut;
use std::ptr::NonNull;

use runheap::{Advice, Heap, LockedHeap, Spin};

/// A heap, and the calls that a wrapper may have its own versions of.
pub trait Subject {
    type Advice: Advice;

    fn heap(&mut self) -> impl DerefMut<Target = Heap<Self::Advice>>;

    fn allocate(&mut self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>>;

    /// # Safety
    /// As for [`Heap::deallocate`].
    unsafe fn deallocate(&mut self, block: NonNull<u8>, layout: Layout);

    /// # Safety
    /// As for [`Heap::reallocate`].
    unsafe fn reallocate(
        &mut self,
        block: NonNull<u8>,
        old: Layout,
        size: usize,
    ) -> Option<NonNull<u8>>;

    fn purge(&mut self) -> usize {
        self.heap().purge()
    }

    fn decay(&mut self) -> usize {
        self.heap().decay()
    }
}

impl<A: Advice> Subject for Heap<A> {
    type Advice = A;

    fn heap(&mut self) -> impl DerefMut<Target = Self> {
        self
    }

    fn allocate(&mut self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>> {
        match zeroed {
            true => self.allocate_zeroed(layout).ok(),
            false => Heap::allocate(self, layout).ok(),
        }
    }

    unsafe fn deallocate(&mut self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { Heap::deallocate(self, block, layout) }
    }

    unsafe fn reallocate(
        &mut self,
        block: NonNull<u8>,
        old: Layout,
        size: usize,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the caller's promise.
        unsafe { Heap::reallocate(self, block, old, size) }.ok()
    }
}

/// `GlobalAlloc` forbids a size of zero, and one that makes no layout; those go to the heap inside.
impl<A: Advice> Subject for LockedHeap<Spin, A> {
    type Advice = A;

    fn heap(&mut self) -> impl DerefMut<Target = Heap<A>> {
        self.lock()
    }

    fn allocate(&mut self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>> {
        if layout.size() == 0 {
            return Subject::allocate(&mut *self.lock(), layout, zeroed);
        }
        // SAFETY: the size is not zero.
        NonNull::new(unsafe {
            match zeroed {
                true => self.alloc_zeroed(layout),
                false => self.alloc(layout),
            }
        })
    }

    unsafe fn deallocate(&mut self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.dealloc(block.as_ptr(), layout) }
    }

    unsafe fn reallocate(
        &mut self,
        block: NonNull<u8>,
        old: Layout,
        size: usize,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the caller's promise, and `realloc` gets only sizes that it allows.
        unsafe {
            if size == 0 || Layout::from_size_align(size, old.align()).is_err() {
                return self.lock().reallocate(block, old, size).ok();
            }
            NonNull::new(self.realloc(block.as_ptr(), old, size))
        }
    }
}
