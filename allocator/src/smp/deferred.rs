//! Blocks that were freed where no lock may be taken, and wait for a CPU that can take one.
//!
//! This is a stack that is only ever taken whole, so it has no ABA problem.

use core::iter;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::AtomicPtr;
use crate::units::GRANULE;

/// What a waiting block holds.
struct Node {
    next: *mut Node,
    size: usize,
}

const _: () = assert!(size_of::<Node>() <= GRANULE);

pub(super) struct Deferred(AtomicPtr<Node>);

impl Deferred {
    pub(super) const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// # Safety
    /// `block` must be a block of the heap, of `size`, that is unused from now on.
    pub(super) unsafe fn push(&self, block: NonNull<u8>, size: usize) {
        let node = block.cast::<Node>().as_ptr();
        let mut next = self.0.load(Relaxed);
        loop {
            // SAFETY: every block is at least a granule long, and so aligned.
            unsafe { node.write(Node { next, size }) };
            match self.0.compare_exchange_weak(next, node, Release, Relaxed) {
                Ok(_) => return,
                Err(latest) => next = latest,
            }
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.load(Relaxed).is_null()
    }

    /// Takes all the blocks, each with its size.
    pub(super) fn take(&self) -> impl Iterator<Item = (NonNull<u8>, usize)> {
        let mut rest = self.0.swap(ptr::null_mut(), Acquire);
        iter::from_fn(move || {
            let block = NonNull::new(rest)?;
            // SAFETY: `push` wrote the node before it released it, and the swap made it ours.
            let node = unsafe { block.read() };
            rest = node.next;
            Some((block.cast(), node.size))
        })
    }
}
