//! The free runs of one chunk, a bin at a time.
//!
//! Only the bins can name the free runs: an edge bit alone does not tell a run from a padded block.
#![forbid(unsafe_code)]

use super::Runs;
use crate::advice::Advice;
use crate::chunk::Chunk;

impl<A: Advice> Runs<A> {
    /// Gives `found` the length of each run of `chunk` in the first bin, from `bin` up, that has
    /// any runs. It looks at `limit` runs at most.
    ///
    /// Returns that bin and whether it saw all of it, or `None` if there is no such bin.
    pub(crate) fn census(
        &self,
        chunk: Chunk,
        bin: usize,
        limit: usize,
        mut found: impl FnMut(usize),
    ) -> Option<(usize, bool)> {
        when_checked!(self.census_vetted(chunk, bin, limit, &mut found));
        let (bin, _) = self.bins.first_from(bin)?;
        let mut runs = self.bins.runs(bin);
        for run in runs.by_ref().take(limit) {
            if chunk.covers(run.addr()) {
                found(run.len());
            }
        }
        Some((bin, runs.next().is_none()))
    }
}
