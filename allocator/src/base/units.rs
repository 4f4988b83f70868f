//! The units that every layer measures in.
#![forbid(unsafe_code)]

use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

/// Bytes in a machine word.
pub(crate) const WORD: usize = size_of::<usize>();

/// The unit of length and of alignment: room for the two links of a free run.
pub(crate) const GRANULE: usize = 2 * WORD;

/// Bytes that a free run uses at its start, for its links and length.
pub(crate) const HEAD_BYTES: usize = 3 * WORD;

/// Bytes that a free run uses at its end, for its length.
pub(crate) const FOOT_BYTES: usize = WORD;

/// Bytes that one entry of a page map describes. A larger platform page has several entries.
pub(crate) const PAGE: usize = 4096;

/// Whether this is a microcontroller, where flash is scarcer than time. Slabs and padded blocks,
/// which only heaps of many MiB have, are then left out, and so are the copies of hot paths.
/// The feature `large-heap` says that it is not.
pub(crate) const COMPACT: bool = cfg!(all(
    target_os = "none",
    not(any(
        target_pointer_width = "64",
        target_arch = "x86",
        feature = "large-heap"
    ))
));

/// The most bytes of a block whose maps and pages a shared heap deals with in one hold.
pub(crate) const PIECE: usize = 4 << 20;

/// The least that a block with a chunk of its own is charged. Its size may be less: that can change
/// within a granule with no word to the heap.
pub(crate) const HUGE: usize = 32 << 20;

/// The first granule of the run of a block that waits to be freed. Its words are atomic since a
/// guarded block's header begins with them too, and an audit may be reading that.
#[repr(C)]
pub(crate) struct Link {
    pub(crate) next: AtomicPtr<Link>,
    pub(crate) size: AtomicUsize,
}

const _: () = assert!(size_of::<Link>() == GRANULE);

/// The bytes that a block of `size` is charged: whole granules, and at least one.
///
/// `size` comes from a `Layout`, so it is at most `isize::MAX` and the sum cannot wrap.
#[inline]
pub(crate) const fn charge(size: usize) -> usize {
    (size + (size == 0) as usize + (GRANULE - 1)) & !(GRANULE - 1)
}

/// The distance from `addr` up to a multiple of `align`, which is a power of two.
#[inline]
pub(crate) const fn gap_to(addr: usize, align: usize) -> usize {
    addr.wrapping_neg() & (align - 1)
}

/// Numbers the lengths from zero up: one number each below 16, then eight to a doubling.
///
/// Both the bins and the medium size classes are steps of this scale.
#[inline]
pub(crate) const fn step_of(granules: usize) -> usize {
    (step_shift(granules) << 3) + (granules >> step_shift(granules))
}

/// The logarithm of the granules that one step spans, at this length.
#[inline]
pub(crate) const fn step_shift(granules: usize) -> usize {
    (usize::BITS - 4 - (granules | 8).leading_zeros()) as usize
}

/// The least length, in granules, that [`step_of`] maps to `step`, which is at least 8.
#[inline]
pub(crate) const fn step_start(step: usize) -> usize {
    (8 + (step & 7)) << ((step >> 3) - 1)
}

/// A pointer to the block at `given` that may reach all of the memory around it.
///
/// What a caller hands back may be good for its own bytes only, as a `Box`'s pointer is. But the
/// rest of the granule is handed out again, and headers and trailers are read. So whatever hands
/// out memory exposes its provenance, and each entry gets it back here. It costs no instruction.
#[inline(always)]
pub(crate) fn widened(given: NonNull<u8>) -> NonNull<u8> {
    NonNull::new(ptr::with_exposed_provenance_mut(given.addr().get())).unwrap_or(given)
}

/// Marks its caller's branch as the rare one.
#[cold]
#[inline]
pub(crate) fn cold() {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_charge_is_the_fewest_granules_that_hold_the_block() {
        assert_eq!(charge(0), GRANULE);
        assert_eq!(charge(GRANULE), GRANULE);
        assert_eq!(charge(GRANULE + 1), 2 * GRANULE);
        assert_eq!(charge(isize::MAX as usize), 1 << (usize::BITS - 1));
    }

    #[test]
    fn steps_tile_the_lengths() {
        for step in 8..200 {
            assert_eq!(step_of(step_start(step)), step);
            assert_eq!(step_of(step_start(step) - 1), step - 1);
        }
    }
}
