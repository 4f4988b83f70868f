//! The bytes after a block that say which cell counts it.
//!
//! They follow the last byte that was asked for, unaligned, so they are often free: most sizes
//! leave that much of their last granule unused.

use crate::base::*;
use crate::guard::{Guard, Hooks};

/// Bytes in a trailer.
pub(super) const LEN: usize = GAP + size_of::<u32>();

/// Bytes in front of the cell's number.
const GAP: usize = Guard::TAG_GAP;

/// The layout that the heap is asked for, unless that is too large to be one.
#[inline(always)]
pub(super) fn extend(layout: Layout) -> Option<Layout> {
    // A size is at most `isize::MAX`, so the sum cannot wrap.
    Layout::from_size_align(layout.size() + LEN, layout.align()).ok()
}

/// What [`extend`] gave for a block that is live.
///
/// # Safety
/// It must have given a layout.
#[inline(always)]
pub(super) unsafe fn extended(layout: Layout) -> Layout {
    // SAFETY: the caller's promise.
    unsafe { Layout::from_size_align_unchecked(layout.size() + LEN, layout.align()) }
}

/// # Safety
/// `block` must be live, and have been allocated for the extension of `size`.
#[inline(always)]
pub(super) unsafe fn write(block: NonNull<u8>, size: usize, cell: u32) {
    block.as_ptr().expose_provenance();
    // SAFETY: the caller's promise.
    unsafe { block.add(size + GAP).cast::<u32>().write_unaligned(cell) }
}

/// The caller's pointer need not reach past its own bytes.
///
/// # Safety
/// `block` must be live, and its trailer have been written for `size`.
#[inline(always)]
pub(super) unsafe fn read(block: NonNull<u8>, size: usize) -> u32 {
    // SAFETY: the caller's promise, and `write` exposed the whole block.
    unsafe { widened(block).add(size + GAP).cast().read_unaligned() }
}
