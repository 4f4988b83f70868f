//! The runs as the feature `checked` uses them: no link is followed until it has been vetted.
//!
//! The links lie in free memory, where a stray write can reach them. The edge bits do not, and with
//! no padded blocks they alone say where every free run is. So they are the judge of a link, and
//! broken lists are rebuilt from them.

use core::ops::Range;
use core::ptr::NonNull;

use super::Runs;
use super::fit::Fit;
use super::free_run::FreeRun;
use crate::advice::Advice;
use crate::chunk::{Chunk, Page};
use crate::error::AllocError;
use crate::units::{FOOT_BYTES, GRANULE, HEAD_BYTES, PAGE, gap_to};

/// The address of a free run whose head or foot has been changed.
pub(crate) struct Broken(pub(crate) usize);

/// A block to be cut.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(crate) len: usize,
    pub(crate) align: usize,
    /// How far into the block the aligned byte is.
    pub(crate) offset: usize,
    /// The most runs of one bin to look at.
    pub(crate) depth: usize,
    /// Whether only pages that need no advice will do.
    pub(crate) resident: bool,
}

/// Whether `bytes`, which are at most a page, lie in the runs of `chunk`, on pages that the maps are
/// ready for and that are not volatile.
#[inline]
pub(crate) fn is_at_hand(chunk: Chunk, bytes: Range<usize>) -> bool {
    let is_resident = |addr: usize| {
        // SAFETY: the page is ready.
        chunk.ready_pages().contains(&(addr / PAGE))
            && !unsafe { chunk.page(addr) }.contains(Page::VOLATILE)
    };
    chunk.base() <= bytes.start
        && bytes.start < bytes.end
        && bytes.end <= chunk.limit()
        && is_resident(bytes.start)
        && is_resident(bytes.end - 1)
}

/// Whether a free run begins or ends at `addr`, which may be anything.
#[inline]
pub(crate) fn is_edge(chunk: Chunk, addr: usize) -> bool {
    let is_mapped = addr == chunk.limit()
        || (chunk.base()..chunk.limit()).contains(&addr)
            && chunk.ready_pages().contains(&(addr / PAGE));
    // SAFETY: it is the limit, or a boundary on a page that is ready.
    is_mapped && addr.is_multiple_of(GRANULE) && unsafe { chunk.is_edge(addr) }
}

/// The first edge at or above `from`, which is a boundary.
pub(crate) fn next_edge(chunk: Chunk, mut from: usize) -> Option<usize> {
    let mapped = chunk.ready_pages().end.saturating_mul(PAGE);
    while from < chunk.limit().min(mapped) {
        let last = (from | (PAGE - GRANULE)).min(chunk.limit() - GRANULE);
        if chunk.count_edges(from..=last) > 0 {
            return (from..=last)
                .step_by(GRANULE)
                .find(|&at| is_edge(chunk, at));
        }
        from = last + GRANULE;
    }
    (from <= chunk.limit() && is_edge(chunk, chunk.limit())).then(|| chunk.limit())
}

impl<A: Advice> Runs<A> {
    /// The run that a link to `addr` names, if its head can be read and an edge is there.
    #[inline]
    fn claimed(&self, addr: usize) -> Option<(Chunk, FreeRun)> {
        let chunk = self.chunks.find(addr)?;
        let head = addr..addr.saturating_add(HEAD_BYTES).min(chunk.limit());
        // SAFETY: the head can be read, which is all that is done until the run has been vetted.
        (is_edge(chunk, addr) && is_at_hand(chunk, head))
            .then(|| (chunk, unsafe { FreeRun::at(chunk.at(addr)) }))
    }

    /// The free run at `addr`, once it is safe to unlink and to split.
    #[inline]
    pub(super) fn vetted(&self, addr: usize) -> Result<FreeRun, Broken> {
        let (chunk, run) = self.claimed(addr).ok_or(Broken(addr))?;
        let (len, back) = (run.len(), run.back());
        let end = addr.wrapping_add(len);
        if end <= addr || !is_edge(chunk, end) {
            return Err(Broken(addr));
        }
        let foot = end - FOOT_BYTES;
        let is_whole = if is_edge(chunk, addr + GRANULE) {
            len == GRANULE
        } else {
            // SAFETY: the word is at hand, or in the untouched end of the chunk.
            (is_at_hand(chunk, foot..end) || !chunk.ready_pages().contains(&(foot / PAGE)))
                && unsafe { chunk.at(foot).cast::<*mut u8>().read() }.addr() == len
        };
        let bin = self.bin_for(chunk, len);
        let before = match back == self.bins.head_link(bin) {
            true => self.bins.runs(bin).next(),
            false => self.claimed(back.addr()).and_then(|(_, run)| run.next()),
        };
        let leads_on = |next: FreeRun| self.claimed(next.addr()).map(|(_, next)| next.back());
        if !is_whole || before != Some(run) {
            return Err(Broken(addr));
        }
        match run.next().map(|next| (next, leads_on(next))) {
            Some((_, None)) => Err(Broken(addr)),
            Some((next, Some(back))) if back != run.next_link() => Err(Broken(next.addr())),
            _ => Ok(run),
        }
    }

