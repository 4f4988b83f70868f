//! The state of every page, as stretches of pages that are alike.
#![forbid(unsafe_code)]

use core::iter;
use core::ops::Range;

use super::Heap;
use crate::advice::Advice;
use crate::stats::{PageState, PageStretch};
use crate::units::PAGE;

/// The pages that are read in one step.
const WINDOW_PAGES: usize = 512;

/// A walk through the page states. The heap may change between two steps.
pub(crate) struct PageScan {
    /// The start of the chunk that it is in.
    chunk: usize,
    /// The number of the first page in `states`.
    first: usize,
    states: [PageState; WINDOW_PAGES],
    /// The entries of `states` that are filled, and yet to be given out.
    unread: Range<usize>,
}

impl PageScan {
    /// Every stretch. `next_chunk` gives the start of the lowest chunk above the one that it is
    /// given, and `step` calls [`Heap::step_pages`].
    pub(crate) fn stretches(
        mut next_chunk: impl FnMut(Option<usize>) -> Option<usize>,
        mut step: impl FnMut(&mut Self) -> Option<()>,
    ) -> impl Iterator<Item = PageStretch> {
        let mut scan = next_chunk(None).map(Self::new);
        iter::from_fn(move || {
            loop {
                let current = scan.as_mut()?;
                match current.stretch(&mut step) {
                    Some(stretch) => return Some(stretch),
                    None => scan = next_chunk(Some(current.chunk)).map(Self::new),
                }
            }
        })
    }

    fn new(chunk: usize) -> Self {
        Self {
            chunk,
            first: chunk / PAGE,
            states: [PageState::Unknown; WINDOW_PAGES],
            unread: 0..0,
        }
    }

    /// The chunk's next stretch, which may span many windows.
    fn stretch(&mut self, step: &mut impl FnMut(&mut Self) -> Option<()>) -> Option<PageStretch> {
        let mut found: Option<PageStretch> = None;
        while !self.unread.is_empty() || step(self).is_some() {
            let states = &self.states[self.unread.clone()];
            let stretch = found.get_or_insert(PageStretch {
                start: (self.first + self.unread.start) * PAGE,
                pages: 0,
                state: states[0],
            });
            let alike = states.iter().take_while(|&&it| it == stretch.state).count();
            stretch.pages += alike;
            self.unread.start += alike;
            if alike < states.len() {
                break;
            }
        }
        found
    }
}

impl<A: Advice> Heap<A> {
    /// The state of every page of every chunk, from the lowest address up. It allocates nothing.
    /// Each 2 MiB takes time in proportion to the heap's free runs.
    ///
    /// ```
    /// use core::alloc::Layout;
    /// use runheap::{Heap, PageState};
    ///
    /// let mut heap = Heap::from_slice(Box::leak(Box::new_uninit_slice(1 << 20)));
    /// heap.allocate(Layout::new::<[u8; 100_000]>())?;
    /// let used = heap.page_map().find(|stretch| stretch.state == PageState::Blocks);
    /// assert!(used.is_some_and(|stretch| stretch.pages >= 25));
    /// # Ok::<(), runheap::AllocError>(())
    /// ```
    pub fn page_map(&self) -> impl Iterator<Item = PageStretch> {
        PageScan::stretches(
            |after| self.start_above(after),
            |scan| self.step_pages(scan, usize::MAX),
        )
    }

    /// The start of the lowest chunk that starts above `after`.
    pub(crate) fn start_above(&self, after: Option<usize>) -> Option<usize> {
        Some(self.chunk_above(after)?.start().addr())
    }

    /// Reads the next window, which is never empty. Returns `None` if the chunk has no more pages,
    /// or this heap does not have it.
    pub(crate) fn step_pages(&self, scan: &mut PageScan, limit: usize) -> Option<()> {
        let chunk = self.runs.chunks().find(scan.chunk)?;
        let (start, len) = (chunk.start().addr(), self.len_of(chunk));
        let (first, end) = (scan.first + scan.unread.end, (start + (len - 1)) / PAGE + 1);
        // Another chunk may have taken the place of one that went back to its source.
        if start != scan.chunk || first >= end {
            return None;
        }
        let pages = WINDOW_PAGES.min(end - first);
        (self.runs).page_states(chunk, first, &mut scan.states[..pages], limit);
        (scan.first, scan.unread) = (first, 0..pages);
        Some(())
    }
}
