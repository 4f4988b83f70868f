//! What the model drives: a heap, bare or wrapped.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::NonNull;

use runheap::{Advice, Corruption, Heap, LockedHeap, NoSource, RegionError, Spin, Stats};

use crate::{Supplier, Via};

/// The calls that every kind of heap has. Each is as safe as the method of `Heap` that it stands for.
pub trait Subject {
    /// What the heap gives its advice to.
    type Advice: Advice;

    /// Runs `f` on the bare heap, if this kind of heap lets its user at it.
    fn with_heap<T>(&mut self, f: impl FnOnce(&mut Heap<Self::Advice>) -> T) -> Option<T>;
    /// Asks for a block.
    fn allocate(&mut self, layout: Layout, via: Via) -> Option<NonNull<u8>>;
    /// Frees a block.
    ///
    /// # Safety
    /// `block` must be a live block of this heap, with this layout.
    unsafe fn deallocate(&mut self, block: NonNull<u8>, layout: Layout);
    /// Resizes a block.
    ///
    /// # Safety
    /// `block` must be a live block of this heap, with the layout `old`, and
    /// [`allows_resize`](Self::allows_resize) must hold.
    unsafe fn reallocate(
        &mut self,
        block: NonNull<u8>,
        old: Layout,
        size: usize,
    ) -> Option<NonNull<u8>>;
    /// Gives the heap more memory.
    ///
    /// # Safety
    /// The bytes must be the heap's alone for as long as it is used.
    unsafe fn add_region(&mut self, start: *mut u8, len: usize) -> Result<(), RegionError>;
    /// Gives back all that is idle, and returns how many bytes that was.
    fn purge(&mut self) -> usize;
    /// Takes one step of decay, and returns the bytes that it gave back.
    fn decay(&mut self) -> usize;
    /// The heap's statistics.
    fn stats(&self) -> Stats;
    /// The heap's own audit.
    fn check(&self) -> Result<(), Corruption>;

    /// Whether `reallocate` may be asked to give a block of layout `old` this `size`.
    fn allows_resize(_old: Layout, _size: usize) -> bool {
        true
    }
}

/// The methods that go straight to those of the same name.
macro_rules! forward {
    () => {
        unsafe fn add_region(&mut self, start: *mut u8, len: usize) -> Result<(), RegionError> {
            // SAFETY: the caller's promise.
            unsafe { Self::add_region(self, start, len) }
        }

        fn purge(&mut self) -> usize {
            Self::purge(self)
        }

        fn decay(&mut self) -> usize {
            Self::decay(self)
        }

        fn stats(&self) -> Stats {
            Self::stats(self)
        }

        fn check(&self) -> Result<(), Corruption> {
            Self::check(self)
        }
    };
}

impl<A: Advice> Subject for Heap<A> {
    type Advice = A;

    fn with_heap<T>(&mut self, f: impl FnOnce(&mut Self) -> T) -> Option<T> {
        Some(f(self))
    }

    fn allocate(&mut self, layout: Layout, via: Via) -> Option<NonNull<u8>> {
        match via {
            Via::Allocate => Self::allocate(self, layout).ok(),
            Via::Zeroed => self.allocate_zeroed(layout).ok(),
            Via::Resident => self.allocate_resident(layout).ok(),
        }
    }

    unsafe fn deallocate(&mut self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { Self::deallocate(self, block, layout) }
    }

    unsafe fn reallocate(
        &mut self,
        block: NonNull<u8>,
        old: Layout,
        size: usize,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the caller's promise.
        unsafe { Self::reallocate(self, block, old, size) }.ok()
    }

    forward!();
}

/// The methods of a heap that is driven through `GlobalAlloc`, which forbids a size of zero.
macro_rules! global {
    () => {
        fn allocate(&mut self, layout: Layout, via: Via) -> Option<NonNull<u8>> {
            // SAFETY: the size is not zero.
            unsafe {
                match via {
                    Via::Resident => self.allocate_resident(layout).ok(),
                    _ if layout.size() == 0 => Self::allocate(self, layout).ok(),
                    Via::Allocate => NonNull::new(self.alloc(layout)),
                    Via::Zeroed => NonNull::new(self.alloc_zeroed(layout)),
                }
            }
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
            // SAFETY: the caller's promise.
            NonNull::new(unsafe { self.realloc(block.as_ptr(), old, size) })
        }

        fn allows_resize(old: Layout, size: usize) -> bool {
            size > 0 && Layout::from_size_align(size, old.align()).is_ok()
        }

        forward!();
    };
}

impl<A: Advice> Subject for LockedHeap<Spin, A, NoSource> {
    type Advice = A;

    fn with_heap<T>(&mut self, f: impl FnOnce(&mut Heap<A>) -> T) -> Option<T> {
        Some(f(&mut self.lock()))
    }

    global!();
}

impl<A: Advice> Subject for LockedHeap<Spin, A, Supplier> {
    type Advice = A;

    fn with_heap<T>(&mut self, _: impl FnOnce(&mut Heap<A>) -> T) -> Option<T> {
        None
    }

    global!();
}
