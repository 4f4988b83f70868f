//! Runs: stretches of a chunk, split to make blocks and merged when those are freed.
//!
//! ```text
//! runs       | block | free run        | block    | block | free run |
//! edge bits  0       1                 1          0       1          1
//! ```
//!
//! A block has no header: whoever frees it says how long it is, and the edge bits at its two ends
//! say whether its neighbours are free.
//!
//! # Invariants
//! - **Merged**: no two free runs touch.
//! - **Edges**: an edge bit is set exactly where a free run begins or ends, and one granule into
//!   a padded block, where no neighbour looks.
//! - **Resident ends**: a free run's head and foot are on pages that are not volatile.

mod bins;
mod census;
mod check;
mod fit;
mod free_run;
mod grow;
mod states;
#[cfg(feature = "checked")]
pub(crate) mod vet;
mod zero;

use core::ops::Range;
use core::ptr::NonNull;

use self::bins::Bins;
use self::fit::{Fit, Look};
use self::free_run::FreeRun;
pub(crate) use self::grow::region_len_for;
pub(crate) use self::zero::Unwiped;
use crate::advice::{Advice, Ledger, Pager};
use crate::chunk::{Chunk, Chunks, Origin};
use crate::error::AllocError;
use crate::units::GRANULE;

/// The chunks of one heap, and the free runs in them.
pub(crate) struct Runs<A: Advice> {
    chunks: Chunks,
    bins: Bins,
    advice: A,
    ledger: A::Ledger,
}

impl<A: Advice> Runs<A> {
    pub(crate) const fn new(advice: A) -> Self {
        Self {
            chunks: Chunks::EMPTY,
            bins: Bins::EMPTY,
            advice,
            ledger: A::NEW_LEDGER,
        }
    }

    #[inline]
    pub(crate) fn chunks(&self) -> &Chunks {
        &self.chunks
    }

    pub(crate) fn advice(&self) -> &A {
        &self.advice
    }

