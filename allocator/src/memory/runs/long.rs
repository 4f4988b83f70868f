//! Work on runs that could take long, in steps between which a heap may be unlocked.
//!
//! A long block has maps to clear, and in a heap that takes advice, pages to get. The maps are made
//! ready ahead of it, a [`PIECE`] at a time. For the pages, the block itself is cut in pieces: it
//! begins short and grows, and other requests are fitted past where it is to end.

use super::fit::Stop;
use super::{FreeRun, Look, Runs, Search};
use crate::base::*;
use crate::guard::{Guard, Hooks, STEPWISE};
use crate::memory::block::{Unwiped, with_size};
use crate::memory::chunk::Chunk;
use crate::memory::pages::Advice;

/// A request for a block that is long, or is to grow.
#[derive(Clone, Copy)]
pub(crate) struct Order {
    pub(crate) layout: Layout,
    /// Bytes to leave free above it, for it to grow into, and as many below, for its neighbour.
    pub(crate) room: usize,
    pub(crate) is_zeroed: bool,
    /// Whether a first piece will do.
    pub(crate) in_pieces: bool,
}

impl Order {
    pub(crate) fn new(layout: Layout) -> Self {
        Self {
            layout,
            room: 0,
            is_zeroed: false,
            in_pieces: true,
        }
    }

    pub(crate) fn zeroed(layout: Layout) -> Self {
        let is_zeroed = true;
        Self {
            is_zeroed,
            ..Self::new(layout)
        }
    }

    /// The room on one side, which keeps the block aligned.
    fn gap(self) -> usize {
        self.room & !(self.layout.align().max(GRANULE) - 1)
    }

    /// The block with its room on both sides.
    pub(crate) fn whole(self) -> Option<Layout> {
        let size = self.room.checked_mul(2)?.checked_add(self.layout.size())?;
        with_size(self.layout, size)
    }
}

impl<A: Advice> Runs<A> {
    /// Cuts the block of `order`, or its first piece.
    ///
    /// # Errors
    /// [`AllocError::Busy`] if it `may_pause`, and has taken a step instead.
    pub(crate) fn cut_order(&mut self, order: Order, may_pause: bool) -> Tried<Unwiped> {
        let whole = order.whole().ok_or(AllocError::NoRoom)?;
        let mut fit = self.find(whole, Look::Deep).ok_or(AllocError::NoRoom)?;
        fit.gap += order.gap();
        let start = fit.run.addr() + fit.gap;
        let end = start + Guard::extent(order.layout.size());
        // SAFETY: the run is in the bins, so it lies in a chunk.
        let chunk = unsafe { self.chunks.of(start) };
        if may_pause && chunk.prepare_a_piece(end, self.page_group()) {
            return Err(AllocError::Busy);
        }
        let is_split = STEPWISE && A::IS_TAKEN && order.in_pieces && end - start > PIECE;
        let piece = is_split.then(|| with_size(order.layout, PIECE)).flatten();
        let layout = piece.unwrap_or(order.layout);
        // SAFETY: the fit was just found for the block and its room, of which the gap is a part.
        let block = unsafe { self.issue_unwiped(fit, layout, order.is_zeroed) };
        let block = block.ok_or_else(|| self.refusal())?;
        if piece.is_some() {
            // Other blocks will be cut past the end, and must find the maps ready there.
            chunk.prepare(end, self.page_group());
            self.keep(0, start + PIECE..end);
        }
        Ok(block)
    }

    /// Gets a piece of the pages that `block` needs to grow to `len` into the runs on both sides, if
    /// they have that much, and returns whether it got any.
    ///
    /// # Safety
    /// `block` must be a run in use of `chunk`, in a heap with no guards.
    pub(in crate::memory) unsafe fn claim_around(
        &mut self,
        chunk: Chunk,
        block: Range<usize>,
        len: usize,
    ) -> bool {
        // SAFETY: the caller's promise.
        if !unsafe { self.mend_around(chunk, block.clone()) } {
            return false;
        }
        // SAFETY: the caller's promise. By *Edges*, a set bit at the block's start ends a free run.
        let (below, above) = unsafe {
            let below = chunk
                .is_edge(block.start)
                .then(|| FreeRun::ending_at(chunk.at(block.start)));
            (below, FreeRun::above(chunk, block.end))
        };
        let top = block.end + above.map_or(0, FreeRun::len);
        // It stays where it is if it can.
        let start = below
            .filter(|_| top - block.start < len)
            .map_or(block.start, FreeRun::addr);
        let sides = [
            (start..block.start, block.start),
            (block.end..top, start.saturating_add(len)),
        ];
        let (Some(mut pager), true) = (self.pager(), top - start >= len) else {
            return false;
        };
        let mut sides = sides
            .into_iter()
            .filter(|(run, end)| run.start < run.end.min(*end));
        // SAFETY: each side that is not empty is one of those free runs.
        sides.any(|(run, end)| unsafe { pager.claim_a_piece(chunk, run.clone(), run.start..end) })
    }

    /// Keeps `bytes` for the block that ends where they begin, and ended at `before`, unless some
    /// are kept for another. Nothing relies on this: a block that finds them gone gives up.
    pub(crate) fn keep(&mut self, before: usize, bytes: Range<usize>) {
        if let Some(pager) = self.pager()
            && [0, before].contains(&pager.ledger.kept.start)
        {
            let is_valid = !bytes.is_empty() && (bytes.start | bytes.end).is_multiple_of(GRANULE);
            pager.ledger.kept = if is_valid { bytes } else { 0..0 };
        }
    }

    /// Takes a step of the search of every run for one that fits `layout`, and once that has ended,
    /// says whether there is one. It is then the first that a search of its bin will see.
    pub(crate) fn search_step(&mut self, layout: Layout, search: &mut Search) -> Option<bool> {
        let stop = self.search_on((Guard::extent(layout.size()), layout.align()), search);
        let stop = stop.map_err(|_| self.mend_lists(search.bin)).ok()?;
        // SAFETY: the run that the step has stopped at is in the bins, and goes back to the same one.
        unsafe {
            match stop {
                Stop::Found(run) => {
                    let bytes = run.addr()..run.addr() + run.len();
                    self.bins.remove(run);
                    self.file(self.chunks.of(bytes.start), bytes);
                    Some(true)
                }
                Stop::Paused(run) => {
                    self.bins.set_bookmark(Some(run));
                    None
                }
                Stop::Exhausted => Some(false),
            }
        }
    }
}
