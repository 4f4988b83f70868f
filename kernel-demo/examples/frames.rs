//! A kernel whose heap, page tables and devices all take their memory from one frame allocator.

#![no_std]
#![no_main]

extern crate alloc;

use alloc::vec;

use runheap::frames::{Request, SharedFrames};
use runheap::{LockedHeap, NoAdvice};
use runheap_arch::paging::{Balloon, report_free_frames};
use runheap_arch::x86_64::cpu;
use runheap_arch::{Boot, IrqSpin};
use x86_64::VirtAddr;
use x86_64::structures::paging::{
    FrameAllocator, FrameDeallocator, PhysFrame, Size2MiB, Translate,
};

static FRAMES: SharedFrames<IrqSpin> = SharedFrames::new(|| cpu::current().index());

#[global_allocator]
static HEAP: LockedHeap<IrqSpin, NoAdvice, &SharedFrames<IrqSpin>> =
    LockedHeap::with_source(&FRAMES);

runheap_arch::entry!(main);

fn main(boot: Boot) {
    let map = boot.frames.into_map();
    FRAMES.init(map).expect("it is new");

    let ring = Request::bytes(48 << 10).aligned(64 << 10).below(1 << 32);
    let address = FRAMES.allocate(ring).expect("no low memory");
    // SAFETY: no device uses the ring any more.
    unsafe { FRAMES.free(address, ring.count()) }.expect("it was allocated");

    let large: PhysFrame<Size2MiB> = (&FRAMES).allocate_frame().expect("no large frame");
    // SAFETY: it is mapped nowhere.
    unsafe { (&FRAMES).deallocate_frame(large) };

    let before = FRAMES.stats().free_frames;
    let taken_mib = || (before - FRAMES.stats().free_frames) / 256;
    let buffer = core::hint::black_box(vec![1_u8; 20 << 20]);
    defmt::info!("the heap has taken {} MiB", taken_mib());
    drop(buffer);
    HEAP.purge();
    defmt::info!("and now {} MiB", taken_mib());

    let ring = FRAMES.take_region(Balloon::RING_BYTES).expect("no RAM");
    let address = boot
        .page_table
        .translate_addr(VirtAddr::from_ptr(ring.as_ptr()));
    // SAFETY: a region is contiguous, and nothing else in this kernel uses PCI.
    let balloon = unsafe { Balloon::find(ring, address.expect("it is mapped")) };
    let mut balloon = balloon.expect("no balloon");
    let bytes = report_free_frames(&FRAMES, &mut balloon);
    defmt::info!("the host may have {} MiB", bytes >> 20);
    let again = report_free_frames(&FRAMES, &mut balloon);
    defmt::info!("and then {} MiB", again >> 20);
}
