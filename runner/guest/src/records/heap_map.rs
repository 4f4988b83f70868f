//! Snapshots of the state of a heap's pages, from any scene or any kernel.

use serde::{Deserialize, Serialize};

use super::Record;

/// The size of a page in these records.
pub const PAGE_BYTES: u64 = 4096;

/// A piece of a snapshot.
#[derive(Debug, Deserialize, Serialize)]
pub enum Part<'a> {
    /// The stretches that follow lie end to end, from this address up.
    Area(u64),
    /// The state and the number of pages of each stretch. One of no pages is padding.
    Stretches([(State, u32); 16]),
    /// Ends a snapshot.
    End {
        /// Snapshots that give the same name here are drawn as one heap over time.
        heap: &'a str,
        /// What the kernel is doing.
        label: &'a str,
    },
}

impl Record for Part<'_> {
    const KIND: &'static str = "heap-map";
}

/// What a page is used for. It travels, and is saved, as its letter.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(from = "u8", into = "u8")]
#[repr(u8)]
#[expect(
    missing_docs,
    reason = "`runheap::PageState` documents the same states"
)]
pub enum State {
    Unknown = b'x',
    Blocks = b'b',
    Slab = b's',
    Free = b'f',
    Dirty = b'd',
    Volatile = b'v',
    Untouched = b'u',
    Metadata = b'm',
}

impl From<State> for u8 {
    fn from(state: State) -> Self {
        state as Self
    }
}

impl From<u8> for State {
    /// A letter that only a later release knows is `Unknown`.
    fn from(letter: u8) -> Self {
        use State::*;
        let mut known = [Blocks, Slab, Free, Dirty, Volatile, Untouched, Metadata].into_iter();
        known
            .find(|&state| state as u8 == letter)
            .unwrap_or(Unknown)
    }
}
