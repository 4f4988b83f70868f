//! A small kernel that runs real programs on runheap.

#![no_std]
#![no_main]

mod scenes;
mod switch;

use runheap::LockedHeap;
use runheap_arch::Boot;

const MAX_HEAP_BYTES: usize = 64 << 20;

/// The kernel's heap. In a kernel of your own, put `#[global_allocator]` here, and leave out
/// [`switch`], which lets one scene run on another allocator.
static HEAP: LockedHeap = LockedHeap::empty();

runheap_arch::entry!(main);

fn main(mut boot: Boot) {
    // Scenes need memory of their own, too.
    let bytes = MAX_HEAP_BYTES.min(boot.frames.free_bytes() / 2 - 4096);
    let region = boot.frames.take_region(bytes).expect("no RAM for the heap");
    defmt::info!(
        "{} MiB of heap at {:#x}",
        bytes >> 20,
        region.as_ptr().addr()
    );
    HEAP.lock().init_from_slice(region);

    scenes::run(&mut boot);
}
