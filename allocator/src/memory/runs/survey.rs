//! The free runs of one chunk, and the state of its pages.
//!
//! The edge bits name a chunk's free runs only when they are read from its start, in one look. So
//! they serve for a chunk that is one of many, and the bins for the few that are larger.
#![forbid(unsafe_code)]

use super::Runs;
use super::free_run::FreeRun;
use super::grow::MANY;
use crate::base::*;
use crate::guard::Ground;
use crate::memory::chunk::{Chunk, Origin, Page};
use crate::memory::pages::Advice;

/// One chunk, as it was at one time.
#[derive(Clone, Copy)]
pub(crate) struct ChunkFacts {
    pub(crate) start: usize,
    /// Bytes that it was given.
    pub(crate) len: usize,
    /// Bytes of runs.
    pub(crate) span: usize,
    pub(crate) is_sourced: bool,
}

impl<A: Advice> Runs<A> {
    /// The lowest chunk, or the lowest that starts above `after`.
    pub(crate) fn chunk_above(&self, after: Option<usize>) -> Option<ChunkFacts> {
        let chunks = &self.chunks;
        let chunk = after.map_or_else(|| chunks.iter().next(), |addr| chunks.above(addr))?;
        Some(ChunkFacts {
            start: chunk.start().addr(),
            len: match chunk.origin() {
                Origin::Init => chunks.init_region().1,
                _ => chunk.len(),
            },
            span: chunk.span(),
            is_sourced: chunk.origin().is_sourced(),
        })
    }

    /// The chunk of which `facts` were told. It may have gone back to its source since.
    fn chunk_of(&self, facts: ChunkFacts) -> Option<Chunk> {
        let chunk = self.chunks.find(facts.start);
        chunk.filter(|chunk| chunk.start().addr() == facts.start)
    }

    /// The free runs of `chunk`, if it is one of many and has at most `limit` of them.
    fn runs_by_edges(
        &self,
        chunk: Chunk,
        limit: usize,
    ) -> Option<impl Iterator<Item = Range<usize>>> {
        let is_small = chunk.span() <= (self.size() / MANY).min(limit.saturating_mul(PAGE));
        let is_own = chunk.origin() == Origin::Own;
        let is_quick = || chunk.count_edges(chunk.base(), chunk.limit()) / 2 <= limit;
        (is_own || is_small && is_quick()).then(|| chunk.free_runs())
    }

    /// Gives `found` the length of each run of `chunk` in the first bin, from `bin` up, that has
    /// any runs. It looks at `limit` runs at most. For a chunk that is one of many, it gives all at once.
    ///
    /// Returns that bin and whether it saw all of it, if there is one; or `None` if this heap does
    /// not have the chunk.
    pub(crate) fn census(
        &self,
        chunk: ChunkFacts,
        (bin, limit): (usize, usize),
        mut found: impl FnMut(usize),
    ) -> Option<Option<(usize, bool)>> {
        let chunk = self.chunk_of(chunk)?;
        if let Some(runs) = (bin == 0)
            .then(|| self.runs_by_edges(chunk, limit))
            .flatten()
        {
            runs.for_each(|run| found(run.len()));
            return Some(None);
        }
        Some(self.bins.first_from(bin).map(|(bin, _)| {
            let mut runs = self.listed(bin);
            let mut count = |run: FreeRun| chunk.covers(run.addr()).then(|| found(run.len()));
            let is_sound = runs
                .by_ref()
                .take(limit)
                .all(|run| run.map(&mut count).is_ok());
            (bin, is_sound && runs.next().is_none())
        }))
    }

    /// Fills `states` for the pages of `chunk` from the one numbered `first`. It looks at `limit`
    /// free runs at most, and as many again for a first or last page that is not whole.
    pub(crate) fn page_states(
        &self,
        chunk: ChunkFacts,
        (first, limit): (usize, usize),
        states: &mut [PageState],
    ) -> Option<()> {
        let chunk = self.chunk_of(chunk)?;
        let (base, top) = (chunk.base(), chunk.limit());
        for (state, page) in states.iter_mut().zip(first..) {
            *state = match chunk.entry(page * PAGE) {
                _ if page * PAGE >= top => PageState::Metadata,
                _ if chunk.origin() == Origin::Own => PageState::Blocks,
                entry => entry.map_or(PageState::Untouched, flagged),
            };
        }

        // The page map does not tell a free page from one with blocks. Only the runs do.
        let window = first..first + states.len();
        let mut mark = |run: Range<usize>| {
            // What lies outside the runs does not keep their first and last page from being free.
            let start = match run.start == base {
                true => chunk.start().addr() / PAGE,
                false => run.start.div_ceil(PAGE),
            };
            let end = match run.end == top {
                true => top.div_ceil(PAGE),
                false => run.end / PAGE,
            };
            for page in start.max(window.start)..end.min(window.end) {
                let state = &mut states[page - first];
                if *state == PageState::Blocks {
                    *state = PageState::Free;
                }
            }
        };
        if let Some(runs) = self.runs_by_edges(chunk, limit) {
            runs.for_each(mark);
            return Some(());
        }
        let long = self.bins.bin_of(PAGE);
        let mut long_runs = self.runs_in(long..usize::MAX);
        let in_chunk = |run: &Range<usize>| chunk.covers(run.start);
        (long_runs.by_ref().take(limit).filter(in_chunk)).for_each(&mut mark);
        if window.start <= base / PAGE || window.contains(&(top / PAGE)) {
            let short_runs = self.runs_in(self.bins.bin_of(GRANULE)..long);
            short_runs.take(limit).filter(in_chunk).for_each(mark);
        }
        if long_runs.next().is_some() {
            let unsure = states.iter_mut().filter(|it| **it == PageState::Blocks);
            unsure.for_each(|state| *state = PageState::Unknown);
        }
        Some(())
    }

    /// The addresses of each free run in `bins`.
    fn runs_in(&self, bins: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let from = |bin| self.bins.first_from(bin).map(|(bin, _)| bin);
        iter::successors(from(bins.start), move |bin| from(bin + 1))
            .take_while(move |&bin| bin < bins.end)
            .flat_map(|bin| self.listed(bin).flatten())
            .map(|run| run.addr()..run.addr() + run.len())
    }
}

/// What the flags say. A page with none holds blocks, unless a free run turns out to cover it.
fn flagged(page: Page) -> PageState {
    if page.contains(Page::SLAB) {
        PageState::Slab
    } else if page.contains(Page::VOLATILE) {
        PageState::Volatile
    } else if page.contains(Page::DIRTY) {
        PageState::Dirty
    } else {
        PageState::Blocks
    }
}
