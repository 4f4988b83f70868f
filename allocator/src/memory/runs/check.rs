//! The audit of the runs. It follows no link before it knows that the link leads into a chunk.

use super::Runs;
use super::free_run::FreeRun;
use crate::base::*;
use crate::guard::Ground;
use crate::memory::chunk::Chunk;
use crate::memory::pages::{Advice, Tally};

impl<A: Advice> Runs<A> {
    /// Audits the chunks, the bins and the page states. Returns the bytes of runs that are not free.
    pub(in crate::memory) fn check(&self) -> Result<usize, Corruption> {
        let (mut span, mut edges, mut previous_end) = (0, 0, 0);
        for chunk in self.chunks.iter() {
            let start = chunk.start().addr();
            ensure(start >= previous_end, "Ordered", start)?;
            ensure(chunk.is_sane(), "Ready", start)?;
            let is_found = self.chunks.find(chunk.base()) == Some(chunk);
            ensure(is_found, "Ordered", start)?;
            previous_end = chunk.limit();
            span += chunk.span();
            edges += chunk.count_edges(chunk.base(), chunk.limit());
        }

        let (mut free, mut runs) = (0, 0);
        let mut tally = Tally::default();
        for bin in 0..self.bins.count().next_multiple_of(usize::BITS as usize) {
            let mut link = self.bins.head_link(bin);
            let mut next = self.bins.head(bin).filter(|_| bin <= self.bins.last());
            let is_indexed = self.bins.is_marked(bin) == next.is_some();
            ensure(is_indexed, "Indexed", link.addr())?;
            while let Some(run) = next {
                let claimed = self.claimed(run.addr());
                let (chunk, _) = claimed.ok_or(broken("Linked", link.addr()))?;
                // A list that loops comes back to a run by a second link, and fails here.
                ensure(run.back() == link, "Linked", run.addr())?;
                self.check_run(chunk, run)?;
                ensure(self.bin_for(chunk, run.len()) == bin, "Linked", run.addr())?;
                if let Some(ledger) = self.ledger() {
                    ledger.check_run(chunk, run.addr()..run.addr() + run.len(), &mut tally)?;
                }
                free += run.len();
                runs += 1;
                (link, next) = (run.next_link(), run.next());
            }
        }
        ensure(edges == 2 * runs, "Edges", 0)?;
        if let Some(ledger) = self.ledger() {
            ledger.check_totals(&self.chunks, &tally)?;
        }
        span.checked_sub(free).ok_or(broken("Merged", 0))
    }

    fn check_run(&self, chunk: Chunk, run: FreeRun) -> Result<(), Corruption> {
        let (start, len) = (run.addr(), run.len());
        let fits = len > 0 && len.is_multiple_of(GRANULE) && len <= chunk.limit() - start;
        ensure(fits, "Linked", start)?;
        let end = start + len;
        ensure(end == chunk.limit() || chunk.is_ready(end), "Ready", start)?;
        ensure(chunk.has_edge(end), "Edges", start)?;
        ensure(chunk.count_edges(start, end) == 2, "Merged", start)?;
        // SAFETY: the edges say that this is a free run, so its foot has been written.
        let foot = unsafe { chunk.word(end - WORD) };
        ensure(foot.is_some(), "Resident ends", start)?;
        ensure(len == GRANULE || foot == Some(len), "Linked", end - WORD)
    }
}
