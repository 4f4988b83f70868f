//! The audit of the runs. It follows no link before it knows that the link leads into a chunk.

use super::Runs;
use super::free_run::FreeRun;
use crate::advice::{Advice, Tally};
use crate::chunk::{Chunk, Page};
use crate::error::{Corruption, ensure};
use crate::units::{GRANULE, HEAD_BYTES, PAGE, WORD};

impl<A: Advice> Runs<A> {
    /// Audits the chunks, the bins and the page states, given that `padded` blocks carry a mark.
    /// Returns the bytes of runs that are not free.
    pub(crate) fn check(&self, padded: usize) -> Result<usize, Corruption> {
        let (mut span, mut edges, mut previous_end) = (0, 0, 0);
        for chunk in self.chunks.iter() {
            let start = chunk.start().addr();
            ensure(start >= previous_end, "Ordered", start)?;
            ensure(chunk.is_sane(), "Ready", start)?;
            ensure(
                self.chunks.find(chunk.base()) == Some(chunk),
                "Ordered",
                start,
            )?;
            previous_end = chunk.limit();
            span += chunk.span();
            edges += chunk.count_edges(chunk.base()..=chunk.limit());
        }

        let (mut free, mut runs) = (0, 0);
        let mut tally = Tally::default();
        for bin in 0..self.bins.count().next_multiple_of(usize::BITS as usize) {
            let mut link = self.bins.head_link(bin);
            // SAFETY: `head_link` stays inside the table.
            let mut next = unsafe { link.read() }.filter(|_| bin <= self.bins.last());
            ensure(
                self.bins.is_marked(bin) == next.is_some(),
                "Indexed",
                link.addr(),
            )?;
            while let Some(run) = next {
                let chunk = self.chunk_of_claimed(run).ok_or(Corruption {
                    invariant: "Linked",
                    address: link.addr(),
                })?;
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
        ensure(edges == 2 * runs + padded, "Edges", 0)?;
        if let Some(ledger) = self.ledger() {
            ledger.check_totals(&self.chunks, &tally)?;
        }
        span.checked_sub(free).ok_or(Corruption {
            invariant: "Merged",
            address: 0,
        })
    }

    /// The chunk in which `run`, taken from a link that may be broken, can be read as a free run.
    fn chunk_of_claimed(&self, run: FreeRun) -> Option<Chunk> {
        let start = run.addr();
        let chunk = self.chunks.find(start)?;
        let in_runs =
            start.is_multiple_of(GRANULE) && (chunk.base()..chunk.limit()).contains(&start);
        // SAFETY: `is_readable` is true only of pages that are ready.
        let is_run = in_runs
            && is_readable(chunk, start)
            && is_readable(chunk, start + HEAD_BYTES - 1)
            && unsafe { chunk.is_edge(start) };
        is_run.then_some(chunk)
    }

    fn check_run(&self, chunk: Chunk, run: FreeRun) -> Result<(), Corruption> {
        let (start, len) = (run.addr(), run.len());
        let fits = len > 0 && len.is_multiple_of(GRANULE) && len <= chunk.limit() - start;
        ensure(fits, "Linked", start)?;
        let end = start + len;
        let at_limit = end == chunk.limit();
        ensure(at_limit || is_ready(chunk, end), "Ready", start)?;
        // SAFETY: `end` is the limit, or ready.
        ensure(unsafe { chunk.is_edge(end) }, "Edges", start)?;
        ensure(chunk.count_edges(start..=end) == 2, "Merged", start)?;
        let foot = end - WORD;
        ensure(
            !is_ready(chunk, foot) || is_readable(chunk, foot),
            "Resident ends",
            start,
        )?;
        // SAFETY: the word lies in the chunk's runs, on a page that is not volatile.
        let foot = unsafe { chunk.at(foot).cast::<*mut u8>().read() }.addr();
        ensure(len == GRANULE || foot == len, "Linked", end - WORD)
    }
}

fn is_ready(chunk: Chunk, addr: usize) -> bool {
    chunk.ready_pages().contains(&(addr / PAGE))
}

fn is_readable(chunk: Chunk, addr: usize) -> bool {
    // SAFETY: the page is ready.
    is_ready(chunk, addr) && !unsafe { chunk.page(addr) }.contains(Page::VOLATILE)
}
