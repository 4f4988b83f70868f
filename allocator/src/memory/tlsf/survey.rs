//! What a [`Tlsf`] says about itself, and its audit.

use core::num::NonZero;

use super::Tlsf;
use super::chunk::{BINS, Chunk, Header, MAX_BINS, SINGLE, bit_of, step};
use crate::base::*;

/// A chunk of a heap that is borrowed, and so does not change.
#[derive(Clone, Copy)]
struct Seen<'a> {
    chunk: Chunk,
    header: &'a Header,
}

impl Seen<'_> {
    fn addr(self, offset: usize) -> usize {
        self.chunk.at::<u8>(offset).addr()
    }

    fn start(self) -> usize {
        self.addr(0) - self.header.below
    }

    fn len(self) -> usize {
        self.header.below + self.header.end
    }

    /// The offsets of its runs.
    fn runs(self) -> Range<usize> {
        self.header.runs.into()..self.header.end & !(GRANULE - 1)
    }

    /// The first run of `bin`, or zero. The table may end in a word that is no bin, and is zero.
    fn first_in(self, bin: usize) -> usize {
        let word = Some(BINS + bin * WORD).filter(|&word| word < self.runs().start);
        // SAFETY: the word is one of the table's.
        word.map_or(0, |word| unsafe { *self.chunk.at(word) })
    }

    /// The offsets of each free run, by bin.
    fn free_runs(self) -> impl Iterator<Item = Range<usize>> {
        let listed = |run: usize| (run != 0).then_some(run);
        // SAFETY: by *Linked*, a list has only free runs.
        let next = move |&run: &usize| listed(unsafe { *self.chunk.at(run) });
        let runs =
            (0..MAX_BINS).flat_map(move |bin| iter::successors(listed(self.first_in(bin)), next));
        // SAFETY: likewise.
        runs.map(move |run| run..run + unsafe { self.chunk.len_of(run) })
    }

    /// The length of the first run of the last bin that has any.
    fn largest(self) -> usize {
        let words = self.header.filled.iter().enumerate().rev();
        let mut bins = words.filter_map(|(index, bits)| {
            Some(32 * index + 31 - NonZero::new(*bits)?.trailing_zeros() as usize)
        });
        // SAFETY: by *Indexed* the bin has a run, which is free.
        bins.next()
            .map_or(0, |bin| unsafe { self.chunk.len_of(self.first_in(bin)) })
    }

    /// The offsets, from the first run to the region's end, whose edge bits are set.
    fn edges(self) -> impl Iterator<Item = usize> {
        let offsets = (self.runs().start..=self.runs().end).step_by(GRANULE);
        offsets.filter(move |&offset| self.has_edge(offset))
    }

    fn has_edge(self, offset: usize) -> bool {
        let (byte, bit) = self.chunk.edge(offset);
        // SAFETY: the edge bits cover the runs.
        offset <= self.runs().end && unsafe { *byte } & bit != 0
    }

    /// Returns the bytes that are free. It reads a word only where the edge bits say that a free run
    /// has it, or begins or ends.
    fn audit(self) -> Result<usize, Corruption> {
        // SAFETY: each caller below has found that the word lies within the runs.
        let word = |offset: usize| unsafe { *self.chunk.at::<usize>(offset) };
        // SAFETY: the header is trusted.
        let bin_of = |len| unsafe { self.chunk.bin(step(len)) };
        let (mut edges, mut runs, mut free_bytes) = (self.edges(), 0_usize, 0);
        while let Some(start) = edges.next() {
            let end = edges.next().ok_or(broken("Edges", self.addr(start)))?;
            let (len, is_marked) = (end - start, word(start + WORD) & SINGLE != 0);
            let has_length = match len {
                GRANULE => is_marked,
                _ => !is_marked && [word(start + 2 * WORD), word(end - WORD)] == [len; 2],
            };
            ensure(has_length, "Linked", self.addr(start))?;
            (runs, free_bytes) = (runs + 1, free_bytes + len);
        }
        for bin in 0..MAX_BINS {
            let (mut back, mut run) = (BINS + bin * WORD, self.first_in(bin));
            let is_filled = self.header.filled[bin / 32] & bit_of(bin) != 0;
            ensure(is_filled == (run != 0), "Indexed", self.addr(0))?;
            while run != 0 {
                let damage = broken("Linked", self.addr(back));
                let is_run = self.runs().contains(&run) && run.is_multiple_of(GRANULE);
                let is_linked = is_run && self.has_edge(run) && word(run + WORD) & !SINGLE == back;
                let len = is_linked.then(|| match word(run + WORD) & SINGLE {
                    0 if run + GRANULE < self.runs().end => word(run + 2 * WORD),
                    _ => GRANULE,
                });
                len.filter(|&len| bin_of(len) == bin).ok_or(damage)?;
                runs = runs.checked_sub(1).ok_or(damage)?;
                (back, run) = (run, word(run));
            }
        }
        ensure(runs == 0, "Linked", self.addr(0)).map(|()| free_bytes)
    }

    fn report(self, scale: Scale) -> ChunkReport {
        let (mut free_runs, mut free_bytes, mut largest_free_bytes) = (Histogram::new(scale), 0, 0);
        for len in self.free_runs().map(|run| run.len()) {
            free_runs.add(len, 1);
            (free_bytes, largest_free_bytes) = (free_bytes + len, largest_free_bytes.max(len));
        }
        ChunkReport {
            start: self.start(),
            total_bytes: self.len(),
            used_bytes: self.runs().len() - free_bytes,
            free_bytes,
            metadata_bytes: self.len() - self.runs().len(),
            largest_free_bytes,
            free_runs,
            is_sourced: false,
            is_partial: false,
        }
    }

    /// The pages that are like the one with the number `page`, from there up.
    fn stretch(self, page: usize) -> PageStretch {
        let page_of = |offset| self.addr(offset) / PAGE;
        let (runs, end) = (self.runs(), page_of(self.runs().end - 1) + 1);
        // The pages that have no block, for each free run.
        let clear = self.free_runs().map(|run| {
            let first = if run.start == runs.start {
                0
            } else {
                page_of(run.start - 1) + 1
            };
            first..if run.end == runs.end {
                end
            } else {
                page_of(run.end)
            }
        });
        let clear = clear.filter(|it| page.max(it.start) < it.end);
        let (state, end) = match clear.min_by_key(|it| it.start) {
            _ if page < page_of(runs.start) => (PageState::Metadata, page_of(runs.start)),
            _ if page >= end => (PageState::Metadata, page + 1),
            Some(clear) if clear.start <= page => (PageState::Free, clear.end),
            clear => (PageState::Blocks, clear.map_or(end, |it| it.start)),
        };
        PageStretch {
            start: page * PAGE,
            pages: end - page,
            state,
        }
    }
}

