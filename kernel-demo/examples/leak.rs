//! The guide's kernel with a leak.

#![no_std]
#![no_main]

extern crate alloc;

use alloc::boxed::Box;
use core::hint::black_box;

use runheap::LockedHeap;
use runheap::tags::{ByOwner, Holding, Tag, Tagged, Tags};
use runheap_arch::KernelContext;

type KernelTags = Tags<KernelContext, ByOwner<32, 1>>;
static TAGS: KernelTags = Tags::new();

#[global_allocator]
static HEAP: Tagged<LockedHeap, KernelTags> = Tagged::new(LockedHeap::empty(), &TAGS);

fn receive() {
    let _scope = TAGS.enter(Tag::new().origin("net"));
    Box::leak(black_box(Box::new([0_u8; 1500])));
}

fn find_leak(work: fn()) {
    let [mut first, mut second] = [[Holding::EMPTY; 32]; 2];
    let before = TAGS.snapshot(&mut first).expect("too many owners");
    work();
    let after = TAGS.snapshot(&mut second).expect("too many owners");
    for change in after.since(&before) {
        defmt::warn!("{=str} has kept {} bytes", &*change.origin, change.bytes);
    }
}

runheap_arch::entry!(main);

fn main(mut boot: runheap_arch::Boot) {
    let region = boot.frames.take_region(1 << 20).expect("no RAM");
    HEAP.lock().init_from_slice(region);
    find_leak(receive);
}
