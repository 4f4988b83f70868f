//! `GlobalAlloc` for heaps whose methods take `&mut self`: at no cost, or behind a spin lock.

use std::{
    alloc::{GlobalAlloc, Layout},
    cell::UnsafeCell,
    ptr::{self, NonNull},
};

use spinning_top::Spinlock;

use crate::replay::OverRegion;

pub(super) type Block = NonNull<u8>;

/// A heap with no lock of its own. Each method has the contract of its like in [`OverRegion`] or
/// [`GlobalAlloc`].
///
/// # Safety
/// The blocks are as `GlobalAlloc` promises them.
pub(super) unsafe trait Exclusive: Sized {
    unsafe fn over(start: *mut u8, len: usize) -> Self;

    fn take(&mut self, layout: Layout) -> Option<Block>;

    unsafe fn give_back(&mut self, block: Block, layout: Layout);

    #[inline]
    unsafe fn resize(&mut self, block: Block, old: Layout, new: Layout) -> Option<Block> {
        // SAFETY: the two methods have one contract.
        unsafe { self.relocate(block, old, new) }
    }

    /// Resizes by moving the block, as `GlobalAlloc` does for a heap that knows no better.
    #[inline]
    unsafe fn relocate(&mut self, block: Block, old: Layout, new: Layout) -> Option<Block> {
        let moved = self.take(new)?;
        // SAFETY: both blocks are live, so they are apart, and the old one has the layout `old`.
        unsafe {
            moved.copy_from_nonoverlapping(block, old.size().min(new.size()));
            self.give_back(block, old);
        }
        Some(moved)
    }
}

/// A heap that only one thread can reach.
pub(super) struct Bare<H>(UnsafeCell<H>);

impl<H> Bare<H> {
    fn new(heap: H) -> Self {
        Self(UnsafeCell::new(heap))
    }

    #[inline(always)]
    fn with<T>(&self, call: impl FnOnce(&mut H) -> T) -> T {
        // SAFETY: the type is not `Sync`, and no closure in this file calls `with` again.
        call(unsafe { &mut *self.0.get() })
    }
}

/// A heap behind the lock that talc advises and linked_list_allocator uses.
pub(super) struct Locked<H>(Spinlock<H>);

impl<H> Locked<H> {
    fn new(heap: H) -> Self {
        Self(Spinlock::new(heap))
    }

    #[inline(always)]
    fn with<T>(&self, call: impl FnOnce(&mut H) -> T) -> T {
        call(&mut self.0.lock())
    }
}

macro_rules! global_alloc {
    ($wrapper:ident) => {
        impl<H: Exclusive> OverRegion for $wrapper<H> {
            unsafe fn over(start: *mut u8, len: usize) -> Option<Self> {
                // SAFETY: the caller gives the region away.
                Some(Self::new(unsafe { H::over(start, len) }))
            }
        }

        // SAFETY: `Exclusive` makes the same promises about its blocks.
        unsafe impl<H: Exclusive> GlobalAlloc for $wrapper<H> {
            #[inline(always)]
            unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
                let block = self.with(|heap| heap.take(layout));
                block.map_or(ptr::null_mut(), Block::as_ptr)
            }

            #[inline(always)]
            unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
                // SAFETY: the caller passes a live block of this heap's, with its layout.
                self.with(|heap| unsafe { heap.give_back(Block::new_unchecked(block), layout) })
            }

            #[inline(always)]
            unsafe fn realloc(&self, block: *mut u8, old: Layout, size: usize) -> *mut u8 {
                // SAFETY: as in `dealloc`, and the caller vouches that the new layout is valid.
                let block = self.with(|heap| unsafe {
                    let new = Layout::from_size_align_unchecked(size, old.align());
                    heap.resize(Block::new_unchecked(block), old, new)
                });
                block.map_or(ptr::null_mut(), Block::as_ptr)
            }
        }
    };
}

global_alloc!(Bare);
global_alloc!(Locked);