    /// The keeper of page state, if the heap takes advice.
    #[inline]
    pub(crate) fn pager(&mut self) -> Option<Pager<'_>> {
        self.advice.pager(&mut self.ledger, &self.chunks)
    }

    #[inline]
    pub(crate) fn ledger(&self) -> Option<&Ledger> {
        A::ledger(&self.ledger)
    }

    /// Entries of the page map to one page of the platform's.
    #[inline]
    fn page_group(&self) -> usize {
        self.ledger().map_or(1, Ledger::group)
    }

    /// The length of a free run that a request will find, within one bin of the longest.
    pub(crate) fn longest(&self) -> usize {
        self.bins.longest()
    }

    /// Cuts a block of `len` bytes, whole granules, from a free run that fits it well.
    #[inline(never)]
    pub(crate) fn allocate(&mut self, len: usize, align: usize) -> Result<NonNull<u8>, AllocError> {
        let fit = self.bins.find(len, align).ok_or(AllocError::NoRoom)?;
        self.take(fit, len)
    }

    /// The common cases of [`allocate`](Self::allocate), at the least alignment, with no call in
    /// them. A new remainder's head is usually cold, and each saved register would queue behind it.
    #[inline(always)]
    pub(crate) fn allocate_quickly(&mut self, len: usize) -> Option<NonNull<u8>> {
        let fit = self.bins.find_quickly(len)?;
        // SAFETY: a `Fit` names a run in the bins, so it lies in a chunk.
        let chunk = unsafe { self.chunks.of(fit.run.addr()) };
        if !chunk.is_prepared(fit.run.addr() + len, self.page_group()) {
            return None;
        }
        // SAFETY: as above, and the block's end is ready.
        unsafe { self.cut(chunk, fit, len) }.ok()
    }

    /// Looks harder for a run, when [`allocate`](Self::allocate) finds none.
    #[cold]
    pub(crate) fn allocate_anywhere(
        &mut self,
        len: usize,
        align: usize,
    ) -> Result<NonNull<u8>, AllocError> {
        let fit = self
            .bins
            .find_anywhere(len, align)
            .ok_or(AllocError::NoRoom)?;
        self.take(fit, len)
    }

    /// Allocates from pages that need no advice, at the front or the back of a run.
    #[cold]
    pub(crate) fn allocate_resident(&mut self, len: usize, align: usize) -> Option<NonNull<u8>> {
        let Some(ledger) = self.ledger() else {
            return self
                .allocate(len, align)
                .or_else(|_| self.allocate_anywhere(len, align))
                .ok();
        };
        let is_resident = |fit: &Fit| {
            let run = fit.run.addr()..fit.run.addr() + fit.run_len;
            let block = run.start + fit.gap..run.start + fit.gap + len;
            // SAFETY: the run is in the bins, so it lies in a chunk.
            ledger.is_resident(unsafe { self.chunks.of(run.start) }, run, block)
        };
        let at_back = |fit: &Fit| Fit {
            gap: fit.gap + ((fit.run_len - len - fit.gap) & !(align - 1)),
            ..*fit
        };
        let fit = self.bins.search(len, align, Look::Deep, |fit| {
            is_resident(fit) || is_resident(&at_back(fit))
        })?;
        self.take(
            if is_resident(&fit) {
                fit
            } else {
                at_back(&fit)
            },
            len,
        )
        .ok()
    }

    /// Cuts `len` bytes out of the run that `fit` names. What is left on either side stays free.
    #[cfg_attr(target_pointer_width = "64", inline)]
    #[cfg_attr(not(target_pointer_width = "64"), inline(never))]
    fn take(&mut self, fit: Fit, len: usize) -> Result<NonNull<u8>, AllocError> {
        // SAFETY: a `Fit` names a run in the bins, so it lies in a chunk.
        unsafe {
            let chunk = self.chunks.of(fit.run.addr());
            chunk.prepare(fit.run.addr() + fit.gap + len, self.page_group());
            self.cut(chunk, fit, len)
        }
    }

    /// # Safety
    /// The run must lie in `chunk`, which must be prepared for the block's end.
    #[inline(always)]
    unsafe fn cut(
        &mut self,
        chunk: Chunk,
        fit: Fit,
        len: usize,
    ) -> Result<NonNull<u8>, AllocError> {
        let Fit { run, run_len, gap } = fit;
        let (start, end) = (run.addr() + gap, run.addr() + gap + len);
        if let Some(mut pager) = self.pager() {
            pager.claim(chunk, run.addr()..run.addr() + run_len, start..end)?;
        }
        // SAFETY: the block lies in the run, its ends are ready, and `claim` made the ends of both
        // remainders resident. Flipping the block's ends restores *Edges*, with or without them.
        unsafe {
            self.bins.remove(run);
            let block = run.start().add(gap);
            if gap > 0 {
                self.bins.insert(run.start(), gap);
            }
            if gap + len < run_len {
                self.bins.insert(block.add(len), run_len - gap - len);
            }
            chunk.flip(start);
            chunk.flip(end);
            Ok(block)
        }
    }

    /// Frees the bytes `block`, and merges them with their free neighbours.
    ///
    /// # Safety
    /// They must be whole granules of `chunk`, in use until now, with no edge bit set inside.
    #[inline]
    pub(crate) unsafe fn release(&mut self, chunk: Chunk, block: Range<usize>) {
        let Range { mut start, mut end } = block;
        // SAFETY: the ends of a block are ready. By *Edges*, a set bit at either end means that a
        // free run ends or begins there, and by *Linked* it is in the bins.
        unsafe {
            if chunk.flip(start) {
                let below = FreeRun::ending_at(chunk.at(start));
                self.bins.remove(below);
                start = below.addr();
            }
            if chunk.flip(end) {
                let above = FreeRun::at(chunk.at(end));
                self.bins.remove(above);
                end += above.len();
            }
            self.file(chunk, start..end);
        }
        if let Some(mut pager) = self.pager() {
            pager.release(chunk, start..end, block);
        }
    }

    /// Frees a block whose chunk is not yet known.
    ///
    /// # Safety
    /// As for [`release`](Self::release), in some chunk of this heap.
    #[inline(never)]
    pub(crate) unsafe fn release_block(&mut self, block: NonNull<u8>, len: usize) {
        let start = block.addr().get();
        // SAFETY: the caller's promise.
        unsafe { self.release(self.chunks.of(start), start..start + len) }
    }

    /// Puts a free run in its bin. An empty chunk from a source goes in the last bin, where it is
    /// used last and is found at once when it is to go back.
    ///
    /// # Safety
    /// `run` must be free bytes of `chunk` that are in no bin, with resident ends.
    #[inline]
    unsafe fn file(&mut self, chunk: Chunk, run: Range<usize>) {
        let len = run.end - run.start;
        let bin = self.bin_for(chunk, len);
        // SAFETY: the caller's promise. A sourced chunk is longer than a granule.
        unsafe { self.bins.insert_in(bin, chunk.at(run.start), len) }
    }

    #[inline]
    fn bin_for(&self, chunk: Chunk, len: usize) -> usize {
        if chunk.origin() == Origin::Sourced && len == chunk.span() {
            self.bins.last()
        } else {
            self.bins.bin_of(len)
        }
    }

    /// Lengthens the block that ends at `end` by `by` bytes, if the run above it has them.
    ///
    /// # Safety
    /// A block of `chunk` must end at `end`, and `by` must be whole granules.
    #[inline]
    pub(crate) unsafe fn grow_up(&mut self, chunk: Chunk, end: usize, by: usize) -> bool {
        // SAFETY: the end of a block is ready, and by *Edges* a set bit there begins a free run.
        let above = unsafe { chunk.is_edge(end).then(|| FreeRun::at(chunk.at(end))) };
        let fit = above.and_then(|run| Fit::within(run, by, GRANULE));
        fit.is_some_and(|fit| self.take(fit, by).is_ok())
    }

    /// Makes `block` at least `len` bytes long by taking from the free runs on both sides, with a
    /// start that is still a multiple of `align`. Returns the bytes that it now has.
    ///
    /// # Safety
    /// `block` must be a block of `chunk` that is shorter than `len`, which is whole granules.
    #[cold]
    pub(crate) unsafe fn grow_down(
        &mut self,
        chunk: Chunk,
        block: Range<usize>,
        len: usize,
        align: usize,
    ) -> Option<Range<usize>> {
        // SAFETY: the ends of a block are ready, and by *Edges* a set bit there is a free run's.
        let (below, above) = unsafe {
            let below = chunk
                .is_edge(block.start)
                .then(|| FreeRun::ending_at(chunk.at(block.start)));
            let above = chunk
                .is_edge(block.end)
                .then(|| FreeRun::at(chunk.at(block.end)));
            (below?, above.map_or(0, FreeRun::len))
        };
        let gap = crate::units::gap_to(below.addr(), align);
        let from_below = below.len().checked_sub(gap).filter(|&bytes| bytes > 0)?;
        let start = block.start - from_below;
        let from_above = len.saturating_sub(block.end - start);
        if from_above > above {
            return None;
        }
        let fit = Fit {
            run: below,
            run_len: below.len(),
            gap,
        };
        self.take(fit, from_below).ok()?;
        // SAFETY: the block still ends where it did. What was just taken is not yet in use.
        unsafe {
            if from_above > 0 && !self.grow_up(chunk, block.end, from_above) {
                self.release(chunk, start..block.start);
                return None;
            }
        }
        Some(start..block.end + from_above)
    }
}
