//! The record of the kernel that sizes a heap which only a board can run.

use serde::{Deserialize, Serialize};

use super::Record;

/// Where the runner loads the calls, on the Cortex-M3 board: the top half of its RAM.
pub const STEPS_AT: u32 = 0x2180_0000;
/// The room that they have.
pub const STEPS_BYTES: usize = 8 << 20;

/// The step, the smallest size, the safe one, the largest tried, and the replays, if any size fits.
#[derive(Debug, Deserialize, Serialize)]
pub struct Found(pub Option<[u64; 5]>);

impl Record for Found {
    const KIND: &'static str = "sized";
}
