//! Moving pages from state to state, and telling the platform.

use super::ledger::{Ledger, idle_pages, overlap};
use super::policy::{PurgePolicy, Threshold};
use crate::base::*;
use crate::memory::chunk::{Chunk, Chunks, Origin, Page, count, leading};
use crate::platform::{Contents, PageAdvice};

/// Why the page maps are being swept.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sweep {
    /// To bring the dirty pages down to this many.
    Excess(usize),
    /// To purge what has stayed dirty since the last such sweep.
    Aged,
    /// To purge every dirty page.
    All,
}

/// The most that one sweep may do.
struct Budget {
    /// Entries to pass.
    entries: usize,
    calls: usize,
    /// Entries to purge or to age.
    pages: usize,
}

impl Budget {
    const STEP: Self = Self {
        entries: 1 << 14,
        calls: 8,
        pages: PIECE / PAGE,
    };

    const NO_LIMIT: Self = Self {
        entries: usize::MAX,
        calls: usize::MAX,
        pages: usize::MAX,
    };
}

/// A heap's platform, ledger and chunks, borrowed together.
pub(crate) struct Pager<'a> {
    pub(super) platform: &'a dyn PageAdvice,
    pub(in crate::memory) ledger: &'a mut Ledger,
    pub(super) chunks: &'a Chunks,
}

/// The bytes of the pages numbered `pages`.
///
/// # Safety
/// They must be idle pages of `chunk`.
unsafe fn bytes_of(chunk: Chunk, pages: &Range<usize>) -> NonNull<[u8]> {
    // SAFETY: an idle page lies in the runs.
    NonNull::slice_from_raw_parts(unsafe { chunk.at(pages.start * PAGE) }, pages.len() * PAGE)
}

/// The free run of a chunk that is new or empty.
fn only_run(chunk: Chunk) -> Range<usize> {
    match chunk.origin() {
        Origin::Own => chunk.limit()..chunk.limit(),
        _ => chunk.base()..chunk.limit(),
    }
}

