//! Page advice and growth on the real page tables, with few enough frames to run out of.

use alloc::vec::Vec;
use core::alloc::{GlobalAlloc, Layout};
use core::ptr::NonNull;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::{iter, slice};

use fastrand::Rng;
use runheap::{AllocError, LockedHeap, NoSource, PageAdvice, PurgePolicy, Refused, Source, Spin};
use runheap_arch::Frames;
use runheap_arch::paging::{
    Balloon, BalloonError, FrameReporter, PagedMemory, flush_this_cpu, is_use_after_free,
};
use runheap_guest::test;
use x86_64::instructions::interrupts;
use x86_64::structures::paging::frame::PhysFrameRange;
use x86_64::structures::paging::page::PageRange;
use x86_64::structures::paging::{
    FrameAllocator, FrameDeallocator, OffsetPageTable, Page, PageTableFlags, PhysFrame, Translate,
};
use x86_64::{PhysAddr, VirtAddr};

use crate::take_boot;

const MIB: usize = 1 << 20;
const PAGES_IN_MIB: usize = 256;
const AREA: VirtAddr = VirtAddr::new(0x4000_0000_0000);

type Memory = PagedMemory<OffsetPageTable<'static>, Frames>;
type Heap<S> = LockedHeap<Spin, &'static Memory, S>;

static MEMORY: Memory = Memory::with_shootdown(counted_flush, || panic!("the lock is taken"));
static FLUSHES: AtomicU64 = AtomicU64::new(0);

fn counted_flush(pages: PageRange) {
    assert!(!interrupts::are_enabled());
    FLUSHES.fetch_add(1, Relaxed);
    flush_this_cpu(pages);
}

/// Starts `MEMORY` with this many MiB of frames.
fn start(mebibytes: usize) {
    let mut boot = take_boot();
    while boot.frames.free_bytes() > mebibytes * MIB {
        boot.frames.allocate_frame();
    }
    // SAFETY: the tables are active, the addresses are unused, and there is one CPU.
    unsafe { MEMORY.init(boot.page_table, boot.frames, AREA, 1 << 40) };
}

fn heap_with<S: Source>(source: S) -> Heap<S> {
    // SAFETY: `MEMORY` governs the pages that it maps.
    let heap = unsafe { Heap::with_parts(&MEMORY, source) };
    heap.set_purge_policy(PurgePolicy::MANUAL);
    heap
}

/// A heap of 9 MiB, in which a block of 8 MiB has been filled, freed and purged.
fn purged_heap(strict: bool) -> (Heap<NoSource>, *mut u8) {
    start(12);
    MEMORY.set_strict(strict);
    let (heap, region) = (heap_with(NoSource), MEMORY.map_region(9 * MIB).unwrap());
    // SAFETY: the region is new, and the advice governs it.
    unsafe { heap.add_region(region.as_ptr().cast(), region.len()) }.unwrap();
    let middle = Block::new(&heap, 8 * MIB, 1).unwrap().bytes[4 * MIB..].as_mut_ptr();
    assert!(heap.purge() > 7 * MIB);
    (heap, middle)
}

/// A block that is filled with one value, and checks when it is dropped that it still is.
struct Block<'a, S: Source> {
    heap: &'a Heap<S>,
    bytes: &'a mut [u8],
    value: u8,
}

fn layout(len: usize) -> Layout {
    Layout::from_size_align(len, 8).unwrap()
}

impl<'a, S: Source> Block<'a, S> {
    fn new(heap: &'a Heap<S>, len: usize, value: u8) -> Result<Self, AllocError> {
        let start = heap.allocate(layout(len))?;
        // SAFETY: the block is new, and this long.
        let bytes = unsafe {
            start.write_bytes(value, len);
            slice::from_raw_parts_mut(start.as_ptr(), len)
        };
        Ok(Self { heap, bytes, value })
    }
}

