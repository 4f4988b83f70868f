//! The tables, as they are saved.

use runheap_guest::records::tags as wire;
use serde::Serialize;

use crate::findings::sites::CallSite;

/// Every finished table. It is the JSON too, and has all that is needed to draw them again.
#[derive(Default, Serialize)]
pub(crate) struct Tables {
    pub(crate) histograms: Vec<Histograms>,
    pub(crate) differences: Vec<Difference>,
    pub(crate) heaps: Vec<Chunks>,
    pub(crate) out_of_memory: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Histograms {
    pub(super) title: String,
    #[serde(flatten)]
    pub(super) scale: wire::Scale,
    pub(crate) unattributed_bytes: u64,
    pub(super) unattributed_blocks: u64,
    pub(super) siteless_bytes: u64,
    pub(super) groups: Vec<Group>,
}

#[derive(Serialize)]
pub(super) struct Group {
    pub(super) holder: String,
    pub(super) kind: String,
    pub(super) site: Option<CallSite>,
    pub(super) blocks: u64,
    pub(super) bytes: u64,
    pub(super) counts: Vec<u64>,
}

#[derive(Serialize)]
pub(crate) struct Difference {
    pub(super) title: String,
    /// The greatest growth first.
    pub(crate) changes: Vec<Change>,
}

#[derive(Serialize)]
pub(crate) struct Change {
    pub(crate) origin: String,
    pub(super) kind: String,
    pub(crate) site: Option<CallSite>,
    pub(crate) blocks: i64,
    pub(crate) bytes: i64,
}

#[derive(Serialize)]
pub(crate) struct Chunks {
    pub(super) title: String,
    #[serde(flatten)]
    pub(super) scale: wire::Scale,
    pub(super) chunks: Vec<Chunk>,
}

#[derive(Serialize)]
pub(super) struct Chunk {
    /// In hexadecimal, since a kernel's addresses don't fit in a JSON reader's numbers.
    pub(super) address: String,
    pub(super) total_bytes: u64,
    pub(super) used_bytes: u64,
    pub(super) free_bytes: u64,
    pub(super) largest_free_bytes: u64,
    pub(super) partial: bool,
    pub(super) counts: Vec<u64>,
}
