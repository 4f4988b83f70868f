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

/// What a page is used for.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[expect(
    missing_docs,
    reason = "`runheap::PageState` documents the same states"
)]
pub enum State {
    Unknown,
    Blocks,
    Slab,
    Free,
    Dirty,
    Volatile,
    Untouched,
    Metadata,
}