impl<S: Source> Drop for Block<'_, S> {
    fn drop(&mut self) {
        assert!(self.bytes.iter().step_by(509).all(|&it| it == self.value));
        let layout = layout(self.bytes.len());
        // SAFETY: `new` allocated it with this layout.
        unsafe { self.heap.dealloc(self.bytes.as_mut_ptr(), layout) };
    }
}

fn with_parts<T>(f: impl FnOnce(&OffsetPageTable<'static>, &mut Frames) -> T) -> T {
    // SAFETY: `f` cannot change the tables.
    unsafe { MEMORY.with_parts(|mapper, frames| f(mapper, frames)) }.unwrap()
}

fn frame_of(pointer: *mut u8) -> Option<PhysAddr> {
    with_parts(|mapper, _| mapper.translate_addr(VirtAddr::from_ptr(pointer)))
}

fn in_window(address: PhysAddr) -> *mut u8 {
    with_parts(|mapper, _| (mapper.phys_offset() + address.as_u64()).as_mut_ptr())
}

/// Takes frames as a kernel would, and writes all over each.
fn take_frames(most: usize) -> Vec<PhysFrame> {
    let frames = iter::from_fn(|| (&MEMORY).allocate_frame()).take(most);
    // SAFETY: the frame is ours, and the window maps it.
    let scribble =
        |it: &PhysFrame| unsafe { in_window(it.start_address()).write_bytes(0xee, 4096) };
    frames.inspect(scribble).collect()
}

fn give_frames(frames: Vec<PhysFrame>) {
    for frame in frames {
        // SAFETY: `take_frames` took it, and nothing uses it.
        unsafe { (&MEMORY).deallocate_frame(frame) };
    }
}

#[test]
fn volatile_pages_keep_their_frames_while_there_are_others() {
    let (heap, middle) = purged_heap(false);
    let frame = frame_of(middle).unwrap();
    assert_eq!(
        MEMORY.reclaimable_frames(),
        heap.stats().pages.volatile_pages
    );
    take_frames(2 * PAGES_IN_MIB);
    let _again = Block::new(&heap, 8 * MIB, 2).unwrap();
    assert_eq!(frame_of(middle), Some(frame));
    assert_eq!((MEMORY.reclaimable_frames(), FLUSHES.load(Relaxed)), (0, 0));
}

fn frames_run_out_and_come_back(strict: bool) {
    let (heap, middle) = purged_heap(strict);
    let live = Block::new(&heap, MIB, 2).unwrap();
    let mut frames = take_frames(usize::MAX);
    assert!(frames.len() > 9 * PAGES_IN_MIB);
    assert_eq!((frame_of(middle), MEMORY.reclaimable_frames()), (None, 0));
    assert!((1..40).contains(&FLUSHES.load(Relaxed)), "one for a batch");

    // Too few for the request, which must not keep them.
    give_frames(frames.split_off(frames.len() - 100));
    let volatile = heap.stats().pages.volatile_pages;
    let refused = Block::new(&heap, 4 * MIB, 3).err();
    assert_eq!(refused, Some(AllocError::PagesRefused));
    // The heap may have moved a table of its own meanwhile.
    let spare = MEMORY.reclaimable_frames() + with_parts(|_, frames| frames.free_bytes()) / 4096;
    assert_eq!(spare + volatile, 100 + heap.stats().pages.volatile_pages);
    heap.check().unwrap();

    give_frames(frames);
    drop((Block::new(&heap, 7 * MIB, 4).unwrap(), live));
    heap.check().unwrap();
}

#[test]
fn volatile_pages_lose_their_frames_when_frames_run_out() {
    frames_run_out_and_come_back(false);
}

#[test]
fn they_do_in_strict_mode_too() {
    frames_run_out_and_come_back(true);
}

#[test]
fn a_page_with_a_new_frame_no_longer_reaches_its_old_one() {
    let (heap, _) = purged_heap(false);
    // Few enough pages that the TLB still holds them all.
    drop(Block::new(&heap, 64 << 10, 2));
    heap.purge();
    let own = take_frames(with_parts(|_, frames| frames.free_bytes()) / 4096);
    let taken = take_frames(32);
    give_frames(own);
    let _block = Block::new(&heap, 64 << 10, 3).unwrap();
    for frame in taken {
        // SAFETY: the frame is ours, and was filled.
        assert_eq!(unsafe { in_window(frame.start_address()).read() }, 0xee);
    }
}

#[test]
fn reclaimed_frames_go_to_the_kernels_own_allocator() {
    let (heap, _) = purged_heap(false);
    let free = || with_parts(|_, frames| frames.free_bytes()) / 4096;
    let (before, volatile) = (free(), heap.stats().pages.volatile_pages);
    assert_eq!(MEMORY.reclaim(10), 10);
    assert_eq!(MEMORY.reclaim(usize::MAX), volatile - 10);
    assert_eq!(free(), before + volatile);
}

#[test]
fn the_kernels_own_page_tables_can_come_from_volatile_pages() {
    purged_heap(false);
    let frames = take_frames(with_parts(|_, frames| frames.free_bytes()) / 4096);
    let page = Page::containing_address(VirtAddr::new(0x5000_0000_0000));
    // SAFETY: the page and the frame are unused, and the frame was filled.
    unsafe {
        MEMORY
            .map_to(page, frames[0], PageTableFlags::PRESENT)
            .unwrap();
        assert_eq!(page.start_address().as_ptr::<u8>().read(), 0xee);
    }
}

#[test]
fn a_heap_grows_until_frames_run_out_and_again_after_it_is_emptied() {
    start(24);
    let heap = heap_with(&MEMORY);
    for round in 0..3 {
        let blocks: Vec<_> = iter::from_fn(|| Block::new(&heap, MIB, round).ok()).collect();
        assert!(blocks.len() >= 21, "{}", blocks.len());
        heap.check().unwrap();
        drop(blocks);
        heap.purge();
        assert_eq!(heap.stats().source_chunks, 0);
        assert!(MEMORY.reclaimable_frames() > 23 * PAGES_IN_MIB);
    }
    assert!(!is_use_after_free(AREA + 64 * MIB as u64), "addresses leak");
}

#[test]
fn a_hopeless_request_fails_and_costs_no_frames() {
    assert!(MEMORY.map_region(1).is_none(), "before `init`");
    start(12);
    let heap = heap_with(&MEMORY);
    for len in [13 * MIB, 1 << 39, 1 << 41, isize::MAX as usize - 7] {
        assert_eq!(heap.allocate(layout(len)), Err(AllocError::NoRoom));
    }
    assert!(Block::new(&heap, 11 * MIB, 1).is_ok());
}

#[test]
fn no_live_byte_is_lost_while_a_heap_and_a_kernel_compete_for_frames() {
    start(8);
    // SAFETY: `MEMORY` governs the pages that it maps.
    let heap = unsafe { Heap::with_parts(&MEMORY, &MEMORY) };
    let mut blocks: Vec<_> = (0..48).map(|_| None).collect();
    let (mut frames, mut rng) = (Vec::new(), Rng::with_seed(1));
    let mut below = |bound| rng.usize(..bound);
    for step in 0..2000 {
        match below(40) {
            0 => frames.extend(take_frames(below(1500))),
            1 => give_frames(core::mem::take(&mut frames)),
            2 => MEMORY.set_strict(below(2) == 0),
            3..6 => drop(heap.purge()),
            _ => {
                let limit = 1 << (6 + below(14));
                blocks[below(48)] = Block::new(&heap, 1 + below(limit), step as u8).ok();
            }
        }
    }
    heap.check().unwrap();
    let stats = heap.stats();
    assert!(stats.failures > 0 && stats.pages.advice_refusals > 0);
    assert!(stats.pages.refaulted_pages > 1000);
}

#[test]
fn interrupts_are_masked_inside_and_left_as_they_were() {
    start(8);
    interrupts::enable();
    assert!(!with_parts(|_, _| interrupts::are_enabled()));
    assert!(interrupts::are_enabled());
    interrupts::disable();
    with_parts(|_, _| ());
    assert!(!interrupts::are_enabled());
}

#[test]
#[should_panic(expected = "the lock is taken")]
fn a_cpu_that_waits_for_the_lock_calls_relax() {
    start(8);
    with_parts(|_, _| MEMORY.reclaimable_frames());
}

/// Takes this many reports, and then refuses.
struct Host(usize);

// SAFETY: it does nothing to the frames.
unsafe impl FrameReporter for Host {
    unsafe fn report(&mut self, _: &[PhysFrameRange]) -> Result<(), Refused> {
        self.0 = self.0.checked_sub(1).ok_or(Refused)?;
        Ok(())
    }
}

#[test]
fn each_frame_is_reported_once_and_a_refused_one_is_tried_again() {
    let (heap, _) = purged_heap(true);
    let volatile = heap.stats().pages.volatile_pages * 4096;
    assert_eq!(MEMORY.report_to(&mut Host(0)), 0);
    assert_eq!(MEMORY.report_to(&mut Host(9)), volatile);
    assert_eq!(MEMORY.report_to(&mut Host(9)), 0);
    drop(Block::new(&heap, MIB, 2));
    let purged = heap.purge();
    assert_eq!(MEMORY.report_to(&mut Host(9)), purged);
}

/// Simulates QEMU on a host with larger pages: it passes over a range that is not aligned to them.
struct LargePages {
    page_bytes: usize,
    dropped_bytes: usize,
}

// SAFETY: it does nothing to the frames.
unsafe impl FrameReporter for LargePages {
    unsafe fn report(&mut self, frames: &[PhysFrameRange]) -> Result<(), Refused> {
        for range in frames {
            let [start, end] = [range.start, range.end].map(|it| it.start_address().as_u64());
            if (start | end).is_multiple_of(self.page_bytes as u64) {
                self.dropped_bytes += (end - start) as usize;
            }
        }
        Ok(())
    }

    fn host_page_bytes(&self) -> usize {
        self.page_bytes
    }
}

/// The bytes that are counted as reported, and those that such a host drops.
fn report_in_pages_of(page_bytes: usize) -> (usize, usize) {
    let mut host = LargePages {
        page_bytes,
        dropped_bytes: 0,
    };
    (MEMORY.report_to(&mut host), host.dropped_bytes)
}

#[test]
fn only_what_a_host_with_larger_pages_drops_is_counted_and_the_rest_waits() {
    start(48);
    let (heap, region) = (heap_with(NoSource), MEMORY.map_region(40 * MIB).unwrap());
    // SAFETY: the region is new, and the advice governs it.
    unsafe { heap.add_region(region.as_ptr().cast(), region.len()) }.unwrap();
    drop(Block::new(&heap, 39 * MIB, 1).unwrap());
    let mut left = heap.purge();

    let (counted, dropped) = report_in_pages_of(64 << 10);
    assert_eq!(counted, dropped);
    assert!(counted > left / 10 * 9, "{counted} of {left}");
    assert_eq!(report_in_pages_of(64 << 10), (0, 0));
    left -= counted;
    let (counted, dropped) = report_in_pages_of(16 << 10);
    assert!(counted > 0 && counted == dropped);
    left -= counted;
    assert_eq!(report_in_pages_of(4096), (left, left));
}

#[test]
fn a_page_of_the_hosts_is_reported_again_when_one_of_its_frames_has_been_used() {
    let (_heap, middle) = purged_heap(false);
    report_in_pages_of(64 << 10);
    // Away from the frame of a page table, which keeps its whole page of the host's.
    let address = middle.map_addr(|it| it.next_multiple_of(2 * MIB) - MIB);
    let page = NonNull::slice_from_raw_parts(NonNull::new(address).unwrap(), 4096);
    // SAFETY: the page is volatile, and is so again before the heap is used.
    unsafe {
        MEMORY.make_non_volatile(page).unwrap();
        MEMORY.make_volatile(page).unwrap();
    }
    assert_eq!(report_in_pages_of(64 << 10), (4096, 64 << 10));
}

fn balloon(ring_bytes: usize) -> Result<Balloon, BalloonError> {
    let ring = with_parts(|_, frames| frames.take_region(ring_bytes)).unwrap();
    let address = frame_of(ring.as_mut_ptr().cast()).unwrap();
    // SAFETY: a region is contiguous, and nothing else here uses PCI.
    unsafe { Balloon::find(ring, address) }
}

#[test]
fn the_balloon_takes_scattered_volatile_frames_and_no_live_ones() {
    let (heap, _) = purged_heap(false);
    assert_eq!(balloon(4096).err(), Some(BalloonError::BadRing));
    let mut balloon = balloon(Balloon::RING_BYTES).unwrap();
    let pair = |_| (Block::new(&heap, 20_000, 2), Block::new(&heap, 20_000, 3));
    let (live, freed): (Vec<_>, Vec<_>) = (0..200).map(pair).unzip();
    drop(freed);
    heap.purge();

    let volatile = heap.stats().pages.volatile_pages * 4096;
    let reported = MEMORY.report_to(&mut balloon);
    match balloon.host_page_bytes() {
        4096 => assert_eq!(reported, volatile),
        _ => assert!((1..volatile).contains(&reported)),
    }
    drop(live);
    assert!(Block::new(&heap, 8 * MIB, 4).is_ok());
}

#[test]
fn the_balloon_finds_out_what_the_host_drops_and_trims_a_range_to_its_pages() {
    const LARGE: usize = 64 << 10;
    start(12);
    let mut balloon = balloon(Balloon::RING_BYTES).unwrap();
    let region = with_parts(|_, frames| frames.take_region(4 * LARGE)).unwrap();
    let start = region.as_mut_ptr().cast::<u8>();
    let start = start.map_addr(|it| it.next_multiple_of(LARGE));
    let first = PhysFrame::containing_address(frame_of(start).unwrap());
    // Reports these of 48 frames, and has a bit for each that the host has dropped.
    let dropped = |balloon: &mut Balloon, from, to| {
        // SAFETY: the frames are within the region, which nothing else uses.
        unsafe {
            start.write_bytes(1, 3 * LARGE);
            (balloon.report(&[PhysFrame::range(first + from, first + to)])).unwrap();
            let is_zero = |&frame: &usize| start.add(4096 * frame).read_volatile() == 0;
            (0..48).filter(is_zero).map(|it| 1_u64 << it).sum::<u64>()
        }
    };
    let zeroes = dropped(&mut balloon, 16, 32) != 0;
    let drops_one = dropped(&mut balloon, 1, 2) == 0b10;
    assert_eq!(balloon.host_page_bytes() == 4096, drops_one);
    balloon.set_host_page_bytes(LARGE);
    let middle = if zeroes { 0xffff << 16 } else { 0 };
    assert_eq!(dropped(&mut balloon, 1, 47), middle);
}

#[test]
fn idle_memory_goes_back_so_that_a_larger_chunk_can_be_had() {
    start(12);
    let heap = heap_with(&MEMORY);
    drop(Block::new(&heap, 7 * MIB, 1).unwrap());
    assert!(Block::new(&heap, 9 * MIB, 2).is_ok());
}

#[test]
fn frames_that_the_hook_frees_are_used_to_grow() {
    static HOARD: spin::Mutex<Vec<PhysFrame>> = spin::Mutex::new(Vec::new());
    start(8);
    *HOARD.lock() = take_frames(6 * PAGES_IN_MIB);
    let heap = heap_with(&MEMORY);
    heap.set_pressure_hook(Some(|_| {
        let frames = core::mem::take(&mut *HOARD.lock());
        let any = !frames.is_empty();
        give_frames(frames);
        any
    }));
    assert!(Block::new(&heap, 4 * MIB, 1).is_ok());
}
