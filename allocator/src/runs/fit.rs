//! Choosing the free run for a request. Nothing here changes the heap.
#![forbid(unsafe_code)]

use super::bins::Bins;
use super::free_run::FreeRun;
use crate::units::{GRANULE, gap_to};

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
            gap_to(run.addr(), align)
        };
        (run_len >= len && run_len - len >= gap).then_some(Self { run, run_len, gap })
    }
}

impl Bins {
    /// A good fit, in constant time.
    ///
    /// The latest run of the lowest bin that may fit is tried first, since a block that was just
    /// freed is the best home for its like. Failing that, the lowest bin that must fit.
    #[inline]
    pub(super) fn find(&self, len: usize, align: usize) -> Option<Fit> {
        let (bin, run) = self.first_from(self.bin_of(len))?;
        if bin != self.last() {
            if let Some(fit) = Fit::within(run, len, align) {
                return Some(fit);
            }
            let worst = len.checked_add(align.saturating_sub(GRANULE))?;
            let sure = (self.bin_of(worst) + 1).min(self.last());
            let (bin, run) = self.first_from(sure)?;
            if bin != self.last() {
                return Fit::within(run, len, align);
            }
        }
        self.find_in_last(len, align)
    }

    /// What [`find`](Self::find) gives at the least alignment, unless that needs a look at a list.
    #[inline(always)]
    pub(super) fn find_quickly(&self, len: usize) -> Option<Fit> {
        let mut from = self.bin_of(len);
        loop {
            let (bin, run) = self.first_from(from)?;
            if bin == self.last() && run.next().is_some() {
                return None;
            }
            if let Some(fit) = Fit::within(run, len, GRANULE) {
                return Some(fit);
            }
            from = bin + 1;
        }
    }

    /// The shortest of the longest runs that fits. Only a heap of many small regions has more than
    /// a few of them, and then the search stops once it has any fit.
    #[inline]
    fn find_in_last(&self, len: usize, align: usize) -> Option<Fit> {
        let mut best: Option<Fit> = None;
        for (seen, run) in self.runs(self.last()).enumerate() {
            if best.is_some() && seen >= DEPTH {
                break;
            }
            if let Some(fit) = Fit::within(run, len, align)
                && best.is_none_or(|best| fit.run_len < best.run_len)
            {
                best = Some(fit);
            }
        }
        best
    }

    /// The first fit that is `acceptable`, among the latest few runs of every bin that may fit.
    pub(super) fn search(
        &self,
        len: usize,
        align: usize,
        acceptable: impl Fn(&Fit) -> bool,
    ) -> Option<Fit> {
        let mut from = self.bin_of(len);
        loop {
            let (bin, _) = self.first_from(from)?;
            let fits = self
                .runs(bin)
                .take(DEPTH)
                .filter_map(|run| Fit::within(run, len, align));
            if let Some(fit) = fits.into_iter().find(&acceptable) {
                return Some(fit);
            }
            from = bin + 1;
        }
    }

    /// The length of a run that [`search`](Self::search) will find, from the highest bin in use.
    pub(super) fn longest(&self) -> usize {
        let longest_in = |bin| {
            let depth = if bin == self.last() {
                usize::MAX
            } else {
                DEPTH
            };
            self.runs(bin).take(depth).map(FreeRun::len).max()
        };
        // The last bin may hold only an empty chunk that is shorter than the runs below it.
        let below = (0..self.last()).rev().find_map(longest_in);
        below.max(longest_in(self.last())).unwrap_or(0)
    }
}
