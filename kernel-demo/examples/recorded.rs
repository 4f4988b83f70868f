//! Firmware whose heap is recorded, on any board.

#![no_std]
#![no_main]

extern crate alloc;

use alloc::{format, string::String, vec::Vec};

use runheap::FirmwareHeap;
use runheap::record::Recorder;
use runheap_arch::{Boot, ToRunnerWithSites};

#[global_allocator]
static HEAP: Recorder<FirmwareHeap, ToRunnerWithSites> =
    Recorder::new(FirmwareHeap::empty(), ToRunnerWithSites);

runheap_arch::entry!(main);

fn main(mut boot: Boot) {
    let region = boot.frames.take_region(4096).expect("no RAM");
    HEAP.region(region.as_ptr().addr(), region.len());
    HEAP.init_from_slice(region);

    let mut history: Vec<String> = Vec::new();
    for name in ["warm", "an hour later"] {
        for reading in 0..10 {
            history.push(format!("{reading} degrees"));
        }
        HEAP.mark(name);
    }
    defmt::info!("{} readings", history.len());
}
