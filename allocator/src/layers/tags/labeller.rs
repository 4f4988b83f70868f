//! Under the feature `checked`: has the heap underneath vet each block, and learn whose it is.
//!
//! Only `GlobalAlloc` lies between the two, so both are done by a `realloc` to the same size.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Owner;
use super::name::Path;
use crate::base::*;
use crate::guard::{CHECKED, Guard, Hooks};

/// It falls silent once its heap has left a name untaken: such a heap checks nothing.
pub(super) struct Labeller {
    unheard: [AtomicBool; CHECKED as usize],
}

impl Labeller {
    pub(super) const fn new() -> Self {
        let unheard = [const { AtomicBool::new(false) }; CHECKED as usize];
        Self { unheard }
    }

    #[inline(always)]
    pub(super) fn is_heard(&self) -> bool {
        CHECKED && self.unheard.iter().all(|unheard| !unheard.load(Relaxed))
    }

    /// Tells `heap` whose a block is, and returns where the block now lies.
    ///
    /// # Safety
    /// It must be a block of `heap` that nobody has yet, of the layout `all`, with a trailer.
    pub(super) unsafe fn label(
        &self,
        heap: &impl GlobalAlloc,
        block: NonNull<u8>,
        all: Layout,
        owner: Option<Owner>,
    ) -> NonNull<u8> {
        let (name, mut now) = (owner.map(|it| Path(it.origin, it.kind)), block);
        // SAFETY: the caller's promise.
        let resize = || now = unsafe { vet(heap, block, all) }.unwrap_or(block);
        if Guard::offer_owner(block.addr().get(), name, resize) || now != block {
            self.unheard.iter().for_each(|it| it.store(true, Relaxed));
        }
        now
    }
}

/// Where `block` now lies, if its trailer may be read. If not, the heap has reported why.
///
/// # Safety
/// As for `GlobalAlloc::realloc`.
pub(super) unsafe fn vet(
    heap: &impl GlobalAlloc,
    block: NonNull<u8>,
    all: Layout,
) -> Option<NonNull<u8>> {
    // SAFETY: the caller's promise.
    NonNull::new(unsafe { heap.realloc(block.as_ptr(), all, all.size()) })
}
