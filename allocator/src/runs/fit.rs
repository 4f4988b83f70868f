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

/// How much of each bin a search looks at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Look {
    /// The latest run; and if that of the first bin does not fit, only bins that almost surely do.
    Heads,
    /// The latest [`DEPTH`] runs.
    Deep,
}

fn any(_: &Fit) -> bool {
    true
}

impl Bins {
    /// A good fit, in constant time.
    ///
    /// The latest run of the lowest bin that may fit is tried first, since a block that was just
    /// freed is the best home for its like. Failing that, the lowest bin that is long enough
    /// at any alignment.
    #[inline]
    pub(super) fn find(&self, len: usize, align: usize) -> Option<Fit> {
        self.search(len, align, Look::Heads, any)
    }

    /// A fit among the latest few runs of every bin that may have one.
    pub(super) fn find_anywhere(&self, len: usize, align: usize) -> Option<Fit> {
        self.search(len, align, Look::Deep, any)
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

    /// A fit that is `acceptable`, from the lowest bin that is seen to have one.
    ///
    /// The last bin gives its shortest. Only a heap of many small regions has more than a few runs
    /// there, and then the search stops once it has any fit.
    #[cfg_attr(target_pointer_width = "64", inline)]
    #[cfg_attr(not(target_pointer_width = "64"), inline(never))]
    pub(super) fn search(
        &self,
        len: usize,
        align: usize,
        look: Look,
        acceptable: impl Fn(&Fit) -> bool,
    ) -> Option<Fit> {
        let mut from = self.bin_of(len);
        loop {
            let (bin, _) = self.first_from(from)?;
            let is_last = bin == self.last();
            let depth = if is_last || look == Look::Deep {
                DEPTH
            } else {
                1
            };
            let mut best: Option<Fit> = None;
            for (run, seen) in self.runs(bin).zip(1..) {
                if let Some(fit) = Fit::within(run, len, align)
                    && best.is_none_or(|best| fit.run_len < best.run_len)
                    && acceptable(&fit)
                {
                    best = Some(fit);
                }
                if seen >= depth && (best.is_some() || !is_last) {
                    break;
                }
            }
            if best.is_some() || is_last {
                return best;
            }
            from = bin + 1;
            if look == Look::Heads && align > GRANULE {
                from = from.max(self.bin_of(len.saturating_add(align)));
            }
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