    /// Gives `f` up to `depth` vetted runs of each bin from `bin` up, until it gives a value.
    #[inline]
    fn walk<T>(
        &self,
        mut bin: usize,
        depth: usize,
        mut f: impl FnMut(FreeRun) -> Option<T>,
    ) -> Result<Option<T>, Broken> {
        while let Some((found, first)) = self.bins.first_from(bin) {
            let mut link = Some(first);
            let is_last = found == self.bins.last();
            for _ in 0..if is_last { usize::MAX } else { depth } {
                let Some(run) = link else { break };
                let run = self.vetted(run.addr())?;
                if let Some(value) = f(run) {
                    return Ok(Some(value));
                }
                link = run.next();
            }
            bin = found + 1;
        }
        Ok(None)
    }

    /// Vets every free run.
    pub(crate) fn vet_lists(&self) -> Result<(), Broken> {
        self.walk(0, usize::MAX, |_| None::<()>).map(drop)
    }

    /// The longest of the runs that lead their bins or are in the last, as far as they can be
    /// believed.
    pub(crate) fn longest_vetted(&self) -> usize {
        let mut longest = 0;
        let _ = self.walk(0, 1, |run| {
            longest = longest.max(run.len());
            None::<()>
        });
        longest
    }

    /// As [`census`](Self::census), but a list ends at its first run that can't be believed.
    pub(super) fn census_vetted(
        &self,
        chunk: Chunk,
        bin: usize,
        limit: usize,
        mut found: impl FnMut(usize),
    ) -> Option<(usize, bool)> {
        let (bin, first) = self.bins.first_from(bin)?;
        let mut link = Some(first);
        for _ in 0..limit {
            let Some(Ok(run)) = link.map(|run| self.vetted(run.addr())) else {
                break;
            };
            if chunk.covers(run.addr()) {
                found(run.len());
            }
            link = run.next();
        }
        Some((bin, link.is_none()))
    }

    /// Cuts a block from the first run that fits, in the lowest bin that has one.
    #[inline]
    pub(crate) fn allocate_vetted(
        &mut self,
        request: Request,
    ) -> Result<Result<NonNull<u8>, AllocError>, Broken> {
        let Request { len, align, .. } = request;
        let fit = self.walk(self.bins.bin_of(len), request.depth, |run| {
            let (start, run_len) = (run.addr(), run.len());
            let gap = gap_to(start.wrapping_add(request.offset), align);
            let slack = run_len.checked_sub(len)?.checked_sub(gap)?;
            let at_back = gap + (slack & !(align - 1));
            let gap = match self.ledger().filter(|_| request.resident) {
                None => gap,
                Some(ledger) => [gap, at_back].into_iter().find(|gap| {
                    // SAFETY: the run is vetted, so it lies in a chunk.
                    let chunk = unsafe { self.chunks.of(start) };
                    let block = start + gap..start + gap + len;
                    ledger.is_resident(chunk, start..start + run_len, block)
                })?,
            };
            Some(Fit { run, run_len, gap })
        })?;
        Ok(fit.map_or(Err(AllocError::NoRoom), |fit| self.take(fit, len)))
    }

    /// Vets the free runs that touch `block`, which is a run in use of `chunk`.
    #[inline]
    pub(crate) fn vet_neighbours(&self, chunk: Chunk, block: Range<usize>) -> Result<(), Broken> {
        if is_edge(chunk, block.start) {
            let foot = block.start - FOOT_BYTES;
            let len = match is_edge(chunk, block.start - GRANULE) {
                true => GRANULE,
                // SAFETY: by *Edges* a free run ends here, and by *Resident ends* this can be read.
                false => unsafe { chunk.at(foot).cast::<*mut u8>().read() }.addr(),
            };
            let start = block.start.wrapping_sub(len);
            if !is_edge(chunk, start) || self.vetted(start)?.len() != len {
                return Err(Broken(foot));
            }
        }
        if is_edge(chunk, block.end) {
            self.vetted(block.end)?;
        }
        Ok(())
    }

    /// Makes all the lists anew, from the edge bits.
    #[cold]
    pub(crate) fn rebuild(&mut self) {
        let (table, count) = (self.bins.addr(), self.bins.count());
        let Some(home) = self.chunks.find(table) else {
            return;
        };
        // SAFETY: the table is emptied where it lies. By *Edges* and *Merged*, each pair of edges
        // bounds a free run, which is then in no bin and has *Resident ends*.
        unsafe {
            (0..count).for_each(|bin| self.bins.head_link(bin).write(None));
            self.bins.move_to(home.at(table), count);
            let mut next = self.chunks.iter().next();
            while let Some(chunk) = next {
                let mut from = chunk.base();
                while let Some(start) = next_edge(chunk, from)
                    && let Some(end) = next_edge(chunk, start + GRANULE)
                {
                    self.file(chunk, start..end);
                    from = end + GRANULE;
                }
                next = self.chunks.above(chunk.start().addr());
            }
        }
    }
}
