//! Chunks that come from a source and go back to it. The shared heaps make the calls.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::Heap;
use crate::advice::{Advice, Ledger};
use crate::chunk::Origin;
use crate::source::{Grant, Spare};
use crate::units::charge;

impl<A: Advice> Heap<A> {
    /// Joins `grant` to the chunk below it, or makes it a chunk. Returns whether it could.
    ///
    /// # Safety
    /// It must come from a source, for this heap.
    pub(crate) unsafe fn accept(&mut self, grant: Grant) -> bool {
        #[cfg(feature = "checked")]
        self.vet_lists();
        let (start, len) = (grant.bytes.cast::<u8>().as_ptr(), grant.bytes.len());
        // SAFETY: the source's contract.
        unsafe {
            (grant.lengthens && self.runs.lengthen_sourced(start.addr(), len, grant.zeroed))
                || self
                    .runs
                    .add_chunk(start, len, Origin::Sourced, grant.zeroed)
                    .is_ok()
        }
    }

    /// Cuts a block from the runs, and spends no byte on padding, a slab or a cache.
    pub(crate) fn allocate_exact(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        when_checked!(self.allocate_exact_guarded(layout));
        let (len, align) = (charge(layout.size()), layout.align());
        let block = self.runs.allocate(len, align).ok()?;
        self.counters.allocated(len);
        Some(block)
    }

    /// Frees a block past the cache, so that it serves a request of any size.
    ///
    /// # Safety
    /// It must be live, and come from [`allocate_exact`](Self::allocate_exact) with `layout`.
    pub(crate) unsafe fn deallocate_exact(&mut self, block: NonNull<u8>, layout: Layout) {
        when_checked!(
            // SAFETY: the caller's promise.
            unsafe { self.deallocate_exact_guarded(block, layout) }
        );
        let len = charge(layout.size());
        self.counters.freed(len);
        // SAFETY: such a block is a plain run of this length.
        unsafe { self.runs.release_block(block, len) };
    }

    /// Whether a chunk from the source is empty.
    pub(crate) fn has_empty_chunk(&self) -> bool {
        self.runs.has_empty_chunk()
    }

    /// Whether more than the one spare chunk is empty.
    #[inline]
    pub(crate) fn has_surplus_chunk(&self) -> bool {
        self.runs.has_surplus_chunk()
    }

    /// Takes out an empty chunk for the source. With it comes the memory that it holds: its dirty
    /// bytes, or all of them in a heap that takes no advice.
    pub(crate) fn take_empty_chunk(&mut self, spare: Spare) -> Option<(NonNull<[u8]>, usize)> {
        #[cfg(feature = "checked")]
        self.vet_lists();
        let before = self.runs.ledger().map(Ledger::dirty_bytes);
        let chunk = self.runs.take_empty_chunk(spare == Spare::Keep)?;
        let dirty = before
            .zip(self.runs.ledger())
            .map(|(before, ledger)| before - ledger.dirty_bytes());
        Some((chunk, dirty.unwrap_or(chunk.len())))
    }
}
