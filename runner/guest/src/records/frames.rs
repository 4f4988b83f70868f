//! The records of the scene `frames`.

use serde::{Deserialize, Serialize};

use super::Record;

/// One thing that was done with the machine's frames. The first is the start, and the last the end.
#[derive(Debug, Deserialize, Serialize)]
pub struct Step<'a> {
    /// What it was.
    pub name: &'a str,
    /// The physical address that it got, if it got one.
    pub address: Option<u64>,
    /// The frames that are free after it.
    pub free_frames: u64,
    /// The aligned runs of 2 MiB among those.
    pub free_large_frames: u64,
}

impl Record for Step<'_> {
    const KIND: &'static str = "frames-step";
}
