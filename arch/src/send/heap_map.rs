//! Sends the runner snapshots of a heap's pages, which its report draws over time.

use runheap::{PageState, PageStretch};
use runheap_guest::records::heap_map::{PAGE_BYTES, Part, State};
use runheap_guest::send;

/// Sends one snapshot, from a heap's `page_map()`. It allocates nothing.
///
/// Snapshots that name the same `heap` are drawn side by side, and `label` says what the kernel is
/// doing. Send one at a time: two from different CPUs at once would be mixed.
pub fn send_heap_map(heap: &str, label: &str, stretches: impl Iterator<Item = PageStretch>) {
    let mut batch = Batch::EMPTY;
    let mut next_page = None;
    for stretch in stretches {
        let (start, mut pages) = (stretch.start as u64, stretch.pages as u64);
        if next_page != Some(start / PAGE_BYTES) {
            batch.flush();
            send(&Part::Area(start));
        }
        next_page = Some(start / PAGE_BYTES + pages);
        while pages > 0 {
            let some = u32::try_from(pages).unwrap_or(u32::MAX);
            batch.push(on_the_wire(stretch.state), some);
            pages -= u64::from(some);
        }
    }
    batch.flush();
    send(&Part::End { heap, label });
}

struct Batch {
    stretches: [(State, u32); 16],
    len: usize,
}

impl Batch {
    const EMPTY: Self = Self {
        stretches: [(State::Unknown, 0); 16],
        len: 0,
    };

    fn push(&mut self, state: State, pages: u32) {
        if self.len == self.stretches.len() {
            self.flush();
        }
        self.stretches[self.len] = (state, pages);
        self.len += 1;
    }

    fn flush(&mut self) {
        if self.len > 0 {
            send(&Part::Stretches(self.stretches));
            *self = Self::EMPTY;
        }
    }
}

fn on_the_wire(state: PageState) -> State {
    match state {
        PageState::Blocks => State::Blocks,
        PageState::Slab => State::Slab,
        PageState::Free => State::Free,
        PageState::Dirty => State::Dirty,
        PageState::Volatile => State::Volatile,
        PageState::Untouched => State::Untouched,
        PageState::Metadata => State::Metadata,
        _ => State::Unknown,
    }
}
