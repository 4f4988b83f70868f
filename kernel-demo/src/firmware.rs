//! The demo for the microcontrollers: what to copy to start firmware.

#![no_std]
#![no_main]

use runheap::FirmwareHeap;
use runheap_arch::Boot;
use runheap_demo::{Scene, play, workloads};
#[cfg(target_has_atomic = "ptr")]
use runheap_demo::{switch::Switch, versus};

const MAX_HEAP_BYTES: usize = 64 << 20;

/// The heap. In firmware of your own it is always the `#[global_allocator]`.
#[cfg_attr(not(target_has_atomic = "ptr"), global_allocator)]
static HEAP: FirmwareHeap = FirmwareHeap::empty();

/// Lets the scene `versus` run on another allocator, which needs a spin lock.
#[cfg(target_has_atomic = "ptr")]
#[global_allocator]
static SWITCH: Switch<FirmwareHeap> = Switch(&HEAP);

const SCENES: &[(&str, Scene)] = &[
    ("workloads", |_| {
        workloads::run(
            || HEAP.stats(),
            || HEAP.check(),
            |workload| (workload.run)(),
        )
    }),
    #[cfg(target_has_atomic = "ptr")]
    ("versus", |boot| versus::run(boot, HEAP.stats().total_bytes)),
    ("recording", runheap_demo::recording::run),
];

runheap_arch::entry!(main);

fn main(mut boot: Boot) {
    // The scenes need memory of their own: `versus` as much again, and `recording` a few pages.
    let spare = boot.frames.free_bytes();
    let kibibytes = MAX_HEAP_BYTES.min(spare / 2 - spare / 256) >> 10;
    let region = boot.frames.take_region(kibibytes << 10);
    let region = region.expect("no RAM for the heap");
    defmt::info!("{} KiB of heap at {:#x}", kibibytes, region.as_ptr().addr());
    HEAP.init_from_slice(region);

    play(SCENES, &mut boot);
}
