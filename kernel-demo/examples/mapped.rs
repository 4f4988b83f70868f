//! A kernel that sends what a report draws, as the docs show it.

#![no_std]
#![no_main]

extern crate alloc;

use alloc::vec;
use alloc::vec::Vec;

use runheap::{LockedHeap, Scale};
use runheap_arch::{Boot, send_heap_map};

#[global_allocator]
static HEAP: LockedHeap = LockedHeap::empty();

runheap_arch::entry!(main);

fn main(mut boot: Boot) {
    let region = boot.frames.take_region(4 << 20).expect("no RAM");
    HEAP.lock().init_from_slice(region);

    let mut buffers: Vec<_> = (0..64).map(|n| vec![n; 20_000]).collect();
    send_heap_map("kernel", "filled", HEAP.page_map());

    buffers.retain(|buffer: &Vec<u8>| buffer[0].is_multiple_of(4));
    send_heap_map("kernel", "thinned", HEAP.page_map());
    runheap_arch::tags::send_chunks("thinned", HEAP.chunks(Scale::RUNS));

    assert!(runheap_guest::argument("crash").is_none(), "<script>");
}
