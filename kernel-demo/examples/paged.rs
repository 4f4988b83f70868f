//! A kernel whose heap grows and gives pages back, as the docs show it. With the argument `touch`,
//! it then uses a block that it has freed.

#![no_std]
#![no_main]

extern crate alloc;

use alloc::vec;
use alloc::vec::Vec;
use core::hint::black_box;

use runheap::{AllocError, LockedHeap, PurgePolicy, Purgeable, Spin};
use runheap_arch::paging::{Balloon, BalloonError, PagedMemory};
use runheap_arch::{Boot, Frames};
use runheap_guest::argument;
use spin::Mutex;
use x86_64::VirtAddr;
use x86_64::structures::paging::{OffsetPageTable, Translate};

type Memory = PagedMemory<OffsetPageTable<'static>, Frames>;
static MEMORY: Memory = Memory::new();

#[global_allocator]
static HEAP: LockedHeap<Spin, &Memory, &Memory> =
    // SAFETY: `MEMORY` governs the pages that it maps.
    unsafe { LockedHeap::with_parts(&MEMORY, &MEMORY) };

fn init_heap(mapper: OffsetPageTable<'static>, frames: Frames) {
    // SAFETY: these are the active tables, there is one CPU, and nothing uses these addresses.
    unsafe { MEMORY.init(mapper, frames, VirtAddr::new(0x4000_0000_0000), 1 << 40) };
}

fn find_balloon(boot: &mut Boot) -> Result<Balloon, BalloonError> {
    let ring = boot.frames.take_region(Balloon::RING_BYTES).unwrap();
    let start = VirtAddr::from_ptr(ring.as_ptr());
    let address = boot.page_table.translate_addr(start).unwrap();
    // SAFETY: the ring is contiguous from that address, and nothing else uses PCI.
    unsafe { Balloon::find(ring, address) }
}

fn give_back(balloon: Result<&mut Balloon, &mut BalloonError>) {
    HEAP.purge();
    match balloon {
        Ok(balloon) => defmt::info!("{} KiB reported", MEMORY.report_to(balloon) >> 10),
        Err(error) => defmt::warn!("{}", defmt::Display2Format(error)),
    }
}

fn keep_less() {
    HEAP.set_purge_policy(PurgePolicy::DEFAULT.floor_bytes(256 << 10));
}

fn first_byte(sector: &mut Purgeable<'_>) -> Result<u8, AllocError> {
    let mut bytes = sector.pin()?;
    if !bytes.survived() {
        read_from_disk(&mut bytes);
    }
    Ok(bytes[0])
}

static CACHE: Mutex<Option<Vec<u8>>> = Mutex::new(None);

fn drop_caches_under_pressure() {
    HEAP.set_pressure_hook(Some(|_layout| {
        CACHE.try_lock().and_then(|mut it| it.take()).is_some()
    }));
}

fn read_from_disk(bytes: &mut [u8]) {
    defmt::info!("reading the disk");
    bytes.fill(7);
}

runheap_arch::entry!(main);

fn main(mut boot: Boot) {
    let mut balloon = find_balloon(&mut boot);
    let over_half_of_ram = boot.frames.free_bytes() / 5 * 3;
    init_heap(boot.page_table, boot.frames);
    MEMORY.set_strict(argument("strict").is_some());
    keep_less();

    if argument("pressure").is_some() {
        drop_caches_under_pressure();
        let mut sector = HEAP.purgeable(512).unwrap();
        for _ in 0..2 {
            assert_eq!(first_byte(&mut sector), Ok(7));
        }
        *CACHE.lock() = Some(Vec::with_capacity(over_half_of_ram));
        black_box(Vec::<u8>::with_capacity(over_half_of_ram));
        assert!(CACHE.lock().is_none());
        assert_eq!(first_byte(&mut sector), Ok(7));
    }

    let mut bytes = black_box(vec![1_u8; 8 << 20]);
    let stale = bytes.as_ptr().addr() + (4 << 20);
    // What is left of the block keeps its chunk, so that its pages are volatile, not released.
    bytes.truncate(argument("release").map_or(1 << 20, |_| 0));
    bytes.shrink_to_fit();
    give_back(balloon.as_mut());

    if let Some(place) = argument("touch") {
        let address = stale + if place == "wild" { 1 << 30 } else { 0 };
        // SAFETY: the page is not present, which ends the run, or is volatile with its frame.
        unsafe { core::arch::asm!("mov byte ptr [{}], 0", in(reg) address) };
    }
    black_box(bytes);
}
