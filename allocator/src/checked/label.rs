//! How a `Tagged` heap and the checked heap under it talk, with only `GlobalAlloc` between them.
//!
//! ```text
//! | the user's bytes | label: owner, mark | the tags' cell | fence |
//! ```
//!
//! A `realloc` to the same size changes nothing, but it vets the block, so the tags make one before
//! they read a trailer. They make one after allocating too, with the owner's name in the *label*.
//! The heap moves that to the header, where no overrun of the block can reach it, and from then on
//! the label is part of the fence, until the block's size changes.

use core::fmt::{self, Write};
use core::ptr::NonNull;

use super::guard::{OWNER_BYTES, OwnerName};

/// Bytes of a label.
pub(crate) const LABEL_BYTES: usize = size_of::<Label>();

/// Bytes from the start of a label to the end of its block.
pub(super) const TRAILER_BYTES: usize = LABEL_BYTES + size_of::<u32>();

#[repr(C)]
struct Label {
    owner: [u8; OWNER_BYTES],
    mark: [u8; 8],
}

fn mark(label: NonNull<u8>) -> [u8; 8] {
    (label.addr().get() as u64 ^ u64::from_ne_bytes(*b"\x89owner\x00\xfe")).to_ne_bytes()
}

/// The owner that is on offer at `label`, if one is.
///
/// # Safety
/// A label's bytes must be valid to read there.
pub(super) unsafe fn offered(label: NonNull<u8>) -> Option<OwnerName> {
    // SAFETY: the caller's promise. Any bytes make a label, at any alignment.
    let seen = unsafe { label.cast::<Label>().read_volatile() };
    (seen.mark == mark(label)).then_some(OwnerName(seen.owner))
}

/// Whether the label that was put on offer at `label` is still there.
///
/// # Safety
/// As for [`offered`].
pub(crate) unsafe fn is_unread(label: NonNull<u8>) -> bool {
    // SAFETY: the caller's promise.
    unsafe { offered(label) }.is_some()
}

/// Puts `owner` on offer at `label`. A name that is too long is cut short.
///
/// # Safety
/// A label's bytes must be valid to write there, and not be part of a fence.
pub(crate) unsafe fn offer(label: NonNull<u8>, owner: Option<impl fmt::Display>) {
    let mut name = OwnerName([0; OWNER_BYTES]);
    // Writing to a name never fails.
    let _ = owner.map(|owner| write!(name, "{owner}"));
    let (owner, mark) = (name.0, mark(label));
    // SAFETY: the caller's promise. A label has no alignment.
    unsafe { label.cast().write(Label { owner, mark }) }
}
