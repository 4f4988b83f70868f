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
//! - **Edges**: an edge bit is set exactly where a free run begins or ends.
//! - **Resident ends**: a free run's head and foot are on pages that are not volatile.

mod bins;
mod check;
mod fit;
mod free_run;
mod grow;
mod long;
mod own;
mod region;
mod survey;
mod vet;
mod zero;

use core::mem::MaybeUninit;

use self::bins::Bins;
use self::fit::Fit;
pub(crate) use self::fit::{Look, Search};
pub(super) use self::free_run::FreeRun;
pub(crate) use self::grow::region_len_for;
pub(crate) use self::long::Order;
pub(crate) use self::own::is_huge;
pub(crate) use self::region::{Region, Spare};
pub(crate) use self::survey::ChunkFacts;
use super::block::{Block, with_size};
use super::cache::Stack;
use super::chunk::{Chunk, Chunks, Marks};
use super::pages::{Advice, Ledger, Pager};
use crate::base::*;
use crate::guard::{CHECKED, Finding, Ground, Guard, Hooks, SEALED};

/// The chunks of one heap, and the free runs in them.
pub(crate) struct Runs<A: Advice> {
    /// The slabs' directory, if they have one. It lies in these runs, so it must not part from them.
    pub(super) directory: Option<NonNull<()>>,
    pub(super) chunks: Chunks,
    bins: Bins,
    advice: A,
    ledger: A::Ledger,
    pub(super) guard: Guard,
}

impl<A: Advice> Runs<A> {
    pub(super) const fn new(advice: A) -> Self {
        Self {
            directory: None,
            chunks: Chunks::EMPTY,
            bins: Bins::EMPTY,
            advice,
            ledger: A::NEW_LEDGER,
            guard: Guard::NEW,
        }
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.chunks.total()
    }

    #[inline]
    pub(crate) fn owns(&self, addr: usize) -> bool {
        self.chunks.find(addr).is_some()
    }

    /// Whether any chunk has an address from `first` to `last`.
    #[inline]
    pub(crate) fn overlaps(&self, first: usize, last: usize) -> bool {
        self.chunks.overlaps(first, last)
    }

    /// The start and the length of the `init` region. The length is zero if there is none.
    pub(crate) fn init_region(&self) -> (*mut u8, usize) {
        self.chunks.init_region()
    }

    /// Marks the block at `addr`, which is going to its user.
    #[inline(always)]
    pub(crate) fn mark(&mut self, addr: usize) {
        SEALED.then(|| self.chunks.set_mark(addr, true));
    }

    /// Unmarks the block that a user says is at `addr`, or says why there is none.
    #[inline(always)]
    pub(crate) fn unmark(&mut self, addr: usize) -> Result<(), Finding> {
        match !SEALED || self.chunks.set_mark(addr, false) {
            true => Ok(()),
            false => self
                .diagnose(addr)
                .or(Guard::stray(addr))
                .map_or(Ok(()), Err),
        }
    }

    /// Why no live block starts at `addr`, if that is in one of these chunks.
    #[cold]
    pub(crate) fn diagnose(&self, addr: usize) -> Option<Finding> {
        Guard::finding(self.chunks.find(addr)?.diagnose(addr), addr)
    }

    pub(crate) fn guard_bytes(&self) -> usize {
        self.guard.guard_bytes()
    }

    /// The marks of the chunk at `addr`.
    pub(crate) fn marks(&self, addr: usize) -> Option<Marks> {
        self.chunks.find(addr).map(Chunk::marks)
    }

    /// The misuse that is yet to be reported.
    #[inline]
    pub(crate) fn take_finding(&mut self) -> Option<Finding> {
        self.guard.take_note()
    }

