//! `allocator-api2`'s trait, so that a `Box` or `Vec` can live in a heap of its own.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator};

use super::FirmwareHeap;

type Block = Result<NonNull<[u8]>, AllocError>;

impl FirmwareHeap {
    /// # Safety
    /// `block` must be a live block of this heap, with the layout `old`.
    unsafe fn resize(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Block {
        if old.align() != new.align() {
            let moved = Allocator::allocate(self, new)?;
            // SAFETY: the caller's promise. The new block is apart, and holds what is kept.
            unsafe {
                block.copy_to_nonoverlapping(moved.cast(), old.size().min(new.size()));
                self.dealloc(block.as_ptr(), old);
            }
            return Ok(moved);
        }
        // SAFETY: the caller's promise.
        match self.with(|heap| unsafe { heap.reallocate(block, old, new.size()) }) {
            Some(Ok(block)) => Ok(NonNull::slice_from_raw_parts(block, new.size())),
            _ => Err(AllocError),
        }
    }
}

// SAFETY: blocks lie in regions, which stay put when the heap is moved. Each is exactly as long as
// asked, so the only layout that fits it is its own, and one of no bytes is a block like any other.
unsafe impl Allocator for FirmwareHeap {
    fn allocate(&self, layout: Layout) -> Block {
        let block = FirmwareHeap::allocate(self, layout).map_err(|_| AllocError)?;
        Ok(NonNull::slice_from_raw_parts(block, layout.size()))
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.dealloc(block.as_ptr(), layout) }
    }

    unsafe fn grow(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Block {
        // SAFETY: the caller's promise.
        unsafe { self.resize(block, old, new) }
    }

    unsafe fn shrink(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Block {
        // SAFETY: the caller's promise.
        unsafe { self.resize(block, old, new) }
    }
}
