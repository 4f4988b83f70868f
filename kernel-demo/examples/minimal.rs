//! The smallest kernel with a heap, as the docs show it.

#![no_std]
#![no_main]

extern crate alloc;

#[global_allocator]
static HEAP: runheap::LockedHeap = runheap::LockedHeap::empty();

runheap_arch::entry!(main);

fn main(mut boot: runheap_arch::Boot) {
    let region = boot.frames.take_region(32 << 20).expect("no RAM");
    HEAP.lock().init_from_slice(region);

    let numbers: alloc::vec::Vec<u32> = (1..=100).collect();
    defmt::info!("the sum is {}", numbers.iter().sum::<u32>());
}