impl Tlsf {
    fn chunks(&self) -> impl Iterator<Item = Seen<'_>> {
        let seen = |chunk: Chunk| Seen {
            chunk,
            // SAFETY: by *Owned*, nothing writes to a chunk while the heap is borrowed.
            header: unsafe { &*chunk.header() },
        };
        iter::successors(self.first.map(seen), move |it| it.header.next.map(seen))
    }

    /// The lowest chunk that has an address from `addr` up.
    fn chunk_from(&self, addr: usize) -> Option<Seen<'_>> {
        let chunks = self
            .chunks()
            .filter(|it| it.addr(it.header.end - 1) >= addr);
        chunks.min_by_key(|it| it.start())
    }

    pub(crate) fn size(&self) -> usize {
        self.chunks().map(Seen::len).sum()
    }

    /// Whether any region has an address from `first` to `last`.
    pub(crate) fn overlaps(&self, first: usize, last: usize) -> bool {
        (self.chunks()).any(|it| it.start() <= last && first <= it.addr(it.header.end - 1))
    }

    pub(crate) fn stats(&self) -> Stats {
        let live_blocks = (self.allocations as usize).wrapping_sub(self.deallocations) as u64;
        let mut stats = Stats {
            live_bytes: self.live_bytes,
            peak_live_bytes: self.peak_bytes,
            live_blocks,
            allocations: self.allocations,
            deallocations: self.allocations.wrapping_sub(live_blocks),
            failures: self.failures.into(),
            ..Stats::default()
        };
        for chunk in self.chunks() {
            stats.regions += 1;
            stats.total_bytes += chunk.len();
            stats.metadata_bytes += chunk.len() - chunk.runs().len();
            stats.largest_free_bytes = stats.largest_free_bytes.max(chunk.largest());
        }
        stats.free_bytes =
            (stats.total_bytes - stats.metadata_bytes).saturating_sub(self.live_bytes);
        stats
    }

    pub(crate) fn check(&self) -> Result<(), Corruption> {
        let used = self.chunks().map(|it| Ok(it.runs().len() - it.audit()?));
        ensure(
            used.sum::<Result<usize, _>>()? == self.live_bytes,
            "Charged",
            0,
        )
    }

    /// A report on the lowest chunk that has an address from `addr` up.
    pub(crate) fn report_from(&self, addr: usize, scale: Scale) -> Option<ChunkReport> {
        Some(self.chunk_from(addr)?.report(scale))
    }

    /// The lowest stretch from `addr` up, and the last address that it covers in its chunk.
    pub(crate) fn stretch_from(&self, addr: usize) -> Option<(PageStretch, usize)> {
        let chunk = self.chunk_from(addr)?;
        let stretch = chunk.stretch(chunk.start().max(addr) / PAGE);
        let last = stretch.start + ((stretch.pages - 1) * PAGE + (PAGE - 1));
        Some((stretch, last.min(chunk.addr(chunk.header.end - 1))))
    }
}
