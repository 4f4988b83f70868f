//! Short copies, made in line.
//!
//! A call to `memcpy` costs more than moving a few words: it branches on the length several times,
//! and a kernel's is often one `rep movsb`.

use core::mem::MaybeUninit;
use core::ptr;

use super::COMPACT;

/// `ptr::copy_nonoverlapping`, for bytes that are often few.
///
/// # Safety
/// As for `ptr::copy_nonoverlapping`.
#[inline(always)]
pub(crate) unsafe fn copy_bytes(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise, and each arm has the lengths that its pieces cover.
    unsafe {
        match len {
            16..=64 if !COMPACT => in_four_pieces::<16>(from, to, len),
            4..16 if !COMPACT => in_four_pieces::<4>(from, to, len),
            _ => ptr::copy_nonoverlapping(from, to, len),
        }
    }
}

/// Copies pieces of `N` bytes that overlap as far as they must, so no branch depends on `len`.
///
/// # Safety
/// As for [`copy_bytes`], and `len` must be from `N` to `4 * N`.
#[inline(always)]
unsafe fn in_four_pieces<const N: usize>(from: *const u8, to: *mut u8, len: usize) {
    let last = len - N;
    let second = if len > 2 * N { N } else { 0 };
    for offset in [0, second, last - second, last] {
        // SAFETY: no offset is past `last`. The type has no alignment, and may hold anything.
        unsafe {
            let piece = from.add(offset).cast::<MaybeUninit<[u8; N]>>().read();
            to.add(offset).cast::<MaybeUninit<[u8; N]>>().write(piece);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_copies_its_bytes_and_no_others() {
        let from: [u8; 100] = core::array::from_fn(|index| index as u8 + 1);
        for len in 0..=80 {
            let mut to = [0; 100];
            // SAFETY: both arrays are long enough.
            unsafe { copy_bytes(from[3..].as_ptr(), to[5..].as_mut_ptr(), len) };
            assert_eq!(to[5..5 + len], from[3..3 + len]);
            assert_eq!(to.iter().filter(|&&byte| byte != 0).count(), len);
        }
    }
}
