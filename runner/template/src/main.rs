//! A small kernel with a heap. `cargo run` boots it, and `cargo test` runs its tests.

#![no_std]
#![no_main]

extern crate alloc;

mod primes;

#[global_allocator]
static HEAP: runheap::LockedHeap = runheap::LockedHeap::empty();

runheap_arch::entry!(main);

fn main(mut boot: runheap_arch::Boot) {
    let bytes = boot.frames.free_bytes() / 2;
    let region = boot.frames.take_region(bytes).expect("no RAM for the heap");
    HEAP.lock().init_from_slice(region);

    if cfg!(test) {
        runheap_guest::run_tests();
    }

    let primes = primes::below(50);
    defmt::info!("the primes below 50 are {}", primes.as_slice());
    defmt::info!("they take {} bytes of the heap", HEAP.stats().live_bytes);
}
