//! The tags' end of [`label`]: under the feature `checked`, the heap learns whose each block is.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::name::Path;
use super::{Owner, trailer};
use crate::checked::label;

/// It falls silent once its heap has left a label unread: such a heap checks nothing, and might
/// move a block that is only meant to be vetted.
pub(super) struct Labeller {
    unheard: AtomicBool,
}

impl Labeller {
    pub(super) const fn new() -> Self {
        let unheard = AtomicBool::new(false);
        Self { unheard }
    }

    /// Tells `heap` whose a block is, and returns where the block now lies.
    ///
    /// # Safety
    /// It must be a block of `heap` that nobody has yet, of `size` and a trailer, at `align`. It
    /// must have had no label at this size.
    pub(super) unsafe fn label(
        &self,
        heap: &impl GlobalAlloc,
        block: NonNull<u8>,
        (size, align): (usize, usize),
        owner: Option<Owner>,
    ) -> NonNull<u8> {
        if self.unheard.load(Relaxed) {
            return block;
        }
        // SAFETY: the caller's promise. The label is read again only if it has not moved.
        unsafe {
            label::offer(block.add(size), owner.map(|it| Path(it.origin, it.kind)));
            let all = trailer::extended(Layout::from_size_align_unchecked(size, align));
            let now = NonNull::new(heap.realloc(block.as_ptr(), all, all.size())).unwrap_or(block);
            if now != block || label::is_unread(now.add(size)) {
                self.unheard.store(true, Relaxed);
            }
            now
        }
    }

    /// Whether the trailer of `block`, which its user knows by `layout`, may be read. If not, the
    /// heap has reported why.
    ///
    /// # Safety
    /// As for `GlobalAlloc::realloc` on the tagged heap.
    pub(super) unsafe fn vet(
        &self,
        heap: &impl GlobalAlloc,
        block: *mut u8,
        layout: Layout,
    ) -> bool {
        // SAFETY: the caller's promise, and a heap that reads labels leaves the block in place.
        unsafe {
            let all = trailer::extended(layout);
            self.unheard.load(Relaxed) || !heap.realloc(block, all, all.size()).is_null()
        }
    }
}
