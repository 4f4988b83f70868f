//! Zeroed blocks, without writing to pages that are known to be zero.

use super::fit::Fit;
use super::free_run::FreeRun;
use super::{Look, Runs};
use crate::base::*;
use crate::memory::block::{Block, Unwiped};
use crate::memory::chunk::{Chunk, Page, leading};
use crate::memory::pages::{Advice, idle_pages};

impl<A: Advice> Runs<A> {
    /// As [`cut`](Self::cut), and says which parts of the block need no wiping.
    pub(crate) fn cut_unwiped(&mut self, layout: Layout) -> Option<Unwiped> {
        let fit = self.find(layout, Look::Heads)?;
        // SAFETY: the fit was just found for this layout.
        unsafe { self.issue_unwiped(fit, layout, true) }
    }

    /// As [`issue`](Self::issue). It looks for zeros only if the block `is_zeroed`.
    ///
    /// # Safety
    /// `fit` must have been found for `layout`, with no change to the runs since.
    pub(super) unsafe fn issue_unwiped(
        &mut self,
        fit: Fit,
        layout: Layout,
        is_zeroed: bool,
    ) -> Option<Unwiped> {
        // SAFETY: the run is in the bins, so it lies in a chunk.
        let chunk = unsafe { self.chunks.of(fit.run.addr()) };
        let trusted = self.trusted(chunk, fit.run);
        // SAFETY: the caller's promise.
        let mut block = Unwiped::whole(unsafe { self.issue(fit, layout) }?);
        // SAFETY: the block was just cut from that run.
        is_zeroed.then(|| unsafe { Self::spare_zeros(chunk, trusted, &mut block) });
        Some(block)
    }

    /// Lengthens `block` to `size` with the run above it, and says which of the new parts need no
    /// wiping. If it can't, the block comes back.
    ///
    /// # Safety
    /// The block must be a plain run of `chunk`, shorter than `size`, in a heap with no guards.
    pub(in crate::memory) unsafe fn grow_unwiped(
        &mut self,
        chunk: Chunk,
        block: Block,
        size: usize,
    ) -> Result<Unwiped, Block> {
        let (run, len) = (block.addr()..block.addr() + block.len(), block.len());
        // SAFETY: the caller's promise.
        let above = unsafe { FreeRun::above(chunk, run.end) };
        let trusted = above.map_or(0..0, |above| self.trusted(chunk, above));
        // SAFETY: the caller's promise.
        if !unsafe { self.grow_up(chunk, run, charge(size) - len) } {
            return Err(block);
        }
        let mut block = Unwiped::whole(Block { size, ..block });
        // SAFETY: the old bytes are to stay as they are, and the new were just cut from that run.
        unsafe {
            block.spare(0..len);
            Self::spare_zeros(chunk, trusted, &mut block);
        }
        Ok(block)
    }

    /// The pages of `run` that may be known to be zero. With no ledger, all of those are.
    fn trusted(&self, chunk: Chunk, run: FreeRun) -> Range<usize> {
        let idle = idle_pages(run.addr()..run.addr() + run.len(), self.page_group());
        match A::IS_TAKEN {
            true => idle,
            false if chunk.is_zeroed() => idle.start.max(chunk.ready_pages().end)..idle.end,
            false => 0..0,
        }
    }

    /// # Safety
    /// The part of `block` that is not yet spared must just have been cut from a run of `chunk`,
    /// whose [`trusted`](Self::trusted) pages are given.
    unsafe fn spare_zeros(chunk: Chunk, trusted: Range<usize>, block: &mut Unwiped) {
        let (start, size) = (block.block.addr(), block.block.size());
        let offset = |page: usize| (page * PAGE).saturating_sub(start).min(size);
        let mut pages =
            trusted.start.max(start / PAGE)..trusted.end.min((start + size).div_ceil(PAGE));
        while !pages.is_empty() {
            let mut zeros = pages.clone();
            if A::IS_TAKEN {
                // SAFETY: a block's pages are ready, and each view ends at once.
                let alike =
                    |pages, flags| leading(unsafe { chunk.pages(pages) }, Page::ZERO, flags);
                zeros.start += alike(pages.clone(), Page::empty());
                zeros.end = zeros.start + alike(zeros.clone(), Page::ZERO);
            }
            // SAFETY: the pages hold zeros, and come in order with whole granules between them.
            unsafe { block.spare(offset(zeros.start)..offset(zeros.end)) };
            pages.start = zeros.end;
        }
    }
}
