//! Medium blocks that are as long as their class, so that the cache can take them when freed.
//!
//! A block's layout can't say whether it is padded, since that depends on the heap's state when it
//! was made. So a padded block carries a mark: the edge bit one granule in, where no neighbour looks.

use core::ptr::NonNull;

use super::Heap;
use crate::advice::Advice;
use crate::chunk::Chunk;
use crate::class::{SizeClass, is_medium};
use crate::units::{COMPACT, GRANULE};

impl<A: Advice> Heap<A> {
    /// The class of a block of `len`, if it is a medium one that the heap now pads and caches.
    #[inline]
    pub(super) fn padded_class(&self, len: usize) -> Option<SizeClass> {
        let class = is_medium(len).then(|| SizeClass::medium(len))?;
        (self.cache.serves(class) && self.is_roomy()).then_some(class)
    }

    /// Cuts a padded block. Padding is earned by frees, so a heap that only fills wastes nothing on it.
    #[inline]
    pub(super) fn obtain_padded(&mut self, class: SizeClass, align: usize) -> Option<NonNull<u8>> {
        if !self.cache.spend_credit() {
            return None;
        }
        let block = self.runs.allocate(class.len(), align).ok()?;
        let addr = block.addr().get();
        // SAFETY: the block lies in a chunk, and is longer than a granule.
        unsafe { self.runs.chunks().of(addr).flip(addr + GRANULE) };
        self.counters.padded = self.counters.padded.wrapping_add(1);
        Some(block)
    }

    /// Whether the block at `addr`, which is charged `len`, is padded to its class.
    ///
    /// # Safety
    /// It must be a block of `chunk`.
    #[inline]
    pub(super) unsafe fn is_padded(chunk: Chunk, addr: usize, len: usize) -> bool {
        // SAFETY: a medium block is longer than a granule, and its pages are ready.
        !COMPACT && is_medium(len) && unsafe { chunk.is_edge(addr + GRANULE) }
    }

    /// The length of the block at `addr`, which is charged `len`, and whether it is padded.
    ///
    /// # Safety
    /// It must be a block of `chunk`.
    #[inline]
    pub(super) unsafe fn true_len(chunk: Chunk, addr: usize, len: usize) -> (usize, bool) {
        // SAFETY: the caller's promise.
        match unsafe { Self::is_padded(chunk, addr, len) } {
            true => (SizeClass::medium(len).len(), true),
            false => (len, false),
        }
    }

    /// Clears the mark of a padded block.
    ///
    /// # Safety
    /// It must be one, at `addr` in `chunk`.
    #[inline]
    pub(super) unsafe fn unmark(&mut self, chunk: Chunk, addr: usize) {
        // SAFETY: the mark lies inside the block.
        unsafe { chunk.flip(addr + GRANULE) };
        self.counters.padded = self.counters.padded.wrapping_sub(1);
    }
}
