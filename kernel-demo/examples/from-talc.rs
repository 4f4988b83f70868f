//! The guide's kernel for users of talc: a lock of their choice, and a second region.

#![no_std]
#![no_main]

extern crate alloc;

use runheap::LockedHeap;
use runheap_arch::IrqSpin;

#[global_allocator]
static HEAP: LockedHeap<IrqSpin> = LockedHeap::with_lock();

fn claim(region: &'static mut [core::mem::MaybeUninit<u8>]) {
    // SAFETY: the region is the heap's alone, for good.
    unsafe { HEAP.add_region(region.as_mut_ptr().cast(), region.len()) }.expect("it is too small");
}

runheap_arch::entry!(main);

fn main(mut boot: runheap_arch::Boot) {
    for bytes in [4 << 10, 1 << 20] {
        claim(boot.frames.take_region(bytes).expect("no RAM"));
    }
    let block = core::hint::black_box(alloc::vec![0_u8; 500_000]);
    defmt::info!("{} bytes are live", HEAP.stats().live_bytes);
    drop(block);
}
