//! The memory that every contender gets in turn, so that none has luckier pages than another.

use std::{
    alloc::{self, Layout},
    mem::MaybeUninit,
    ptr::NonNull,
    slice,
};

pub(crate) const KIB: usize = 1 << 10;
pub(crate) const MIB: usize = 1 << 20;

/// The arena's size, and that of a heap unless its row says otherwise.
pub(crate) const FULL_HEAP: usize = 256 * MIB;

/// Aligned to its size, which is what suits a buddy allocator best.
const LAYOUT: Layout = match Layout::from_size_align(FULL_HEAP, FULL_HEAP) {
    Ok(layout) => layout,
    Err(_) => panic!("the arena's size is a power of two"),
};

/// Owns a block of [`LAYOUT`] whose pages are all faulted in.
pub(crate) struct Arena(NonNull<MaybeUninit<u8>>);

impl Arena {
    pub(crate) fn new() -> Self {
        // SAFETY: the layout's size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(LAYOUT) });
        let start = start.unwrap_or_else(|| alloc::handle_alloc_error(LAYOUT));
        let mut arena = Self(start.cast());
        // Not zeroes, which the compiler could turn into a request for untouched pages.
        arena.region(FULL_HEAP).fill(MaybeUninit::new(0xa5));
        arena
    }

    /// The first `len` bytes.
    pub(crate) fn region(&mut self, len: usize) -> &mut [MaybeUninit<u8>] {
        // SAFETY: the arena owns this many bytes, and stays borrowed while the slice lives.
        let all = unsafe { slice::from_raw_parts_mut(self.0.as_ptr(), FULL_HEAP) };
        &mut all[..len]
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: `new` allocated the block with this layout.
        unsafe { alloc::dealloc(self.0.as_ptr().cast(), LAYOUT) }
    }
}
