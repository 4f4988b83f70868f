//! A kernel that hunts its own leaks, as the docs show it.

#![no_std]
#![no_main]

extern crate alloc;

use alloc::{boxed::Box, format, vec, vec::Vec};
use core::{hint::black_box, mem};

use runheap::tags::{BySite, Holding, Query, Tag, Tagged, Tags};
use runheap::{Scale, SmpHeap};
use runheap_arch::{Boot, KernelContext, KernelCpus};

type KernelTags = Tags<KernelContext, BySite<256, 4>>;

static TAGS: KernelTags = Tags::new();

#[global_allocator]
static HEAP: Tagged<SmpHeap<KernelCpus>, KernelTags> =
    Tagged::new(SmpHeap::new(KernelCpus::new()), &TAGS);

runheap_arch::entry!(main);

fn main(mut boot: Boot) {
    let region = boot.frames.take_region(8 << 20).expect("no RAM");
    // SAFETY: the region is the heap's alone, for good.
    unsafe { HEAP.add_region(region.as_mut_ptr().cast(), region.len()) }.unwrap();

    runheap_arch::set_panic_hook(|_| report_failure());
    hunt();
    survey();
    if runheap_guest::argument("hoard").is_some() {
        hoard();
    }
}

fn serve(request: u32) {
    let _scope = TAGS.enter(Tag::new().origin("httpd").kind("request"));
    let header = Box::new([request; 100]);
    let mut cookies = black_box(Vec::new());
    cookies.push(black_box(u64::from(request)));
    let reply = format!("{request:>20}");
    let scratch = vec![0u8; 5000];
    // All but the scratch leaks.
    mem::forget(black_box((header, cookies, reply)));
    drop(black_box(scratch));
}

fn hunt() {
    let [mut first, mut second] = [(); 2].map(|()| vec![Holding::EMPTY; 256]);
    serve(0);
    let before = TAGS.snapshot(&mut first).unwrap();
    (1..=black_box(100)).for_each(serve);
    let after = TAGS.snapshot(&mut second).unwrap();
    runheap_arch::tags::send_changes("100 requests", after.since(&before));
}

fn survey() {
    let _scope = TAGS.enter(Tag::new().origin("<b>\x1b[2J"));
    let _block = black_box(Box::new(0u8));

    for group in TAGS.histograms(Query::new()).unwrap() {
        defmt::info!("{=str} holds {} bytes", &group.holder, group.bytes);
    }
    let query = Query::new().per_site().scale(Scale::new(16, 8).unwrap());
    runheap_arch::tags::send_histograms("by site", TAGS.histograms(query).unwrap());
    runheap_arch::tags::send_chunks("chunk", HEAP.chunks(Scale::RUNS));
}

fn hoard() {
    let _scope = TAGS.enter(Tag::new().origin("fs").kind("cache"));
    loop {
        mem::forget(black_box(vec![1u8; 100_000]));
    }
}

fn report_failure() {
    if let Some(report) = HEAP.last_failure() {
        defmt::error!("{}", defmt::Display2Format(&report));
    }
}