    #[inline(always)]
    pub(crate) fn patrol(&mut self, size: usize) {
        self.guard.patrol(size);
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
    pub(super) fn page_group(&self) -> usize {
        self.ledger().map_or(1, Ledger::group)
    }

    /// Why the last [`cut`](Self::cut) failed. A block and an error would not both come back in
    /// registers, and through memory they would wait for every store before them.
    #[inline]
    pub(crate) fn refusal(&self) -> AllocError {
        match self.ledger().is_some_and(|ledger| ledger.was_refused) {
            true => AllocError::PagesRefused,
            false => AllocError::NoRoom,
        }
    }

    /// Cuts a block from a free run that fits it well.
    #[inline(never)]
    pub(crate) fn cut(&mut self, layout: Layout, look: Look) -> Option<Block> {
        let fit = self.find(layout, look)?;
        // SAFETY: the fit was just found for this layout.
        unsafe { self.issue(fit, layout) }
    }

    /// The common cases of [`cut`](Self::cut), with no call in them. A new remainder's
    /// head is usually cold, and each saved register would queue behind it.
    #[inline(always)]
    pub(crate) fn cut_quickly(&mut self, layout: Layout) -> Option<Block> {
        let len = Guard::extent(layout.size());
        let fit = (layout.align() <= GRANULE).then(|| self.find_quickly(len))??;
        // SAFETY: the run is in the bins, so it lies in a chunk.
        let chunk = unsafe { self.chunks.of(fit.run.addr()) };
        if !chunk.is_prepared(fit.run.addr() + fit.gap + len, self.page_group()) {
            return None;
        }
        // SAFETY: as above, the block's end is ready, and the run that is cut is its extent.
        unsafe {
            let run = self.split(chunk, fit, len)?;
            Some(self.block_in(run, layout))
        }
    }

    /// Cuts up to `count` blocks of the class of `stack` from the run that fits one best, and puts
    /// them on it. They are aligned to `align`, if the class's length is.
    #[inline]
    pub(crate) fn cut_batch(&mut self, stack: &mut Stack<'_>, count: usize, align: usize) {
        let len = stack.class().len();
        let cut = |slots: &mut [MaybeUninit<NonNull<u8>>]| {
            (Guard::CACHES && !slots.is_empty()).then_some(())?;
            let fit = self.find(Layout::from_size_align(len, align).ok()?, Look::Heads)?;
            let count = match fit.run_len - fit.gap {
                room if room >= slots.len() * len => slots.len(),
                room => room / len,
            };
            // SAFETY: the fit was just found, and has room for so many.
            let first = unsafe { self.take(fit, count * len) }?;
            for (slot, index) in slots[..count].iter_mut().rev().zip(0..) {
                // SAFETY: the block lies in what was taken.
                slot.write(unsafe { first.add(index * len) });
            }
            Some(count)
        };
        // SAFETY: blocks have no headers, so each part of what was taken is a block of the class.
        unsafe { stack.fill(count, |slots| { cut }(slots).unwrap_or(0)) }
    }

    /// Cuts a block that is as long as its medium class, so that a cache can take it when freed.
    ///
    /// A block's layout can't say whether it is padded, since that depends on the heap's state when
    /// it was made. So its first page is marked.
    #[inline]
    pub(crate) fn cut_padded(&mut self, layout: Layout) -> Option<Block> {
        let size = Some(layout.size()).filter(|&size| Guard::CACHES && is_paddable(size))?;
        let block = self.cut(with_size(layout, medium_len(size))?, Look::Heads)?;
        // SAFETY: the block lies in a chunk, and is as long as its class. The mark keeps *Measured*.
        unsafe { (self.chunks.of(block.addr())).mark_padded(block.addr(), true) };
        Some(Block { size, ..block })
    }

    /// Allocates from pages that need no advice, at the front or the back of a run.
    #[cold]
    pub(crate) fn cut_resident(&mut self, layout: Layout) -> Option<Block> {
        let len = Guard::extent(layout.size());
        let resident = |runs: &Self, fit: Fit| {
            let run = fit.run.addr()..fit.run.addr() + fit.run_len;
            // SAFETY: the run is in the bins, so it lies in a chunk.
            let chunk = unsafe { runs.chunks.of(run.start) };
            // Pages that were never used are resident, so there is no need to go on past the first.
            let unused = (chunk.ready_pages().end + runs.page_group()).saturating_mul(PAGE);
            let to_unused = unused
                .saturating_sub(run.start + fit.gap)
                .saturating_add(layout.align());
            let ahead = (fit.run_len - len - fit.gap).min(to_unused);
            let at_back = fit.gap + (ahead & !(layout.align().max(GRANULE) - 1));
            let gap = [fit.gap, at_back].into_iter().find(|gap| {
                let block = run.start + gap..run.start + gap + len;
                (runs.ledger()).is_none_or(|ledger| ledger.is_resident(chunk, run.clone(), block))
            });
            gap.map(|gap| Fit { gap, ..fit })
        };
        let look = if Guard::CACHES { Look::Deep } else { Look::All };
        let want = (len, layout.align());
        let fit = self.mending(|runs| runs.search(want, look, |fit| resident(runs, fit)))??;
        // SAFETY: the fit was just found for this layout.
        unsafe { self.issue(fit, layout) }
    }

    #[inline(always)]
    fn find(&mut self, layout: Layout, look: Look) -> Option<Fit> {
        let want = (Guard::extent(layout.size()), layout.align());
        if let Some(pager) = self.pager() {
            pager.ledger.was_refused = false;
        }
        self.mending(|runs| runs.search(want, look, Some))?
    }

    /// # Safety
    /// `fit` must have been found for `layout`, with no change to the runs since.
    #[inline(always)]
    unsafe fn issue(&mut self, fit: Fit, layout: Layout) -> Option<Block> {
        // SAFETY: the caller's promise, and the run that is taken is the block's extent.
        unsafe {
            let run = self.take(fit, Guard::extent(layout.size()))?;
            Some(self.block_in(run, layout))
        }
    }

    /// # Safety
    /// `run` must just have been cut, as the extent of a block of `layout`.
    #[inline(always)]
    unsafe fn block_in(&mut self, run: NonNull<u8>, layout: Layout) -> Block {
        debug_assert_eq!(gap_to(run.addr().get() + Guard::LEAD, layout.align()), 0);
        // SAFETY: the caller's promise, which makes the block *Unique* and *Measured*.
        unsafe {
            self.guard.issue(run, layout);
            CHECKED.then(|| self.chunks.set_mark(run.addr().get() + Guard::LEAD, true));
            Block::new(run.add(Guard::LEAD), layout.size())
        }
    }

    /// Cuts `len` bytes out of the run that `fit` names. What is left on either side stays free.
    ///
    /// # Safety
    /// The run must be in the bins, and have `len` bytes, which are whole granules, after the gap.
    #[cfg_attr(target_pointer_width = "64", inline)]
    #[cfg_attr(not(target_pointer_width = "64"), inline(never))]
    unsafe fn take(&mut self, fit: Fit, len: usize) -> Option<NonNull<u8>> {
        // SAFETY: the caller's promise. A run in the bins lies in a chunk.
        unsafe {
            let chunk = self.chunks.of(fit.run.addr());
            chunk.prepare(fit.run.addr() + fit.gap + len, self.page_group());
            self.split(chunk, fit, len)
        }
    }

    /// # Safety
    /// As for [`take`](Self::take). The run must lie in `chunk`, which must be
    /// prepared for the block's end.
    #[inline(always)]
    unsafe fn split(&mut self, chunk: Chunk, fit: Fit, len: usize) -> Option<NonNull<u8>> {
        let Fit { run, run_len, gap } = fit;
        let (start, end) = (run.addr() + gap, run.addr() + gap + len);
        debug_assert!(len > 0 && (len | gap).is_multiple_of(GRANULE) && gap + len <= run_len);
        debug_assert!(chunk.has_edge(run.addr()) && chunk.has_edge(run.addr() + run_len));
        if let Some(mut pager) = self.pager() {
            // SAFETY: the caller's promise.
            unsafe { pager.claim(chunk, run.addr()..run.addr() + run_len, start..end) }?;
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
            Some(block)
        }
    }

    /// Frees the bytes `block`, and merges them with their free neighbours.
    ///
    /// # Safety
    /// They must be whole granules of `chunk`, in use until now, with no edge bit set inside.
    #[inline]
    pub(super) unsafe fn release(&mut self, chunk: Chunk, block: Range<usize>) {
        let Range { mut start, mut end } = block;
        debug_assert!(start < end && (end - start == GRANULE || !chunk.has_edge(start + GRANULE)));
        // SAFETY: the caller's promise.
        if !unsafe { self.mend_around(chunk, start..end) } {
            return;
        }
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
            // SAFETY: the block has just become part of this free run.
            unsafe { pager.release(chunk, start..end, block) };
        }
    }

