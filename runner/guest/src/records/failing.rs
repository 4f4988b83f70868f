//! The records of a test that has each of its allocations fail in turn.

use serde::{Deserialize, Serialize};

use super::Record;

/// The kernel argument that holds the number of the request to refuse. The first is 1.
pub const ARGUMENT: &str = "runheap.fail";

/// What happens to the code under test, in one boot.
#[derive(Debug, Deserialize, Serialize)]
pub enum Attempt {
    /// The request is about to be refused.
    Refused {
        /// What it asked for.
        bytes: u64,
        /// An address within each call that led to it, innermost first, and then zeros.
        frames: [u64; 24],
    },
    /// The code has returned.
    Ended {
        /// How many requests it made.
        requests: u64,
        /// The blocks that are live, less those that were before it.
        kept_blocks: i64,
        /// Likewise, their bytes.
        kept_bytes: i64,
    },
}

impl Record for Attempt {
    const KIND: &'static str = "failing";
}
