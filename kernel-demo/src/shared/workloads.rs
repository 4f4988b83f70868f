//! Real programs on the heap, each checked against its known answer.

use runheap::{Corruption, Stats};
use runheap_guest::records::workloads::{HeapStats, WorkloadRun};
use runheap_guest::send;
use runheap_workloads::Workload;

/// Plays the scene. `stats` and `check` are the global heap's, and `answer_of` runs one program.
pub fn run(
    stats: fn() -> Stats,
    check: fn() -> Result<(), Corruption>,
    answer_of: fn(&Workload) -> u64,
) {
    for workload in runheap_workloads::ALL {
        defmt::info!("running {=str}", workload.name);
        let before = stats();
        let answer = answer_of(workload);
        let after = stats();
        send(&WorkloadRun {
            name: workload.name,
            answer,
            expected: workload.expected,
            allocations: after.allocations - before.allocations,
            leaked_bytes: after.live_bytes.saturating_sub(before.live_bytes) as u64,
        });
    }

    check().expect("the heap failed its audit");

    let stats = stats();
    send(&HeapStats {
        total_bytes: stats.total_bytes as u64,
        live_bytes: stats.live_bytes as u64,
        free_bytes: stats.free_bytes as u64,
        metadata_bytes: stats.metadata_bytes as u64,
        peak_live_bytes: stats.peak_live_bytes as u64,
        largest_free_bytes: stats.largest_free_bytes as u64,
        allocations: stats.allocations,
        deallocations: stats.deallocations,
        failures: stats.failures,
    });
}
