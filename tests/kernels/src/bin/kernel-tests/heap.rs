//! runheap as a kernel's global allocator. Sizes scale with the board's heap.

use alloc::alloc::{Layout, alloc, alloc_zeroed, dealloc};
use alloc::boxed::Box;
use alloc::collections::TryReserveError;
use alloc::vec;
use alloc::vec::Vec;
use core::hint::black_box;
use core::slice;

use fastrand::Rng;
use runheap_guest::test;

use crate::{HEAP, HEAP_BYTES, take_boot};

pub(crate) fn assert_empty_and_sound() {
    HEAP.check().expect("the heap failed its audit");
    assert_eq!(HEAP.stats().live_bytes, 0);
}

#[test]
fn real_programs_give_their_known_answers_and_free_everything() {
    for workload in runheap_workloads::ALL {
        assert_eq!((workload.run)(), workload.expected, "{}", workload.name);
        assert_empty_and_sound();
    }
}

#[test]
fn a_vector_keeps_its_contents_as_it_grows_and_shrinks() -> Result<(), TryReserveError> {
    let count = HEAP_BYTES as u32 / 64;
    let mut numbers = Vec::new();
    for number in 0..count {
        numbers.try_reserve(1)?;
        numbers.push(number);
    }
    assert!(numbers.iter().copied().eq(0..count));
    numbers.truncate(10);
    numbers.shrink_to_fit();
    assert!(black_box(numbers).into_iter().eq(0..10));
    assert_empty_and_sound();
    Ok(())
}

#[test]
fn every_alignment_up_to_an_eighth_of_the_heap_is_met() {
    for align in (0..=(HEAP_BYTES / 8).ilog2()).map(|shift| 1 << shift) {
        let layout = Layout::from_size_align(24, align).unwrap();
        // SAFETY: the size is not zero.
        let block = black_box(unsafe { alloc(layout) });
        assert!(
            !block.is_null() && block.addr() % align == 0,
            "{block:p} for {align}"
        );
        // SAFETY: the block was just allocated with this layout.
        unsafe { dealloc(block, layout) };
    }
    assert_empty_and_sound();
}

#[test]
fn zeroed_blocks_are_zero_where_others_were_before() {
    for size in [8, 200, 5000.min(HEAP_BYTES / 2), HEAP_BYTES / 32] {
        drop(black_box(vec![0xa5_u8; size]));
        let layout = Layout::array::<u8>(size).unwrap();
        // SAFETY: the size is not zero.
        let block = black_box(unsafe { alloc_zeroed(layout) });
        assert!(!block.is_null());
        // SAFETY: the block is live and initialised, and is freed with its own layout.
        unsafe {
            assert!(
                slice::from_raw_parts(block, size)
                    .iter()
                    .all(|&byte| byte == 0)
            );
            dealloc(block, layout);
        }
    }
}

#[test]
fn churn_leaves_every_live_block_as_it_was() {
    let (count, most_doublings) = if HEAP_BYTES < 1 << 20 {
        (23, 3)
    } else {
        (251, 11)
    };
    let mut slots: Vec<Box<[u8]>> = vec![Box::default(); count];
    let mut rng = Rng::with_seed(1);
    for _ in 0..30_000 {
        let slot = rng.usize(..slots.len());
        assert!(slots[slot].iter().all(|&byte| usize::from(byte) == slot));
        let doublings = rng.u32(..16).min(most_doublings);
        let size = rng.usize(1..=8 << doublings);
        slots[slot] = vec![slot as u8; size].into();
    }
    drop(slots);
    assert_empty_and_sound();
}

#[test]
fn a_full_heap_refuses_and_is_whole_again_once_freed() {
    let size = 4000.min(HEAP_BYTES / 16);
    // Its own bookkeeping, and the list of blocks, weigh more in a small heap.
    let most = HEAP_BYTES / 10 * if size < 4000 { 8 } else { 9 };
    let mut blocks = Vec::with_capacity(HEAP_BYTES / size);
    loop {
        let mut block = Vec::<u8>::new();
        if block.try_reserve_exact(size).is_err() {
            break;
        }
        blocks.push(block);
    }
    assert!(blocks.len() * size > most, "only {} blocks", blocks.len());
    drop(black_box(blocks));
    drop(black_box(Vec::<u8>::with_capacity(HEAP_BYTES / 10 * 9)));
    assert_empty_and_sound();
}

#[test]
fn an_added_region_serves_what_the_first_cannot() {
    let bytes = HEAP_BYTES / 4 * 5;
    let region = take_boot().frames.take_region(bytes).unwrap();
    let range = region.as_mut_ptr_range();
    // SAFETY: the region is ours for good, and only the heap uses it from here on.
    let added = unsafe { HEAP.add_region(range.start.cast(), bytes) };
    added.unwrap();

    let block = black_box(vec![1_u8; HEAP_BYTES + 1]);
    assert!(range.contains(&block.as_ptr().cast_mut().cast()));
}

#[test]
#[should_panic(expected = "memory allocation of")]
fn a_request_beyond_the_heap_is_reported() {
    black_box(Vec::<u8>::with_capacity(HEAP_BYTES + 1));
}

#[test]
#[cfg(target_has_atomic = "ptr")]
fn a_32_bit_heap_has_slabs_only_if_it_asks() {
    let region = crate::take_boot().frames.take_region(9 << 20).unwrap();
    let mut heap = runheap::Heap::from_slice(region);
    for _ in 0..20_000 {
        heap.allocate(core::alloc::Layout::new::<[u32; 6]>())
            .unwrap();
    }
    let has_slabs = (heap.page_map()).any(|it| it.state == runheap::PageState::Slab);
    assert_eq!(has_slabs, usize::BITS == 64 || cfg!(feature = "large-heap"));
}
