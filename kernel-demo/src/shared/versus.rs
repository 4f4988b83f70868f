//! The same programs on runheap and on linked_list_allocator, in heaps of the same size.
//!
//! Each is used as it comes. `SmpHeap` masks interrupts in every call, and takes a spin lock when it
//! misses its cache. The other takes a spin lock in every call, and leaves interrupts alone.

use runheap_arch::{Boot, Clock};
use runheap_guest::records::versus::Comparison;
use runheap_guest::send;

use crate::switch::Baseline;

/// The allocators take turns, and the best round counts: the first also pays for the emulator's
/// translation and the host's page faults.
const ROUNDS: u32 = 3;

/// Plays the scene. The global allocator must be a [`Switch`](crate::switch::Switch) over a heap of
/// `heap_bytes`.
pub fn run(boot: &mut Boot, heap_bytes: usize) {
    let clock = Clock::calibrate().expect("the clock could not be calibrated");
    let region = boot.frames.take_region(heap_bytes);
    let baseline = Baseline::new(region.expect("no RAM for the second heap"));

    for workload in runheap_workloads::ALL {
        defmt::info!("timing {=str}", workload.name);
        let time = || {
            let (answer, time) = clock.time(workload.run);
            assert_eq!(
                answer, workload.expected,
                "{} gave a wrong answer",
                workload.name
            );
            time.as_nanos() as u64
        };
        let (mut ours, mut theirs) = (u64::MAX, u64::MAX);
        for _ in 0..ROUNDS {
            ours = ours.min(time());
            theirs = theirs.min(baseline.serve(time));
        }
        send(&Comparison {
            name: workload.name,
            rounds: ROUNDS,
            runheap_nanos: ours,
            linked_list_allocator_nanos: theirs,
        });
    }
}
