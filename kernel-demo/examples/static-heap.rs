//! Firmware with a heap and no `unsafe`, as the docs show it.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

extern crate alloc;

runheap::static_heap! {
    #[global_allocator]
    static HEAP: [u8; 8 * 1024];
}

runheap_arch::entry!(main);

fn main(_: runheap_arch::Boot) {
    let numbers: alloc::vec::Vec<u32> = (1..=100).collect();
    defmt::info!("the sum is {}", numbers.iter().sum::<u32>());
    defmt::info!("{}", HEAP.stats());
}
