//! The one way to follow the links of free runs. Where the guard asks for it, each is vetted first.
//!
//! The links lie in free memory, where a stray write can reach them. The edge bits do not, and they
//! alone say where every free run is. So they are the judge of a link, and broken lists are rebuilt
//! from them.

use super::Runs;
use super::free_run::FreeRun;
use crate::base::*;
use crate::guard::{CHECKED, Finding, Ground, Guard, HARDENED, Hooks};
use crate::memory::chunk::Chunk;
use crate::memory::pages::Advice;

impl<A: Advice> Runs<A> {
    /// `run`, which a link names, once it is safe to read, to unlink and to split.
    #[inline(always)]
    pub(in crate::memory) fn vetted(&self, run: FreeRun) -> Result<FreeRun, Finding> {
        Guard::vet_links(|| self.vet_run(run.addr()).map(drop)).map(|()| run)
    }

    /// The runs of `bin`, the latest first, up to any that is damaged.
    #[inline]
    pub(super) fn listed(&self, bin: usize) -> impl Iterator<Item = Result<FreeRun, Finding>> {
        let mut link = self.bins.head(bin);
        iter::from_fn(move || Some(self.vetted(link.take()?).inspect(|run| link = run.next())))
    }

    /// Runs `look`, and if it finds the lists broken, once more when they are mended.
    #[inline(always)]
    pub(super) fn mending<T>(&mut self, look: impl Fn(&Self) -> Result<T, Finding>) -> Option<T> {
        let seen = look(self).or_else(|finding| {
            self.guard.note(finding);
            self.rebuild();
            look(self)
        });
        seen.ok()
    }

    /// Makes sure of the lists from that of the bin `first` up, for code that follows them on trust.
    #[inline]
    pub(super) fn mend_lists(&mut self, first: usize) {
        let vet_list = |runs: &Self, bin| runs.listed(bin).try_for_each(|run| run.map(drop));
        // With no guard that vets links, this would be a walk for nothing.
        if HARDENED {
            let first = if CHECKED { 0 } else { first };
            self.mending(|runs| (first..runs.bins.count()).try_for_each(|bin| vet_list(runs, bin)));
        }
    }

    /// Makes sure of the free run that ends at the limit of `chunk`, if one does.
    #[inline]
    pub(super) fn mend_top(&mut self, chunk: Chunk) {
        self.mending(|runs| Guard::vet_links(|| runs.vet_below(chunk, chunk.limit())));
    }

    /// Makes sure of the free runs that touch `block`, and returns whether it could.
    ///
    /// # Safety
    /// `block` must be a run in use of `chunk`.
    #[inline(always)]
    pub(super) unsafe fn mend_around(&mut self, chunk: Chunk, block: Range<usize>) -> bool {
        let vet = |runs: &Self| {
            runs.vet_below(chunk, block.start)?;
            let above = chunk.has_edge(block.end).then(|| runs.vet_run(block.end));
            above.transpose().map(drop)
        };
        (self.mending(|runs| Guard::vet_links(|| vet(runs)))).is_some()
    }

    /// Vets any free run that ends at `end`, where none begins.
    #[inline]
    fn vet_below(&self, chunk: Chunk, end: usize) -> Result<(), usize> {
        if !chunk.has_edge(end) {
            return Ok(());
        }
        let foot = end - FOOT_BYTES;
        let len = match chunk.has_edge(end - GRANULE) {
            true => GRANULE,
            // SAFETY: by *Edges* a free run ends here, so its foot has been written.
            false => unsafe { chunk.word(foot) }.ok_or(foot)?,
        };
        let start = end.wrapping_sub(len);
        let is_whole = chunk.has_edge(start) && self.vet_run(start)?.len() == len;
        is_whole.then_some(()).ok_or(foot)
    }

    /// The run that a link to `addr` names, if its head can be read and an edge is there.
    #[inline]
    pub(super) fn claimed(&self, addr: usize) -> Option<(Chunk, FreeRun)> {
        let chunk = self.chunks.find(addr)?;
        let head = chunk.at_hand(addr..addr.saturating_add(HEAD_BYTES).min(chunk.limit()))?;
        // SAFETY: the head can be read, which is all that is done until the run has been vetted.
        (chunk.has_edge(addr)).then(|| (chunk, unsafe { FreeRun::at(head) }))
    }

    /// The free run at `addr`, or the address of the one whose head or foot has been changed.
    #[inline]
    fn vet_run(&self, addr: usize) -> Result<FreeRun, usize> {
        let (chunk, run) = self.claimed(addr).ok_or(addr)?;
        let (len, back) = (run.len(), run.back());
        let end = addr.wrapping_add(len);
        if end <= addr || !chunk.has_edge(end) {
            return Err(addr);
        }
        let is_whole = match chunk.has_edge(addr + GRANULE) {
            true => len == GRANULE,
            // SAFETY: an edge is at `end`, so a foot, or a block's guard, has been written below it.
            false => (unsafe { chunk.word(end - FOOT_BYTES) }) == Some(len),
        };
        let bin = self.bin_for(chunk, len);
        let before = match back == self.bins.head_link(bin) {
            true => self.bins.head(bin),
            false => self.claimed(back.addr()).and_then(|(_, run)| run.next()),
        };
        let leads_on = |next: FreeRun| self.claimed(next.addr()).map(|(_, next)| next.back());
        if !is_whole || before != Some(run) {
            return Err(addr);
        }
        match run.next().map(|next| (next, leads_on(next))) {
            Some((_, None)) => Err(addr),
            Some((next, Some(back))) if back != run.next_link() => Err(next.addr()),
            _ => Ok(run),
        }
    }

    /// Makes all the lists anew, from the edge bits.
    #[cold]
    fn rebuild(&mut self) {
        let (table, count) = (self.bins.addr(), self.bins.count());
        let Some(home) = self.chunks.find(table) else {
            return;
        };
        // SAFETY: the table is emptied where it lies, above the runs of `home`.
        unsafe {
            (0..count).for_each(|bin| self.bins.head_link(bin).write(None));
            self.bins.move_to(home.at(table), count);
        }
        let mut next = self.chunks.iter().next();
        while let Some(chunk) = next {
            for run in chunk.free_runs() {
                // SAFETY: the run is free, is now in no bin, and has *Resident ends*.
                unsafe { self.file(chunk, run) };
            }
            next = self.chunks.above(chunk.start().addr());
        }
    }
}