    /// Frees `len` bytes at `start`, whose chunk is not yet known.
    ///
    /// # Safety
    /// As for [`release`](Self::release), in some chunk of this heap.
    #[inline(never)]
    pub(super) unsafe fn release_at(&mut self, start: usize, len: usize) {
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
        if chunk.origin().goes_back() && len == chunk.span() {
            self.bins.last()
        } else {
            self.bins.bin_of(len)
        }
    }

    /// Lengthens `block` by `by` bytes, if the run above it has them.
    ///
    /// # Safety
    /// `block` must be a run in use of `chunk`, and `by` one or more whole granules.
    #[inline]
    pub(super) unsafe fn grow_up(&mut self, chunk: Chunk, block: Range<usize>, by: usize) -> bool {
        // SAFETY: the end of a block is ready. By *Edges* a set bit there begins a free run, and by
        // *Linked* that is in the bins.
        unsafe {
            let is_sound = self.mend_around(chunk, block.clone());
            let above = is_sound.then(|| FreeRun::above(chunk, block.end)).flatten();
            let fit = above.and_then(|run| Fit::within(run, by, GRANULE));
            fit.is_some_and(|fit| self.take(fit, by).is_some())
        }
    }

    /// Makes `block` at least `len` bytes long by taking from the free runs on both sides, with a
    /// start that is still a multiple of `align`. Returns the bytes that it now has.
    ///
    /// # Safety
    /// `block` must be a block of `chunk` that is shorter than `len`, which is whole granules.
    #[cold]
    pub(super) unsafe fn grow_down(
        &mut self,
        chunk: Chunk,
        block: Range<usize>,
        len: usize,
        align: usize,
    ) -> Option<Range<usize>> {
        // SAFETY: the ends of a block are ready, and by *Edges* a set bit there is a free run's.
        let (below, above) = unsafe {
            (self.mend_around(chunk, block.clone()) && chunk.is_edge(block.start)).then_some(())?;
            let above = FreeRun::above(chunk, block.end).map(FreeRun::len);
            (FreeRun::ending_at(chunk.at(block.start)), above)
        };
        let fit = Fit::within(below, GRANULE, align)?;
        let from_below = fit.run_len - fit.gap;
        let start = block.start - from_below;
        let from_above = len.saturating_sub(block.end - start);
        if from_above > above.unwrap_or(0) {
            return None;
        }
        // SAFETY: by *Linked* the run below is in the bins. The block still ends where it did, and
        // what is taken from below is not yet in use.
        unsafe {
            self.take(fit, from_below)?;
            if from_above > 0 && !self.grow_up(chunk, start..block.end, from_above) {
                self.release(chunk, start..block.start);
                return None;
            }
        }
        Some(start..block.end + from_above)
    }
}
