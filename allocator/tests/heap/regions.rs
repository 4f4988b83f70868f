//! Giving a heap memory: `init`, `extend` and `add_region`.

use std::ptr;

use runheap::{Heap, NoAdvice, RegionError, region_size_for};
use runheap_model::{GRANULE, KIB, MIB, Region, WORD, for_seeds, log_uniform, noise};

use crate::fixture::{Fixture, aligned};

#[test]
fn no_init_or_extend_writes_outside_what_it_was_given() {
    for offset in 0..GRANULE {
        for len in 3 * WORD - 1..160 {
            for by in (0..48).chain([1000]) {
                let mut fixture = Fixture::over(Region::new(offset, len, by), NoAdvice);
                fixture.assert_sound();
                let mut blocks = if by % 2 == 0 {
                    fixture.exhaust()
                } else {
                    Vec::new()
                };
                fixture.extend(by);
                blocks.extend(fixture.exhaust());
                fixture.assert_sound();
                fixture.free_all(blocks);
            }
        }
    }
}

#[test]
fn a_region_that_is_too_small_serves_once_it_is_extended() {
    let mut fixture = Fixture::over(Region::new(0, 2 * WORD, 100), NoAdvice);
    assert!(fixture.fill(1).is_empty());
    (2 * WORD..100).for_each(|_| fixture.extend(1));
    assert!(!fixture.fill(1).is_empty());
}

#[test]
fn after_100_extends_of_4_kib_one_block_of_300_kib_fits() {
    let mut fixture = Fixture::over(Region::new(0, 4 * KIB, 400 * KIB), NoAdvice);
    (0..100).for_each(|_| fixture.extend(4 * KIB));
    fixture.take(300 * KIB);
    fixture.assert_sound();
}

#[test]
fn a_full_heap_can_be_extended_10_000_times() {
    for by in [100, 4 * KIB] {
        let mut fixture = Fixture::over(Region::new(0, KIB, 10_000 * by), NoAdvice);
        let mut blocks = fixture.exhaust();
        for _ in 0..10_000 {
            fixture.extend(by);
            blocks.extend(fixture.exhaust());
        }
        fixture.assert_sound();
        let used = fixture.heap.used();
        assert!(used >= fixture.heap.size() / 100 * 98);
        fixture.free_all(blocks);
        fixture.take(used);
    }
}

#[test]
fn each_page_that_extends_a_full_heap_serves_a_block() {
    let mut fixture = Fixture::over(Region::new(0, 4 * KIB, 16 * MIB), NoAdvice);
    while fixture.region.room() > 0 {
        fixture.exhaust();
        fixture.extend(4 * KIB);
        fixture.take(2 * KIB);
    }
}

#[test]
fn add_region_says_why_it_refuses_and_writes_nothing() {
    let memory = Region::new(0, 5 * KIB, 0);
    let at = |offset| memory.start().wrapping_add(offset);
    let top = |below| ptr::without_provenance_mut(usize::MAX - below);
    // SAFETY: the memory outlives the heap, and no region that is accepted shares a byte.
    unsafe {
        let mut heap = Heap::new(at(KIB), KIB);
        assert_eq!(heap.add_region(at(3 * KIB), KIB), Ok(()));
        let before = heap.stats();
        for (start, len, error) in [
            (at(0), 0, RegionError::TooSmall),
            (at(0), 2 * GRANULE, RegionError::TooSmall),
            (top(0), 1, RegionError::TooSmall),
            (top(999), 1001, RegionError::Wraps),
            (at(0), usize::MAX, RegionError::Wraps),
            (
                ptr::dangling_mut(),
                isize::MAX as usize + 1,
                RegionError::TooLarge,
            ),
            (at(0), KIB + 1, RegionError::Overlaps),
            (at(2 * KIB - 1), KIB, RegionError::Overlaps),
            (at(2 * KIB), KIB + 1, RegionError::Overlaps),
            (at(3 * KIB), KIB, RegionError::Overlaps),
            (at(3 * KIB + 200), 200, RegionError::Overlaps),
            (at(4 * KIB - 1), KIB, RegionError::Overlaps),
            (at(2 * KIB), 3 * KIB, RegionError::Overlaps),
        ] {
            assert_eq!(
                heap.add_region(start, len),
                Err(error),
                "{len} bytes at {start:?}"
            );
            assert_eq!(heap.add_zeroed_region(start, len), Err(error));
        }
        assert_eq!(heap.stats(), before);
        for offset in [0, 2 * KIB, 4 * KIB] {
            assert!(noise::matches(at(offset), KIB, offset));
        }
    }
}

#[test]
fn regions_that_touch_are_accepted_and_stay_apart() {
    for_seeds(20, |rng| {
        let len = rng.usize(100..1000);
        let memory = Region::new(rng.usize(..), 200 * len, 0);
        let mut fixture = Fixture::new(2 * WORD);
        let mut order: Vec<usize> = (0..200).collect();
        rng.shuffle(&mut order);
        for index in order {
            // SAFETY: the memory outlives the heap, and each part of it is given once.
            unsafe {
                fixture
                    .heap
                    .add_region(memory.start().add(index * len), len)
            }
            .unwrap();
        }
        let blocks = fixture.exhaust();
        let part = |addr: usize| (addr - memory.start().addr()) / len;
        assert_eq!(blocks.len(), 200);
        assert!(
            blocks
                .iter()
                .all(|block| part(block.addr()) == part(block.addr() + block.size()))
        );
        fixture.free_all(blocks);
        fixture.assert_sound();
    });
}

#[test]
fn a_region_of_the_size_offered_serves_the_request() {
    for_seeds(300, |rng| {
        let layout = aligned(log_uniform(rng, 256 * KIB), 1 << rng.u32(..17));
        let region = Region::new(rng.usize(..), region_size_for(layout).unwrap(), 0);
        let mut fixture = Fixture::new(100 + log_uniform(rng, 256 * KIB));
        fixture.exhaust();
        // SAFETY: the region outlives the heap.
        unsafe { fixture.heap.add_region(region.start(), region.len()) }.unwrap();
        assert!(fixture.try_take(layout).is_ok(), "{layout:?}");
    });
}
