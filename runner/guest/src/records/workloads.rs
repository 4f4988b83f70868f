//! The records of the scene `workloads`.

use serde::{Deserialize, Serialize};

use super::Record;

/// One program has run.
#[derive(Debug, Deserialize, Serialize)]
pub struct WorkloadRun<'a> {
    /// Its name.
    pub name: &'a str,
    /// The digest of its output.
    pub answer: u64,
    /// The digest that it has on a heap that works.
    pub expected: u64,
    /// The blocks that it was given.
    pub allocations: u64,
    /// How much the heap's live bytes rose from its start to its end.
    pub leaked_bytes: u64,
}

impl Record for WorkloadRun<'_> {
    const KIND: &'static str = "workload";
}

/// The heap's own statistics, after all programs have run.
#[derive(Debug, Deserialize, Serialize)]
#[expect(missing_docs, reason = "`runheap::Stats` documents the same fields")]
pub struct HeapStats {
    pub total_bytes: u64,
    pub live_bytes: u64,
    pub free_bytes: u64,
    pub metadata_bytes: u64,
    pub peak_live_bytes: u64,
    pub largest_free_bytes: u64,
    pub allocations: u64,
    pub deallocations: u64,
    pub failures: u64,
}

impl Record for HeapStats {
    const KIND: &'static str = "heap-stats";
}
