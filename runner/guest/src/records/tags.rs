//! What allocation tags have found, in the scene `tags` or in any kernel.
#![expect(missing_docs, reason = "`runheap::tags` documents the same fields")]

use serde::{Deserialize, Serialize};

use super::Record;

/// A call stack, innermost first, and then zeros.
pub type Frames = [u64; 16];

/// A histogram's slots, and then zeros.
pub type Counts = [u64; 32];

/// A row of a table, or the heading that follows a table's rows and ends it.
#[derive(Debug, Deserialize, Serialize)]
#[allow(
    clippy::large_enum_variant,
    reason = "a kernel may have no heap to box in"
)]
pub enum Part<'a> {
    Group(#[serde(borrow)] Group<'a>),
    Histograms {
        title: &'a str,
        scale: Scale,
        unattributed_blocks: u64,
        unattributed_bytes: u64,
        siteless_bytes: u64,
    },
    Change(#[serde(borrow)] Change<'a>),
    Changes {
        title: &'a str,
    },
    Chunk(Chunk),
    Chunks {
        title: &'a str,
        scale: Scale,
    },
    /// The text of a report on a request that failed.
    OutOfMemory(&'a str),
}

impl Record for Part<'_> {
    const KIND: &'static str = "tags";
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Scale {
    pub start: u32,
    pub width: u8,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Group<'a> {
    pub holder: &'a str,
    pub kind: &'a str,
    pub frames: Frames,
    pub blocks: u64,
    pub bytes: u64,
    pub counts: Counts,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Change<'a> {
    pub origin: &'a str,
    pub kind: &'a str,
    pub frames: Frames,
    pub blocks: i64,
    pub bytes: i64,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Chunk {
    pub start: u64,
    pub total_bytes: u64,
    pub used_bytes: u64,
    pub free_bytes: u64,
    pub largest_free_bytes: u64,
    pub is_partial: bool,
    pub counts: Counts,
}
