//! How a `Tagged` heap and the checked heap under it talk, with only `GlobalAlloc` between them.
//!
//! ```text
//! | the user's bytes | label: owner, mark | the tags' cell | fence |
//! ```
//!
//! A `realloc` to the same size changes nothing, but it vets the block, so the tags make one before
//! they read a trailer. They make one after allocating too, with the owner's name in the *label*.
//! The heap moves that to the header, where no overrun of the block can reach it, and from then on
//! the label is part of the fence.

use core::ptr::NonNull;

use super::guard::{OWNER_BYTES, OwnerName};

/// Bytes of a label.
pub(crate) const LABEL_BYTES: usize = size_of::<Label>();

/// Bytes from the start of a label to the end of its block.
pub(crate) const TRAILER_BYTES: usize = LABEL_BYTES + size_of::<u32>();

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

#[cfg(target_has_atomic = "ptr")]
pub(crate) use self::labeller::Labeller;

#[cfg(target_has_atomic = "ptr")]
mod labeller {
    use core::alloc::{GlobalAlloc, Layout};
    use core::fmt::Write;
    use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use super::{Label, NonNull, OWNER_BYTES, OwnerName, TRAILER_BYTES, mark, offered};
    use crate::tags::Owner;

    /// The tags' end. It falls silent once its heap has left a label unread: such a heap checks
    /// nothing, and might move a block that is only meant to be vetted.
    pub(crate) struct Labeller {
        unheard: AtomicBool,
    }

    impl Labeller {
        pub(crate) const fn new() -> Self {
            let unheard = AtomicBool::new(false);
            Self { unheard }
        }

        /// Tells `heap` whose a block is, and returns where the block now lies.
        ///
        /// # Safety
        /// It must be a block of `heap` that nobody has yet, of `size` and a trailer, at `align`.
        pub(crate) unsafe fn label(
            &self,
            heap: &impl GlobalAlloc,
            block: NonNull<u8>,
            (size, align): (usize, usize),
            owner: Option<Owner>,
        ) -> NonNull<u8> {
            if self.unheard.load(Relaxed) {
                return block;
            }
            let mut name = OwnerName([0; OWNER_BYTES]);
            // A name that is too long is cut short.
            let _ = owner.map(|owner| match owner.kind.is_empty() {
                true => write!(name, "{}", owner.origin),
                false => write!(name, "{}/{}", owner.origin, owner.kind),
            });
            // SAFETY: the caller's promise. The label is read again only if it has not moved.
            unsafe {
                let (label, all) = (block.add(size), size + TRAILER_BYTES);
                let (owner, mark) = (name.0, mark(label));
                label.cast().write(Label { owner, mark });
                let layout = Layout::from_size_align_unchecked(all, align);
                let now = NonNull::new(heap.realloc(block.as_ptr(), layout, all)).unwrap_or(block);
                if now != block || offered(now.add(size)).is_some() {
                    self.unheard.store(true, Relaxed);
                }
                now
            }
        }

        /// Whether the trailer of `block`, which the heap knows by `layout`, may be read. If not, the
        /// heap has reported why.
        ///
        /// # Safety
        /// As for `GlobalAlloc::realloc`.
        pub(crate) unsafe fn vet(
            &self,
            heap: &impl GlobalAlloc,
            block: *mut u8,
            layout: Layout,
        ) -> bool {
            // SAFETY: the caller's promise, and a heap that reads labels leaves the block in place.
            self.unheard.load(Relaxed)
                || !unsafe { heap.realloc(block, layout, layout.size()) }.is_null()
        }
    }
}
