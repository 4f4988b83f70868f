//! The guide's kernel for several CPUs.

#![no_std]
#![no_main]

extern crate alloc;

use runheap::SmpHeap;
use runheap_arch::KernelCpus;

#[global_allocator]
static HEAP: SmpHeap<KernelCpus> = SmpHeap::new(KernelCpus::new());

runheap_arch::entry!(main);

fn main(mut boot: runheap_arch::Boot) {
    let region = boot.frames.take_region(32 << 20).expect("no RAM");
    // SAFETY: the region is the heap's alone, for good.
    unsafe { HEAP.add_region(region.as_mut_ptr().cast(), region.len()) }.expect("it is too small");

    boot.start_cpus().expect("a CPU did not start");
    boot.cpus.run_on_each(|| {
        let numbers: alloc::vec::Vec<u32> = (1..=100).collect();
        defmt::info!("the sum is {}", numbers.iter().sum::<u32>());
    });
}
