//! The state of each page in a window on a chunk.

use core::iter;
use core::ops::Range;

use super::Runs;
use super::free_run::FreeRun;
use crate::advice::Advice;
use crate::chunk::{Chunk, Page};
use crate::stats::PageState;
use crate::units::{GRANULE, PAGE};

impl<A: Advice> Runs<A> {
    /// Fills `states` for the pages of `chunk` from the one numbered `first`. It looks at `limit`
    /// free runs at most, and as many again for a first or last page that is not whole.
    pub(crate) fn page_states(
        &self,
        chunk: Chunk,
        first: usize,
        states: &mut [PageState],
        limit: usize,
    ) {
        let (base, top) = (chunk.base(), chunk.limit());
        let ready = chunk.ready_pages();
        for (state, page) in states.iter_mut().zip(first..) {
            *state = if page * PAGE >= top {
                PageState::Metadata
            } else if ready.contains(&page) {
                // SAFETY: the page is ready.
                flagged(unsafe { chunk.page(page * PAGE) })
            } else {
                PageState::Untouched
            };
        }

        // The page map does not tell a free page from one with blocks. Only the bins do.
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
    }

    /// The addresses of each free run in `bins`.
    fn runs_in(&self, bins: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let from = |bin| self.bins.first_from(bin).map(|(bin, _)| bin);
        iter::successors(from(bins.start), move |bin| from(bin + 1))
            .take_while(move |&bin| bin < bins.end)
            .flat_map(|bin| self.runs_of(bin))
            .map(|run| run.addr()..run.addr() + run.len())
    }

    #[cfg(not(feature = "checked"))]
    fn runs_of(&self, bin: usize) -> impl Iterator<Item = FreeRun> {
        self.bins.runs(bin)
    }

    /// The runs of a bin that has some, up to the first that can't be believed.
    #[cfg(feature = "checked")]
    fn runs_of(&self, bin: usize) -> impl Iterator<Item = FreeRun> {
        let vet = |run: FreeRun| self.vetted(run.addr()).ok();
        let first = self.bins.first_from(bin).and_then(|(_, run)| vet(run));
        iter::successors(first, move |run| run.next().and_then(vet))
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
