//! Chunks that are one huge block's own.
//!
//! Such a chunk is laid out as any other, but has no free run, so nothing reads or clears its maps,
//! and the table is never in it. It costs the same at any size, and its source may move it.

use super::bins::{MAX_BINS, table_words};
use super::{Region, Runs};
use crate::base::*;
use crate::guard::{HARDENED, STEPWISE};
use crate::memory::block::{Block, Unwiped};
use crate::memory::chunk::{Chunk, Origin, Plan};
use crate::memory::pages::Advice;

/// Whether a block of `layout` can have a chunk of its own. One that moves keeps its alignment only
/// up to a page.
pub(crate) fn is_huge(layout: Layout) -> bool {
    STEPWISE && charge(layout.size()) >= HUGE && layout.align() <= PAGE
}

impl<A: Advice> Runs<A> {
    /// Makes `region` the chunk of a new block of `layout`, which lies at the first address that is
    /// aligned for it. No byte of the block is written.
    pub(crate) fn adopt(&mut self, region: Region, layout: Layout) -> Option<Unwiped> {
        (is_huge(layout) && region.origin == Origin::Sourced).then_some(())?;
        self.admits(&region).ok()?;
        let words = table_words(MAX_BINS);
        let plan = Plan::new(region.start, region.len, Origin::Own, words, false)?;
        let start = region.start.addr().max(1);
        let start = start + gap_to(start, layout.align().max(GRANULE));
        (plan.limit().checked_sub(start)? >= charge(layout.size())).then_some(())?;
        // SAFETY: a `Region` owns its bytes. With the edges of the one free run flipped back, none
        // of them is free, and the block lies among them.
        let (chunk, block) = unsafe {
            let chunk = Chunk::create(plan);
            chunk.flip(chunk.base());
            chunk.flip(chunk.limit());
            HARDENED.then(|| chunk.prepare(start, 1));
            self.chunks.insert(chunk);
            (chunk, Block::new(chunk.at(start), layout.size()))
        };
        if let Some(mut pager) = self.pager() {
            pager.add_chunk(chunk)
        }
        let mut block = Unwiped::whole(block);
        // SAFETY: the region's bytes are zero if it says so.
        region
            .zeroed
            .then(|| unsafe { block.spare(0..layout.size()) });
        Some(block)
    }

    /// Takes the chunk that is the own of `block` out of the heap, if there is one, and returns its
    /// bytes. The block is then no heap's.
    pub(crate) fn disown(&mut self, block: &Block) -> Option<NonNull<[u8]>> {
        let chunk = self.chunks.find(block.addr());
        let chunk = chunk.filter(|chunk| chunk.origin() == Origin::Own)?;
        let bytes = NonNull::slice_from_raw_parts(NonNull::new(chunk.start())?, chunk.len());
        // SAFETY: the chunk is in the set, and has neither a free run nor the table.
        unsafe { self.chunks.remove(chunk) };
        self.pager().map(|mut pager| pager.remove_chunk(chunk));
        Some(bytes)
    }

    /// Makes an own `chunk` an ordinary one, in which the bytes `kept` of its block are in use.
    ///
    /// # Safety
    /// The chunk must be one of these, and `kept` whole granules from the start of its block. The
    /// rest of that must be unused from now on.
    #[cold]
    pub(in crate::memory) unsafe fn spend(&mut self, chunk: Chunk, kept: Range<usize>) {
        self.mend_lists(self.bins.last());
        let tail = if kept.is_empty() {
            chunk.base()
        } else {
            kept.end
        }..chunk.limit();
        // SAFETY: the caller's promise. What is not ready becomes the end of the top run below.
        unsafe { chunk.spend() };
        chunk.prepare(tail.start, self.page_group());
        // SAFETY: the chunk has room for any table. The bytes on both sides of what is kept are
        // unused, have no edges, and are resident; those past the ready pages end the top run.
        unsafe {
            (self.bins.count() < MAX_BINS).then(|| self.move_table(chunk));
            if !tail.is_empty() {
                chunk.flip(tail.start);
                chunk.flip(tail.end);
                self.file(chunk, tail.clone());
                if let Some(mut pager) = self.pager() {
                    pager.add_clean_run(tail)
                }
            }
            if !kept.is_empty() && chunk.base() < kept.start {
                self.release(chunk, chunk.base()..kept.start);
            }
        }
    }
}
