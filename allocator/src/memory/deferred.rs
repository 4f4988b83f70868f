//! Blocks that were freed where no lock may be taken, and wait for a CPU that can take one.
//!
//! This is a stack that is only ever taken whole, so it has no ABA problem.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::block::Block;
use crate::base::*;
use crate::guard::{Guard, Hooks};
use crate::platform::AtomicPtr;

pub(crate) struct Deferred(AtomicPtr<Link>);

impl Deferred {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub(crate) fn push(&self, block: Block) {
        let first: *mut Link = block.start.as_ptr().wrapping_sub(Guard::LEAD).cast();
        if Guard::LEAD == 0 {
            // SAFETY: the block is *Unique*, and at least a granule long.
            unsafe { first.write_bytes(0, 1) };
        }
        // SAFETY: the block's run now begins with a link, which stays until the exchange succeeds.
        let link = || unsafe { &*first };
        link().size.store(block.size, Relaxed);
        let _ = self.0.fetch_update(Release, Relaxed, |next| {
            link().next.store(next, Relaxed);
            Some(first)
        });
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.load(Relaxed).is_null()
    }

    /// Takes all the blocks. Their alignment is no longer known.
    pub(crate) fn take(&self) -> Taken {
        Taken(self.0.swap(ptr::null_mut(), Acquire))
    }
}

/// Sole owner of the blocks of a stack that has been taken.
pub(crate) struct Taken(*mut Link);

// SAFETY: as for the blocks themselves.
unsafe impl Send for Taken {}

impl Taken {
    pub(super) const NONE: Self = Self(ptr::null_mut());
}

impl Iterator for Taken {
    type Item = Block;

    fn next(&mut self) -> Option<Block> {
        let first = NonNull::new(self.0)?;
        // SAFETY: `push` wrote the link before it released the block, and the swap made it ours.
        unsafe {
            self.0 = first.as_ref().next.load(Relaxed);
            let size = first.as_ref().size.load(Relaxed);
            Some(Block::new(first.cast::<u8>().add(Guard::LEAD), size))
        }
    }
}
