//! Tags with the context that needs nothing of the boot code: on a PC, or on a Cortex-M3.

#![no_std]
#![no_main]

extern crate alloc;

use alloc::boxed::Box;
use core::hint::black_box;

use runheap::LockedHeap;
use runheap::tags::{BySite, Tag, Tagged, Tags};
use runheap_arch::OneCpu;

type Sites = Tags<OneCpu, BySite<16, 1>>;
static SITES: Sites = Tags::new();

#[global_allocator]
static HEAP: Tagged<LockedHeap, Sites> = Tagged::new(LockedHeap::empty(), &SITES);

runheap_arch::entry!(main);

fn main(mut boot: runheap_arch::Boot) {
    let region = boot.frames.take_region(8 << 10).expect("no RAM");
    HEAP.lock().init_from_slice(region);

    runheap_arch::tags::send_leaks("a reading", &SITES, read_sensor);
}

fn read_sensor() {
    let _scope = SITES.enter(Tag::new().origin("sensor"));
    Box::leak(black_box(Box::new([0_u8; 48])));
}