impl Pager<'_> {
    /// Forgets all pages, but not the policy.
    pub(in crate::memory) fn reset(&mut self) {
        let policy = mem::replace(self.ledger, Ledger::NEW).threshold.policy;
        self.set_policy(policy);
    }

    pub(crate) fn set_policy(&mut self, policy: PurgePolicy) {
        self.ledger.threshold = Threshold::new(policy);
    }

    /// Counts a new chunk, which is one free run of clean pages unless it is a block's own.
    pub(crate) fn add_chunk(&mut self, chunk: Chunk) {
        let group = (self.platform.page_size() / PAGE).max(1);
        self.ledger.group = group;
        chunk.prepare(chunk.base(), group);
        self.ledger.span += chunk.span();
        self.add_clean_run(only_run(chunk));
    }

    /// Counts a free run that has had no state until now.
    pub(in crate::memory) fn add_clean_run(&mut self, run: Range<usize>) {
        self.ledger.idle += idle_pages(run, self.ledger.group).len();
    }

    /// Stops counting a chunk that is one free run or a block's own, and returns its dirty bytes.
    pub(crate) fn remove_chunk(&mut self, chunk: Chunk) -> usize {
        // SAFETY: the pages are ready, and the view ends here.
        let pages = unsafe { chunk.pages(chunk.ready_pages()) };
        let (ledger, dirty) = (&mut *self.ledger, count(pages, Page::DIRTY));
        ledger.dirty -= dirty;
        ledger.volatile -= count(pages, Page::VOLATILE);
        ledger.span -= chunk.span();
        ledger.idle -= idle_pages(only_run(chunk), ledger.group).len();
        dirty * PAGE
    }

    /// Counts what `chunk` has gained. Its top run was `tail`, perhaps empty, and now reaches the
    /// new limit. The pages that held the old maps are dirty.
    ///
    /// # Safety
    /// The run must be as stated: the pages that this dirties may be given to the platform.
    pub(crate) unsafe fn lengthen(&mut self, chunk: Chunk, tail: Range<usize>) {
        let gained = self
            .ledger
            .pages_of(tail.start..chunk.limit(), tail.end..chunk.limit());
        self.ledger.span += chunk.limit() - tail.end;
        self.ledger.idle += gained.len();
        // SAFETY: the pages are ready, and the view ends here.
        let used = unsafe { chunk.pages(overlap(gained, chunk.ready_pages())) };
        used.fill(Page::DIRTY);
        self.ledger.dirty += used.len();
    }

    /// Gets the pages that cutting `block` out of the free `run` needs. If the platform refuses,
    /// the run is still whole and free.
    ///
    /// # Safety
    /// `run` must be a free run of `chunk`, which must be prepared for the block's end.
    #[inline]
    pub(crate) unsafe fn claim(
        &mut self,
        chunk: Chunk,
        run: Range<usize>,
        block: Range<usize>,
    ) -> Option<()> {
        let pages = self.ledger.pages_of(run, block);
        if pages.is_empty() {
            return Some(());
        }
        if self.ledger.volatile > 0 {
            // SAFETY: the caller's promise.
            unsafe { self.refault(chunk, pages.clone()) }?;
        }
        self.ledger.idle -= pages.len();
        // SAFETY: the caller made the pages ready, and the view ends here.
        let entries = unsafe { chunk.pages(pages) };
        self.ledger.dirty -= count(entries, Page::DIRTY);
        entries.iter_mut().for_each(|entry| *entry &= Page::ZERO);
        Some(())
    }

    /// Gets a [`PIECE`] of the volatile pages that [`claim`](Self::claim) would need, and returns
    /// whether it got any.
    ///
    /// # Safety
    /// `run` must be a free run of `chunk`.
    pub(crate) unsafe fn claim_a_piece(
        &mut self,
        chunk: Chunk,
        run: Range<usize>,
        block: Range<usize>,
    ) -> bool {
        let mut pages = overlap(self.ledger.pages_of(run, block), chunk.ready_pages());
        // SAFETY: the pages are ready, and the view ends here.
        pages.start += leading(
            unsafe { chunk.pages(pages.clone()) },
            Page::VOLATILE,
            Page::empty(),
        );
        pages.end = pages
            .end
            .min(pages.start + (PIECE / PAGE).max(self.ledger.group));
        // SAFETY: likewise.
        !pages.is_empty() && unsafe { self.refault(chunk, pages) }.is_some()
    }

    /// Makes the volatile ones among `pages` dirty, in one call for each stretch.
    ///
    /// # Safety
    /// They must be ready pages of `chunk`.
    unsafe fn refault(&mut self, chunk: Chunk, mut pages: Range<usize>) -> Option<()> {
        loop {
            // SAFETY: the pages are ready, and each view ends before the next is made.
            let entries = |pages: &Range<usize>| unsafe { chunk.pages(pages.clone()) };
            pages.start += leading(entries(&pages), Page::VOLATILE, Page::empty());
            if pages.is_empty() {
                return Some(());
            }
            let len = leading(entries(&pages), Page::VOLATILE, Page::VOLATILE);
            let stretch = pages.start..pages.start + len;
            self.ledger.advice_calls += 1;
            // SAFETY: the map says that this advice made these pages volatile, and it changes
            // state only for whole platform pages.
            let Ok(contents) =
                (unsafe { self.platform.make_non_volatile(bytes_of(chunk, &stretch)) })
            else {
                self.ledger.advice_refusals += 1;
                self.ledger.was_refused = true;
                return None;
            };
            entries(&stretch).fill(match contents {
                Contents::Zero => Page::DIRTY | Page::ZERO,
                Contents::Unknown => Page::DIRTY,
            });
            self.ledger.volatile -= len;
            self.ledger.dirty += len;
            self.ledger.refaulted += len as u64;
            self.ledger.threshold.refaulted(len);
        }
    }

    /// Dirties the pages that became idle when `block` was merged into the free `run`, and takes
    /// one step of purging if too many are dirty.
    ///
    /// # Safety
    /// `run` must be a free run of `chunk`, of which `block` was in use until now.
    #[inline]
    pub(crate) unsafe fn release(&mut self, chunk: Chunk, run: Range<usize>, block: Range<usize>) {
        let pages = self.ledger.pages_of(run, block);
        if pages.is_empty() {
            return;
        }
        // SAFETY: the pages were in use, so they are ready, and the view ends here.
        unsafe { chunk.pages(pages.clone()) }.fill(Page::DIRTY);
        let ledger = &mut *self.ledger;
        ledger.idle += pages.len();
        ledger.dirty += pages.len();
        ledger.threshold.dirtied(ledger.dirty);
        if let Some(target) = ledger.threshold.target(ledger.dirty, ledger.active()) {
            if pages.len() >= target {
                // One step must not miss a huge free: there may be no second step.
                ledger.hand = pages.start;
            }
            let mut budget = Budget::STEP;
            budget.pages += pages.len();
            let purged = self.sweep(Sweep::Excess(target), budget);
            self.ledger.threshold.forced_out(purged);
        }
    }

    /// Purges every dirty page.
    pub(crate) fn purge(&mut self) {
        self.ledger.hand = 0;
        self.sweep(Sweep::All, Budget::NO_LIMIT);
    }

    /// Takes a step of that, from the page numbered `from`. Returns where the next one begins.
    pub(crate) fn purge_step(&mut self, from: usize) -> Option<usize> {
        self.ledger.hand = from;
        self.sweep(Sweep::All, Budget::STEP);
        Some(self.ledger.hand).filter(|&hand| hand > from && self.ledger.dirty > 0)
    }

    /// Whether the heap's count of `allocations` is what it was at the last call.
    pub(crate) fn was_idle(&mut self, allocations: u64) -> bool {
        core::mem::replace(&mut self.ledger.allocations_seen, allocations) == allocations
    }

    /// Takes a step of decay, which ends it if it `is_last` or reaches the top of the heap. Returns
    /// whether it has ended.
    pub(crate) fn decay_step(&mut self, is_last: bool) -> bool {
        self.sweep(Sweep::Aged, Budget::STEP);
        let has_ended = is_last || self.ledger.hand == 0 || self.ledger.dirty == 0;
        has_ended.then(|| self.ledger.threshold.decay(self.ledger.dirty));
        has_ended
    }

    /// Moves the hand over the page maps, and returns the pages purged. Only a sweep for excess
    /// goes on from the top of the heap to its bottom, and then only once.
    #[cold]
    fn sweep(&mut self, sweep: Sweep, mut left: Budget) -> usize {
        let (target, mut may_wrap) = match sweep {
            Sweep::Excess(target) => (target, true),
            _ => (0, false),
        };
        let mut purged = 0;
        while self.ledger.dirty > target && left.entries.min(left.calls).min(left.pages) > 0 {
            let Some((chunk, ahead)) = self.ahead_of_hand() else {
                self.ledger.hand = 0;
                if !core::mem::take(&mut may_wrap) {
                    break;
                }
                continue;
            };
            // SAFETY: the pages are ready, and each view ends before the next is made.
            let entries = |pages: Range<usize>| unsafe { chunk.pages(pages) };
            let window = ahead.start..ahead.start + ahead.len().min(left.entries);
            let passed = leading(entries(window.clone()), Page::DIRTY, Page::empty());
            // Finding a chunk costs as much as passing many entries.
            left.entries = left.entries.saturating_sub(passed + 64);
            self.ledger.hand = ahead.start + passed;
            if passed == window.len() {
                continue;
            }

            let start = self.ledger.hand & !(self.ledger.group - 1);
            let mask = if sweep == Sweep::Aged {
                Page::DIRTY | Page::AGED
            } else {
                Page::DIRTY
            };
            // SAFETY: the page was just seen in the map.
            let kind = unsafe { chunk.page(start * PAGE) } & mask;
            let most = left
                .pages
                .min(ahead.end - start)
                .next_multiple_of(self.ledger.group);
            let stretch =
                start..start + leading(entries(start..ahead.end.min(start + most)), mask, kind);
            left.pages = left.pages.saturating_sub(stretch.len());
            self.ledger.hand = stretch.end;
            if kind != mask {
                entries(stretch)
                    .iter_mut()
                    .for_each(|entry| *entry |= Page::AGED);
                continue;
            }

            left.calls -= 1;
            self.ledger.advice_calls += 1;
            // SAFETY: by *Idle*, dirty pages are whole platform pages inside a free run and clear
            // of its ends, and the heap touches them again only after `refault`.
            if unsafe { self.platform.make_volatile(bytes_of(chunk, &stretch)) }.is_ok() {
                purged += stretch.len();
                self.ledger.dirty -= stretch.len();
                self.ledger.volatile += stretch.len();
                entries(stretch).fill(Page::VOLATILE);
            } else {
                self.ledger.advice_refusals += 1;
                if let Sweep::Excess(_) = sweep {
                    self.ledger.threshold.refused(self.ledger.dirty);
                    break;
                }
            }
        }
        self.ledger.purged += purged as u64;
        purged
    }

    /// The first ready pages at or above the hand that may be idle, to the end of their chunk.
    fn ahead_of_hand(&self) -> Option<(Chunk, Range<usize>)> {
        let addr = self.ledger.hand.checked_mul(PAGE)?;
        let mut chunk = self.chunks.find(addr).or_else(|| self.chunks.above(addr))?;
        loop {
            let idle = idle_pages(chunk.base()..chunk.limit(), self.ledger.group);
            let ahead = overlap(
                overlap(idle, chunk.ready_pages()),
                self.ledger.hand..usize::MAX,
            );
            if !ahead.is_empty() {
                return Some((chunk, ahead));
            }
            chunk = self.chunks.above(chunk.start().addr())?;
        }
    }
}
