//! A small kernel that runs real programs on runheap.

#![no_std]
#![no_main]

extern crate alloc;

mod scenes;

use runheap::SmpHeap;
use runheap_arch::cpu::{self, Hotplug};
use runheap_arch::{Boot, KernelCpus};
use runheap_demo::switch::Switch;

const MAX_HEAP_BYTES: usize = 64 << 20;

/// The kernel's heap. In a kernel of your own, put `#[global_allocator]` here, and leave out
/// [`SWITCH`], which lets one scene run on another allocator.
static HEAP: SmpHeap<KernelCpus> = SmpHeap::new(KernelCpus::new());

#[global_allocator]
static SWITCH: Switch<SmpHeap<KernelCpus>> = Switch(&HEAP);

runheap_arch::entry!(main);

fn main(mut boot: Boot) {
    cpu::on_hotplug(follow_cpu)
        .expect("no room for a handler")
        .keep();
    boot.start_cpus().expect("a CPU could not be started");

    // Scenes need memory of their own, too.
    let bytes = MAX_HEAP_BYTES.min(boot.frames.free_bytes() / 2 - 4096);
    let region = boot.frames.take_region(bytes).expect("no RAM for the heap");
    defmt::info!(
        "{} MiB of heap at {:#x}",
        bytes >> 20,
        region.as_ptr().addr()
    );
    // SAFETY: the region is the heap's alone, for good.
    unsafe { HEAP.add_region(region.as_mut_ptr().cast(), bytes) }.expect("the region is unfit");

    scenes::run(&mut boot);
}

/// Gives back the cache of a CPU that goes offline.
fn follow_cpu(event: &Hotplug) {
    match event {
        Hotplug::Offline => HEAP.cpu_offline(),
        _ => HEAP.cpu_online(),
    }
}
