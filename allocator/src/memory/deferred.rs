//! Blocks that were freed where no lock may be taken, and wait for a CPU that can take one.
//!
//! This is a stack that is only ever taken whole, so it has no ABA problem.
//!
//! Where links are sealed, the seal is a third word. A block of one granule has it in place of its size,
//! and sets the low bit of its link.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::block::Block;
use crate::base::*;
use crate::guard::{Guard, Hooks, SEALED, seal};
use crate::platform::AtomicPtr;

const SINGLE: usize = 1;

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
        let single = usize::from(SEALED && block.len() == GRANULE);
        let _ = self.0.fetch_update(Release, Relaxed, |next| {
            let next = next.map_addr(|next| next | single);
            link().next.store(next, Relaxed);
            if SEALED {
                let sealed = seal_of(first, next, block.size * (1 - single));
                // SAFETY: the block is *Unique*, and has a third word unless it is one granule.
                unsafe { first.cast::<usize>().add(2 - single).write(sealed) };
            }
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

fn seal_of(link: *mut Link, next: *mut Link, size: usize) -> usize {
    seal(
        link.addr(),
        next.addr().wrapping_add(size.rotate_left(usize::BITS / 2)),
    )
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
        let link = unsafe { first.as_ref() };
        let (mut next, mut size) = (link.next.load(Relaxed), link.size.load(Relaxed));
        if SEALED {
            let single = next.addr() & SINGLE;
            // SAFETY: likewise. If the bit is damaged, the word is still the heap's: a chunk ends in maps.
            let sealed = unsafe { first.cast::<usize>().add(2 - single).read() };
            if sealed != seal_of(first.as_ptr(), next, size * (1 - single)) {
                Guard::alarm(first.addr().get());
                self.0 = ptr::null_mut();
                return None;
            }
            (next, size) = (next.map_addr(|it| it & !SINGLE), [size, GRANULE][single]);
        }
        self.0 = next;
        // SAFETY: `push` was given the block, which had this size.
        Some(unsafe { Block::new(first.cast::<u8>().add(Guard::LEAD), size) })
    }
}
