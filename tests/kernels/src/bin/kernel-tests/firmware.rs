//! The heaps that are locked by critical sections.

use core::alloc::{GlobalAlloc, Layout};
use core::hint::black_box;

use allocator_api2::alloc::Allocator;
use allocator_api2::boxed::Box;
use allocator_api2::vec::Vec;
use runheap::{AllocError, FirmwareHeap, TlsfHeap};
use runheap_guest::test;

use crate::heap::assert_empty_and_sound;
use crate::take_boot;

const BLOCK: Layout = Layout::new::<[u8; 32]>();

fn heap_of(bytes: usize) -> FirmwareHeap {
    let heap = FirmwareHeap::empty();
    heap.init_from_slice(take_boot().frames.take_region(bytes).unwrap());
    heap
}

#[test]
fn a_heap_refuses_until_it_has_memory() {
    let heap = TlsfHeap::empty();
    assert_eq!(heap.allocate(BLOCK), Err(AllocError::NoRoom));
    assert_eq!((heap.used(), heap.free(), heap.size()), (0, 0, 0));
}

#[test]
fn init_takes_a_region_of_any_alignment() {
    let region = take_boot().frames.take_region(1024).unwrap();
    let start = region.as_mut_ptr().expose_provenance();
    for skew in 0..16 {
        let heap = TlsfHeap::empty();
        // SAFETY: the region is ours, and the last heap is no longer used.
        unsafe { heap.init(start + skew, 1000) };
        heap.allocate(BLOCK).unwrap();
        assert_eq!((heap.used(), heap.free() + 32), (32, heap.size()));
        assert_eq!(heap.check(), Ok(()));
    }
}

#[test]
#[should_panic(expected = "already initialised")]
fn a_second_init_panics() {
    // SAFETY: it panics before it uses the bytes.
    unsafe { heap_of(256).init(4096, 256) };
}

#[test]
#[should_panic(expected = "at least two aligned words")]
fn an_init_with_no_bytes_panics() {
    // SAFETY: there are no bytes to use.
    unsafe { TlsfHeap::empty().init(4096, 0) };
}

#[test]
fn the_least_static_heap_serves_its_first_call_from_itself() {
    runheap::static_heap!(static TINY: [u8; 100]);

    let layout = Layout::new::<u64>();
    // SAFETY: the size is not zero.
    let block = unsafe { TINY.alloc(layout) };
    assert!(block.addr().wrapping_sub((&raw const TINY).addr()) < size_of_val(&TINY));
    // SAFETY: the block was just allocated with this layout.
    unsafe { TINY.dealloc(block, layout) };
    assert_eq!(*Box::new_in(7, &TINY), 7);
    assert_eq!((TINY.used(), TINY.stats().regions), (0, 1));
}

#[test]
fn a_vector_lives_and_fails_in_its_own_heap() {
    let heap = heap_of(1024);
    let mut numbers = Vec::new_in(&heap);
    (0..100_u32).for_each(|number| numbers.push(number));
    assert!(numbers.try_reserve(1024).is_err());
    assert_empty_and_sound();

    numbers.truncate(8);
    numbers.shrink_to_fit();
    assert_eq!(heap.used(), 32);
    assert!(black_box(numbers).into_iter().eq(0..8));
    assert_eq!((heap.used(), heap.check()), (0, Ok(())));
}

#[test]
fn boxes_of_no_bytes_leave_the_heap_alone() {
    let heap = heap_of(1024);
    drop(Box::new_in((), &heap));
    drop(Vec::<u32, _>::new_in(&heap).into_boxed_slice());
    drop(Vec::<u32, _>::with_capacity_in(8, &heap).into_boxed_slice());
    assert_eq!((heap.used(), heap.check()), (0, Ok(())));
}

#[test]
fn a_block_keeps_its_bytes_as_its_alignment_changes() {
    let heap = heap_of(2048);
    let (wide, none) = (
        Layout::from_size_align(64, 256).unwrap(),
        Layout::new::<()>(),
    );
    let block = heap.allocate(BLOCK).unwrap();
    // SAFETY: each call gets the live block and its layout, and only written bytes are read.
    unsafe {
        block.write_bytes(9, 32);
        let block = heap.grow(block, BLOCK, wide).unwrap().cast::<[u8; 32]>();
        assert_eq!((block.addr().get() % 256, block.read()), (0, [9; 32]));
        let block = heap.shrink(block.cast(), wide, none).unwrap();
        heap.deallocate(block.cast(), none);
    }
    assert_eq!((heap.used(), heap.check()), (0, Ok(())));
}

#[test]
fn firmware_heaps_of_every_size_agree_with_the_shadow() {
    let mut boot = take_boot();
    let room = (boot.frames.free_bytes() / 16 * 15).min(2 << 20);
    let memory = boot.frames.take_region(room).unwrap();
    let mut allocations = 0;
    for seed in 0..40 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let least = 160 << (seed % 14);
        let bytes = rng.usize(..16)..(rng.usize(least..2 * least) + 16).min(room);
        defmt::info!("{} bytes, seed {}", bytes.len(), seed);
        let stats = crate::shadow::run(&mut memory[bytes], 400, |bound| rng.usize(..bound));
        allocations += stats.allocations;
    }
    assert!(allocations > 2000);
}
