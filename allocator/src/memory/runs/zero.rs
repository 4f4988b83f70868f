//! Zeroed blocks, without writing to pages that are known to be zero.

use super::{Look, Runs};
use crate::base::*;
use crate::memory::block::Unwiped;
use crate::memory::chunk::{Page, leading};
use crate::memory::pages::{Advice, idle_pages};

impl<A: Advice> Runs<A> {
    /// As [`cut`](Self::cut), and says which part of the block needs no wiping.
    pub(crate) fn cut_unwiped(&mut self, layout: Layout) -> Option<Unwiped> {
        let fit = self.find(layout, Look::Heads)?;
        let run = fit.run.addr()..fit.run.addr() + fit.run_len;
        // SAFETY: the run is in the bins, so it lies in a chunk.
        let chunk = unsafe { self.chunks.of(run.start) };
        let mut trusted = idle_pages(run, self.page_group());
        if self.ledger().is_none() {
            // Nothing keeps the flags up to date, so they hold only for pages not used before.
            trusted.start = trusted.start.max(chunk.ready_pages().end);
        }
        // SAFETY: the fit was just found for this layout.
        let block = unsafe { self.issue(fit, layout) }?;
        let (start, len) = (block.addr(), block.size());
        let pages = trusted.start.max(start / PAGE)..trusted.end.min((start + len).div_ceil(PAGE));
        // SAFETY: a block's pages are ready.
        let mut rest: &[Page] = unsafe { chunk.pages(pages.clone()) };
        let mut skip = |flags| {
            let alike = leading(rest, Page::ZERO, flags);
            rest = rest.get(alike..).unwrap_or_default();
            let reached = (pages.end - rest.len()) * PAGE;
            reached.saturating_sub(start).min(len)
        };
        let mut zero: Option<Range<usize>> = None;
        let mut next = || Some(skip(Page::empty())..skip(Page::ZERO)).filter(|it| !it.is_empty());
        while let Some(stretch) = next() {
            let zero = zero.get_or_insert(stretch.start..stretch.start);
            let between = stretch.start - zero.end;
            // SAFETY: the bytes between two stretches of zero pages lie in the new block.
            unsafe { block.start.add(zero.end).write_bytes(0, between) };
            zero.end = stretch.end;
        }
        let zero = zero.unwrap_or(0..0);
        Some(Unwiped { block, zero })
    }
}
