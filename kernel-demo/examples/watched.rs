//! The example in the manual of the working-set tool.

#![no_std]
#![no_main]

extern crate alloc;

use runheap::LockedHeap;
use runheap::tags::{ByOwner, Tag, Tagged, Tags};
use runheap_arch::working_set::{Config, Probe, Snapshots, Watched, snapshot};
use runheap_arch::{Boot, KernelContext};

type MyTags = Tags<Watched<KernelContext>, ByOwner<64>>;
static TAGS: MyTags = Tags::new();

#[global_allocator]
static HEAP: Tagged<LockedHeap, MyTags> = Tagged::new(LockedHeap::empty(), &TAGS);

runheap_arch::entry!(main);

fn main(mut boot: Boot) {
    let mut probe = Probe::new(&mut boot, 8 << 20).expect("no probe");

    let region = boot.frames.take_region(8 << 20).expect("no RAM");
    HEAP.lock().init_from_slice(region);
    let scope = TAGS.enter(Tag::new().origin("disk cache"));
    let mut cache = alloc::vec![1_u8; 1 << 20];
    drop(scope);

    let config = Config::new().snapshots(Snapshots::OnCall);
    let measurement = probe.start(config).expect("no measurement");
    for step in 1..=16 {
        core::hint::black_box(&mut cache[..step << 14]).fill(0);
        snapshot();
    }
    measurement.finish().send_with_tags("refilling", &TAGS);
}
