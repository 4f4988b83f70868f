//! The demo for the boards with one CPU and no page tables: what to copy to start firmware.

#![no_std]
#![no_main]

extern crate alloc;

// The scene `versus` and its switch need a spin lock.
#[cfg(target_has_atomic = "ptr")]
mod switch;
#[cfg(target_has_atomic = "ptr")]
#[path = "scenes/versus.rs"]
mod versus;

#[path = "scenes/play.rs"]
mod play;
#[path = "scenes/workloads.rs"]
mod workloads;

use runheap::FirmwareHeap;
use runheap_arch::Boot;

const MAX_HEAP_BYTES: usize = 64 << 20;

/// The heap. In firmware of your own it is always the `#[global_allocator]`.
#[cfg_attr(not(target_has_atomic = "ptr"), global_allocator)]
static HEAP: FirmwareHeap = FirmwareHeap::empty();

const SCENES: &[(&str, play::Scene)] = &[
    ("workloads", workloads::run),
    #[cfg(target_has_atomic = "ptr")]
    ("versus", versus::run),
];

fn run_workload(workload: &runheap_workloads::Workload) -> u64 {
    (workload.run)()
}

runheap_arch::entry!(main);

fn main(mut boot: Boot) {
    // The scene `versus` needs as much again.
    let kibibytes = MAX_HEAP_BYTES.min(boot.frames.free_bytes() / 2) >> 10;
    let region = boot.frames.take_region(kibibytes << 10);
    let region = region.expect("no RAM for the heap");
    defmt::info!("{} KiB of heap at {:#x}", kibibytes, region.as_ptr().addr());
    HEAP.init_from_slice(region);

    play::play(SCENES, &mut boot);
}
