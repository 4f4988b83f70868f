//! Firmware written for embedded-alloc, with a second heap for DMA, as the docs show it.

#![no_std]
#![no_main]

extern crate alloc;

use core::alloc::Layout;
use core::ptr::NonNull;

use runheap::LlffHeap as Heap; // was: embedded_alloc::LlffHeap

#[global_allocator]
static HEAP: Heap = Heap::empty();

fn init_heap() {
    // SAFETY: this runs once.
    unsafe { runheap::init!(HEAP, 2048) }
}

use allocator_api2::vec::Vec;
use runheap::FirmwareHeap;

static DMA: FirmwareHeap = FirmwareHeap::empty();

fn frame_for_dma(payload: &[u8]) -> Vec<u8, &'static FirmwareHeap> {
    let mut frame = Vec::new_in(&DMA);
    frame.extend_from_slice(payload);
    frame
}

runheap_arch::entry!(main);

fn main(mut boot: runheap_arch::Boot) {
    init_heap();
    DMA.init_from_slice(boot.frames.take_region(1024).expect("no RAM"));

    let payload = alloc::vec![7; 96];
    let frame = frame_for_dma(&payload);
    let start = NonNull::from(&frame[0]);
    assert!(DMA.owns(start) && !HEAP.owns(start));
    defmt::info!("{} used, {} free", HEAP.used(), HEAP.free());
    defmt::info!("{}", DMA.allocate(Layout::new::<[u8; 1000]>()).err());
    defmt::info!("{}", DMA.check());
}
