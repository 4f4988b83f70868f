//! The records of the scene `advice`.

use serde::{Deserialize, Serialize};

use super::Record;

/// A moment at which the runner reads how much memory the machine takes on the host. The kernel
/// waits until the runner has, and has sent one byte to say so.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Checkpoint {
    /// The blocks are filled.
    Filled,
    /// They are freed, purged and reported.
    Purged,
    /// They are allocated and filled again.
    Reused,
}

impl Record for Checkpoint {
    const KIND: &'static str = "checkpoint";
}

/// What became of the pages. All zero if the machine has too little RAM left for the scene.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Pages {
    /// Bytes that were filled and then freed.
    pub freed_bytes: u64,
    /// Bytes of volatile pages after the purge.
    pub volatile_bytes: u64,
    /// Bytes that the host was told of, if there is a balloon.
    pub reported_bytes: Option<u64>,
    /// Bytes of frames that the kernel then took from volatile pages, and gave back.
    pub reclaimed_bytes: u64,
    /// Bytes of volatile pages that were needed again.
    pub refaulted_bytes: u64,
    /// Calls from the heap to the page tables.
    pub advice_calls: u64,
}

impl Record for Pages {
    const KIND: &'static str = "pages";
}

/// What became of a cache of purgeable buffers under pressure.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Cache {
    /// Buffers in the cache.
    pub buffers: u64,
    /// The size of each.
    pub buffer_bytes: u64,
    /// Bytes of ordinary blocks that were then allocated.
    pub pressure_bytes: u64,
    /// Buffers that kept their contents.
    pub survivors: u64,
    /// Whether each buffer that was taken had been used before each that survived.
    pub oldest_went_first: bool,
}

impl Record for Cache {
    const KIND: &'static str = "purgeable-cache";
}
