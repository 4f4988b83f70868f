//! A kernel whose heap grows and gives pages back, as the docs show it. With the argument `touch`,
//! it then uses a block that it has freed.

#![no_std]
#![no_main]

extern crate alloc;

use alloc::vec;
use core::hint::black_box;

use runheap::{LockedHeap, Spin};
use runheap_arch::paging::{Balloon, PagedMemory};
use runheap_arch::x86_64::Frames;
use runheap_guest::argument;
use x86_64::VirtAddr;
use x86_64::structures::paging::{OffsetPageTable, Translate};

type Memory = PagedMemory<OffsetPageTable<'static>, Frames>;
static MEMORY: Memory = Memory::new();

#[global_allocator]
static HEAP: LockedHeap<Spin, &Memory, &Memory> = LockedHeap::with_parts(&MEMORY, &MEMORY);

fn init_heap(mapper: OffsetPageTable<'static>, frames: Frames) {
    // SAFETY: these are the active tables, there is one CPU, and nothing uses these addresses.
    unsafe { MEMORY.init(mapper, frames, VirtAddr::new(0x4000_0000_0000), 1 << 40) };
}

runheap_arch::entry!(main);

fn main(mut boot: runheap_arch::Boot) {
    let ring = boot.frames.take_region(Balloon::RING_BYTES).unwrap();
    let start = VirtAddr::from_ptr(ring.as_ptr());
    let address = boot.page_table.translate_addr(start).unwrap();
    // SAFETY: the ring is contiguous from that address, and nothing else uses PCI.
    let balloon = unsafe { Balloon::find(ring, address) };

    init_heap(boot.page_table, boot.frames);
    MEMORY.set_strict(argument("strict").is_some());

    let mut bytes = black_box(vec![1_u8; 8 << 20]);
    let stale = bytes.as_ptr().addr() + (4 << 20);
    // What is left of the block keeps its chunk, so that its pages are volatile, not released.
    bytes.truncate(if argument("release").is_some() {
        0
    } else {
        1 << 20
    });
    bytes.shrink_to_fit();

    HEAP.purge();
    match balloon {
        Ok(mut balloon) => defmt::info!("{} KiB reported", MEMORY.report_to(&mut balloon) >> 10),
        Err(error) => defmt::warn!("{=str}", error.as_str()),
    }

    if let Some(place) = argument("touch") {
        let address = stale + if place == "wild" { 1 << 30 } else { 0 };
        // SAFETY: the page is not present, which ends the run, or is volatile with its frame.
        unsafe { core::arch::asm!("mov byte ptr [{}], 0", in(reg) address) };
    }
    black_box(bytes);
}
