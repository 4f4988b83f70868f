//! Real programs on the heap, each checked against its known answer.

use runheap_arch::Boot;
use runheap_guest::records::workloads::{HeapStats, WorkloadRun};
use runheap_guest::send;

use crate::HEAP;

pub(super) fn run(_: &mut Boot) {
    for workload in runheap_workloads::ALL {
        defmt::info!("running {=str}", workload.name);
        let before = HEAP.stats();
        let answer = super::run_workload(workload);
        let after = HEAP.stats();
        send(&WorkloadRun {
            name: workload.name,
            answer,
            expected: workload.expected,
            allocations: after.allocations - before.allocations,
            leaked_bytes: after.live_bytes.saturating_sub(before.live_bytes) as u64,
        });
    }

    let audit = HEAP.check();
    audit.expect("the heap failed its audit");

    let stats = HEAP.stats();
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
