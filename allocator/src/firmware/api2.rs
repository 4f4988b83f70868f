//! `allocator-api2`'s trait, so that a `Box` or `Vec` can live in a heap of its own.
//!
//! A block of no bytes is never the heap's: that crate's `Box` makes one up without asking, and
//! then frees it.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

use allocator_api2::alloc::{AllocError, Allocator};

use super::FirmwareHeap;

type Block = Result<NonNull<[u8]>, AllocError>;

impl FirmwareHeap {
    /// # Safety
    /// `block` must be a live block of this heap, with the layout `old`.
    unsafe fn resize(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Block {
        let kept = old.size().min(new.size());
        if kept == 0 || old.align() != new.align() {
            let moved = Allocator::allocate(self, new)?;
            // SAFETY: the caller's promise. The new block is apart, and holds what is kept.
            unsafe {
                block.copy_to_nonoverlapping(moved.cast(), kept);
                self.deallocate(block, old);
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
// asked, so the only layout that fits it is its own.
unsafe impl Allocator for FirmwareHeap {
    fn allocate(&self, layout: Layout) -> Block {
        let block = match layout.size() {
            0 => NonNull::new(ptr::without_provenance_mut(layout.align())),
            _ => FirmwareHeap::allocate(self, layout).ok(),
        };
        let block = block.ok_or(AllocError)?;
        Ok(NonNull::slice_from_raw_parts(block, layout.size()))
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        if layout.size() > 0 {
            // SAFETY: the caller's promise, and a block with a size is the heap's.
            unsafe { self.dealloc(block.as_ptr(), layout) }
        }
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
