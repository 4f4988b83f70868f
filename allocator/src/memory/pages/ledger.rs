//! The totals of page state, and which pages a run or a block accounts for.

use super::policy::{PurgePolicy, Threshold};
use crate::base::*;
use crate::memory::chunk::{Chunk, Chunks, Page, count, leading};

/// The number of the platform page's first entry, for the page that holds `addr`.
#[inline]
fn page_below(addr: usize, group: usize) -> usize {
    (addr / PAGE) & !(group - 1)
}

/// The numbers of the idle pages of a free run, with `group` entries to a platform page.
#[inline]
pub(crate) fn idle_pages(run: Range<usize>, group: usize) -> Range<usize> {
    let first = page_below(run.start + HEAD_BYTES - 1, group) + group;
    first..page_below(run.end - FOOT_BYTES, group).max(first)
}

/// What both lie in.
#[inline]
pub(super) fn overlap(a: Range<usize>, b: Range<usize>) -> Range<usize> {
    let start = a.start.max(b.start);
    start..a.end.min(b.end).max(start)
}

/// The state of a heap's pages. Counts are of page-map entries.
pub(crate) struct Ledger {
    /// Entries to one platform page.
    pub(super) group: usize,
    /// Bytes of runs in all chunks.
    pub(super) span: usize,
    pub(super) idle: usize,
    pub(super) dirty: usize,
    pub(super) volatile: usize,
    /// The number of the page at which the next sweep begins.
    pub(super) hand: usize,
    pub(super) threshold: Threshold,
    /// The heap's count of allocations at the last step of decay.
    pub(super) allocations_seen: u64,
    /// Whether the last run that was chosen for a block could not get its pages.
    pub(crate) was_refused: bool,
    /// The start of a free run, which a block that is cut in pieces is to grow into.
    pub(in crate::memory) kept: Range<usize>,
    pub(super) advice_calls: u64,
    pub(super) advice_refusals: u64,
    pub(super) purged: u64,
    pub(super) refaulted: u64,
}

/// Page states, as an audit finds them in the free runs.
#[derive(Default)]
pub(crate) struct Tally {
    idle: usize,
    dirty: usize,
    volatile: usize,
}

impl Ledger {
    pub(super) const NEW: Self = Self {
        group: 1,
        span: 0,
        idle: 0,
        dirty: 0,
        volatile: 0,
        hand: 0,
        threshold: Threshold::new(PurgePolicy::DEFAULT),
        allocations_seen: 0,
        was_refused: false,
        kept: 0..0,
        advice_calls: 0,
        advice_refusals: 0,
        purged: 0,
        refaulted: 0,
    };

    #[inline]
    pub(crate) fn group(&self) -> usize {
        self.group
    }

    /// The share of its live bytes, up to `most` 128ths, that the heap may cache in long blocks.
    #[inline]
    pub(crate) fn cache_share(&self, most: usize) -> usize {
        (11 * self.threshold.policy.dirty_percent).min(most)
    }

    pub(super) fn active(&self) -> usize {
        self.span / PAGE - self.idle
    }

    /// The pages that are idle with `block` as part of the free `run`, and not idle without it:
    /// its own, and those on which the two remainders have their ends.
    #[inline]
    pub(super) fn pages_of(&self, run: Range<usize>, block: Range<usize>) -> Range<usize> {
        let first = page_below(block.start - FOOT_BYTES, self.group);
        let last = page_below(block.end + HEAD_BYTES - 1, self.group);
        overlap(idle_pages(run, self.group), first..last + self.group)
    }

    /// Whether `block` can be cut from the free `run` of `chunk` without asking the platform.
    pub(crate) fn is_resident(&self, chunk: Chunk, run: Range<usize>, block: Range<usize>) -> bool {
        let pages = overlap(self.pages_of(run, block), chunk.ready_pages());
        // SAFETY: the pages are ready, and the view ends here.
        let pages = unsafe { chunk.pages(pages) };
        leading(pages, Page::VOLATILE, Page::empty()) == pages.len()
    }

    /// Bytes made volatile so far. The count wraps.
    pub(crate) fn purged_bytes(&self) -> usize {
        (self.purged as usize).wrapping_mul(PAGE)
    }

    pub(crate) fn stats(&self) -> PageStats {
        let group = self.group;
        PageStats {
            page_size: group * PAGE,
            active_pages: self.active().div_ceil(group),
            clean_pages: (self.idle - self.dirty - self.volatile) / group,
            dirty_pages: self.dirty / group,
            volatile_pages: self.volatile / group,
            advice_calls: self.advice_calls,
            advice_refusals: self.advice_refusals,
            purged_pages: self.purged / group as u64,
            refaulted_pages: self.refaulted / group as u64,
        }
    }

    /// Audits the idle pages of one free run, and adds them to `tally`.
    pub(crate) fn check_run(
        &self,
        chunk: Chunk,
        run: Range<usize>,
        tally: &mut Tally,
    ) -> Result<(), Corruption> {
        let idle = idle_pages(run.clone(), self.group);
        tally.idle += idle.len();
        // SAFETY: the pages are ready, and the view ends here.
        let pages = unsafe { chunk.pages(overlap(idle, chunk.ready_pages())) };
        tally.dirty += count(pages, Page::DIRTY);
        tally.volatile += count(pages, Page::VOLATILE);
        let exclusive = count(pages, Page::DIRTY | Page::VOLATILE) + count(pages, Page::SLAB) == 0;
        let alike = |page: &[Page]| page.iter().all(|entry| Some(entry) == page.first());
        let is_sound = exclusive && pages.chunks(self.group).all(alike);
        ensure(is_sound, "Idle", run.start)
    }

    /// Audits the totals against `tally`, which covers every free run.
    pub(crate) fn check_totals(&self, chunks: &Chunks, tally: &Tally) -> Result<(), Corruption> {
        let (mut dirty, mut volatile, mut span) = (0, 0, 0);
        for chunk in chunks.iter() {
            // SAFETY: the pages are ready, and the view ends here.
            let pages = unsafe { chunk.pages(chunk.ready_pages()) };
            dirty += count(pages, Page::DIRTY);
            volatile += count(pages, Page::VOLATILE);
            span += chunk.span();
        }
        let in_free_runs = (tally.dirty, tally.volatile);
        ensure((dirty, volatile) == in_free_runs, "Idle", 0)?;
        let counted = (self.span, self.idle, self.dirty, self.volatile);
        ensure(counted == (span, tally.idle, dirty, volatile), "Counted", 0)
    }
}
