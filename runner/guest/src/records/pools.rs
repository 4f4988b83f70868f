//! The records of the scene `pools`.

use serde::{Deserialize, Serialize};

use super::Record;

/// The structure has been built and dropped in one way.
#[derive(Debug, Deserialize, Serialize)]
pub struct Build<'a> {
    /// Where its parts were.
    pub name: &'a str,
    /// The digest of its contents.
    pub answer: u64,
    /// The blocks that it took from the heap.
    pub heap_allocations: u64,
    /// How much the heap's live bytes rose from before it was built to after it was dropped.
    pub leaked_bytes: u64,
    /// The best round's time to build it, read it and drop it.
    pub nanos: u64,
}

impl Record for Build<'_> {
    const KIND: &'static str = "pool-build";
}

/// The pool, while it held the structure.
#[derive(Debug, Deserialize, Serialize)]
#[expect(
    missing_docs,
    reason = "`runheap::PoolStats` documents the same fields"
)]
pub struct PoolUse {
    pub reserved_bytes: u64,
    pub used_bytes: u64,
    pub blocks: u64,
}

impl Record for PoolUse {
    const KIND: &'static str = "pool-use";
}

/// What one line of the kernel took from the pool.
#[derive(Debug, Deserialize, Serialize)]
pub struct PoolSite<'a> {
    /// Its file.
    pub file: &'a str,
    /// Its number.
    pub line: u32,
    /// Its requests.
    pub requests: u64,
    /// Their bytes.
    pub bytes: u64,
}

impl Record for PoolSite<'_> {
    const KIND: &'static str = "pool-site";
}
