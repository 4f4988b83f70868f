//! The state of every page, as stretches of pages that are alike.

use super::{View, each_chunk};
use crate::base::*;
use crate::memory::ChunkFacts;

/// The pages that are read in one look.
const WINDOW_PAGES: usize = 512;

/// [`Heap::page_map`](crate::Heap::page_map).
pub(crate) fn page_map(view: &impl View) -> impl Iterator<Item = PageStretch> {
    let (mut chunks, mut window) = (each_chunk(view), Window::NONE);
    iter::from_fn(move || {
        loop {
            match window.stretch(view) {
                Some(stretch) => return Some(stretch),
                None => window.chunk = Some(chunks.next()?),
            }
            window.page = window.chunk?.start / PAGE;
        }
    })
}

/// The states of some pages of one chunk.
struct Window {
    chunk: Option<ChunkFacts>,
    /// The number of the next page to give out.
    page: usize,
    states: [PageState; WINDOW_PAGES],
    /// The entries of `states` that are filled, and how many of them have been given out.
    filled: usize,
    read: usize,
}

impl Window {
    const NONE: Self = Self {
        chunk: None,
        page: 0,
        states: [PageState::Unknown; WINDOW_PAGES],
        filled: 0,
        read: 0,
    };

    /// The chunk's next stretch, which may span many windows.
    fn stretch(&mut self, view: &impl View) -> Option<PageStretch> {
        let mut found: Option<PageStretch> = None;
        while self.read < self.filled || self.refill(view).is_some() {
            let states = &self.states[self.read..self.filled];
            let stretch = found.get_or_insert(PageStretch {
                start: self.page * PAGE,
                pages: 0,
                state: states[0],
            });
            let alike = states.iter().take_while(|&&it| it == stretch.state).count();
            stretch.pages += alike;
            (self.page, self.read) = (self.page + alike, self.read + alike);
            if alike < states.len() {
                break;
            }
        }
        found
    }

    /// Reads the next pages, unless the chunk has no more, or has gone back to its source.
    fn refill<V: View>(&mut self, view: &V) -> Option<()> {
        let chunk = self.chunk?;
        let left = ((chunk.start + (chunk.len - 1)) / PAGE).checked_sub(self.page)? + 1;
        let states = &mut self.states[..left.min(WINDOW_PAGES)];
        let from = (self.page, V::STEP);
        view.look(|arena| arena.engine.page_states(chunk, from, states))?;
        (self.filled, self.read) = (states.len(), 0);
        Some(())
    }
}
