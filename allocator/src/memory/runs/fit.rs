//! Choosing the free run for a request. Nothing here changes the heap.
#![forbid(unsafe_code)]

use super::Runs;
use super::free_run::FreeRun;
use crate::base::*;
use crate::guard::{Finding, Guard, Hooks, STEPWISE};
use crate::memory::pages::Advice;

/// Runs of one bin that a search looks at. The last bin rarely has more.
const DEPTH: usize = 32;

/// A free run, and a place inside it where a request fits.
#[derive(Clone, Copy)]
pub(super) struct Fit {
    pub(super) run: FreeRun,
    pub(super) run_len: usize,
    /// Bytes to leave free in front of the block.
    pub(super) gap: usize,
}

impl Fit {
    #[inline]
    pub(super) fn within(run: FreeRun, len: usize, align: usize) -> Option<Self> {
        let run_len = run.len();
        let gap = if align <= GRANULE {
            0
        } else {
            gap_to(run.addr() + Guard::LEAD, align)
        };
        (run_len >= len && run_len - len >= gap).then_some(Self { run, run_len, gap })
    }
}

/// How much of each bin a search looks at.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(usize)]
pub(crate) enum Look {
    /// The latest run of the lowest bin that may fit, since a block that was just freed is the best
    /// home for its like. Failing that, only bins that almost surely fit. This takes constant time.
    Heads = 1,
    /// The latest [`DEPTH`] runs.
    Deep = DEPTH,
    /// Every run, until one fits.
    All = i32::MAX as usize,
}

/// How far a search that pauses has come.
pub(crate) struct Search {
    pub(super) bin: usize,
    /// The address of the run that it has bookmarked.
    at: Option<usize>,
    /// Runs to look at in a step.
    stride: usize,
}

impl Search {
    pub(crate) const NEW: Self = Self {
        bin: 0,
        at: None,
        stride: 512,
    };
}

/// Where a step of a [`Search`] ends.
pub(super) enum Stop {
    Found(FreeRun),
    Paused(FreeRun),
    Exhausted,
}

impl<A: Advice> Runs<A> {
    /// [`Fit::within`], but clear of the bytes that are kept for a block that is cut in pieces.
    #[inline(always)]
    fn fit(&self, run: FreeRun, len: usize, align: usize) -> Option<Fit> {
        match self.ledger().map(|ledger| &ledger.kept) {
            Some(kept) if STEPWISE && kept.start == run.addr() => {
                cold();
                let (run_len, gap) = (run.len(), kept.len() + gap_to(kept.end, align));
                (run_len >= len && run_len - len >= gap).then_some(Fit { run, run_len, gap })
            }
            _ => Fit::within(run, len, align),
        }
    }

    /// A step of [`Look::All`].
    ///
    /// If its bookmark has gone, or is another search's, it begins that bin again. Its steps then
    /// double, so that it ends whatever else the heap does.
    pub(super) fn search_on(
        &self,
        (len, align): (usize, usize),
        search: &mut Search,
    ) -> Result<Stop, Finding> {
        let is_ours = |run: &FreeRun| {
            search.at == Some(run.addr()) && self.bins.bin_of(run.len()) == search.bin
        };
        let mut next = self.bins.bookmark().filter(is_ours);
        if search.at.take().is_some() && next.is_none() {
            search.stride = search.stride.saturating_mul(2);
        }
        search.bin = search.bin.max(self.bins.bin_of(len));
        let mut left = if self.bins.can_bookmark() {
            search.stride
        } else {
            usize::MAX
        };
        while let Some((bin, mut run)) =
            (next.take().map(|run| (search.bin, run))).or_else(|| self.bins.first_from(search.bin))
        {
            search.bin = bin;
            loop {
                if self.fit(self.vetted(run)?, len, align).is_some() {
                    return Ok(Stop::Found(run));
                } else if left == 0 {
                    search.at = Some(run.addr());
                    return Ok(Stop::Paused(run));
                }
                left -= 1;
                let Some(after) = run.next() else { break };
                run = after;
            }
            search.bin += 1;
        }
        Ok(Stop::Exhausted)
    }

    /// What [`Look::Heads`] gives at the least alignment, unless that needs a look at a list.
    #[inline(always)]
    pub(super) fn find_quickly(&self, len: usize) -> Option<Fit> {
        let mut from = self.bins.bin_of(len);
        loop {
            let (bin, run) = self.bins.first_from(from)?;
            let run = self.vetted(run).ok()?;
            if bin == self.bins.last() && run.next().is_some() {
                return None;
            }
            if let Some(fit) = self.fit(run, len, GRANULE) {
                return Some(fit);
            }
            from = bin + 1;
        }
    }

    /// A fit as `adjust` leaves it, from the lowest bin that is seen to have one.
    ///
    /// The last bin gives its shortest. Only a heap of many small regions has more than a few runs
    /// there, and then the search stops once it has any fit.
    #[cfg_attr(target_pointer_width = "64", inline)]
    #[cfg_attr(not(target_pointer_width = "64"), inline(never))]
    pub(super) fn search(
        &self,
        (len, align): (usize, usize),
        look: Look,
        adjust: impl Fn(Fit) -> Option<Fit>,
    ) -> Result<Option<Fit>, Finding> {
        let mut from = self.bins.bin_of(len);
        while let Some((bin, _)) = self.bins.first_from(from) {
            let is_last = bin == self.bins.last();
            let depth = if is_last { Look::All } else { look } as usize;
            let mut best: Option<Fit> = None;
            for (run, seen) in self.listed(bin).zip(1..) {
                if let Some(fit) = self.fit(run?, len, align)
                    && best.is_none_or(|best| fit.run_len < best.run_len)
                    && let Some(fit) = adjust(fit)
                {
                    best = Some(fit);
                }
                if seen >= depth || seen >= DEPTH && best.is_some() {
                    break;
                }
            }
            if best.is_some() || is_last {
                return Ok(best);
            }
            from = bin + 1;
            if look == Look::Heads && align > GRANULE {
                from = from.max(self.bins.bin_of(len.saturating_add(align)));
            }
        }
        Ok(None)
    }

    /// A size that a request will find room for, within one bin of the greatest.
    pub(crate) fn largest_free(&self) -> usize {
        let last = self.bins.last();
        let longest_in = |bin| {
            let runs = self.listed(bin).flatten();
            let depth = if bin == last { usize::MAX } else { DEPTH };
            runs.take(depth).map(FreeRun::len).max()
        };
        // The last bin may hold only an empty chunk that is shorter than the runs below it.
        let below = (0..last).rev().find_map(longest_in);
        let longest = below.max(longest_in(last));
        longest.map_or(0, |len| len.saturating_sub(Guard::LEAST_GUARDS))
    }
}
