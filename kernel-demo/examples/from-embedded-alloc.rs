//! The guide's firmware for users of embedded-alloc.

#![no_std]
#![no_main]

extern crate alloc;

use runheap::LlffHeap as Heap;

#[global_allocator]
static HEAP: Heap = Heap::empty();

fn init_heap() {
    // SAFETY: this runs once.
    unsafe { runheap::init!(HEAP, 1024) };
}

runheap_arch::entry!(main);

fn main(_: runheap_arch::Boot) {
    init_heap();
    let block = core::hint::black_box(alloc::vec![0_u8; 320]);
    defmt::info!("{} bytes are live", HEAP.used());
    drop(block);
}
