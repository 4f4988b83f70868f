//! Requests that can't be met get an error, and change nothing.

use fastrand::Rng;
use runheap::{AllocError, Heap, LockedHeap, Spin, region_size_for};
use runheap_model::{
    GRANULE, KIB, MIB, Mix, Model, Op, Platform, Region, Subject, Supplier, Temper, Terms, Via,
    for_seeds, trial,
};

use crate::fixture::{Fixture, aligned, layout};

const MAX: usize = isize::MAX as usize;

/// Makes every kind of request with extreme sizes and alignments, on a heap that is in use.
fn ask_for_extremes(model: &mut Model<impl Subject>, rng: &mut Rng) {
    model.run(rng, Mix::up_to(256), 50);
    for align_log2 in 0..usize::BITS as u8 {
        let most = MAX - ((1 << align_log2) - 1);
        for size in [0, 1, 2000, most / 2, most.saturating_sub(GRANULE), most] {
            for via in [Via::Allocate, Via::Zeroed, Via::Resident] {
                model.apply(Op::Allocate {
                    size,
                    align_log2,
                    via,
                });
            }
        }
        for size in [
            MAX / 2,
            MAX - 4096,
            MAX - GRANULE,
            MAX,
            MAX + 1,
            usize::MAX,
            0,
        ] {
            model.apply(Op::Reallocate {
                block: rng.usize(..),
                size,
            });
        }
    }
}

#[test]
fn extreme_sizes_and_alignments_get_an_error_or_a_valid_block() {
    for_seeds(1, |rng| {
        trial(rng, |_| Model::new(Heap::empty(), None), ask_for_extremes);
        for len in [24, 100, KIB, 64 * KIB, 9 * MIB] {
            let build = |rng: &mut Rng| Model::plain(rng.usize(..), len, 0);
            trial(rng, build, ask_for_extremes);
        }
    });
}

#[test]
fn extreme_requests_do_no_harm_with_advice_or_a_source() {
    for_seeds(1, |rng| {
        let advised = |_: &mut Rng| {
            let platform = Platform::new(16 * KIB, Temper::default(), 0);
            let model = Model::new(Heap::with_advice(platform.clone()), Some(platform));
            model.with_init(Region::new(5, MIB, 0))
        };
        trial(rng, advised, ask_for_extremes);

        let sourced = |_: &mut Rng| {
            let supplier = Supplier::new(
                Terms {
                    budget: MIB,
                    ..Terms::LEAST
                },
                None,
                0,
            );
            let heap = LockedHeap::<Spin, _, _>::with_source(supplier.clone());
            Model::new(heap, None).with_supplier(supplier)
        };
        trial(rng, sourced, ask_for_extremes);
    });
}

#[test]
fn a_heap_that_was_never_given_memory_says_that_it_has_no_room() {
    let mut heap = Heap::empty();
    assert_eq!(heap.allocate(layout(0)), Err(AllocError::NoRoom));
    assert_eq!(heap.allocate_zeroed(layout(MIB)), Err(AllocError::NoRoom));
    assert_eq!((heap.purge(), heap.decay(), heap.check()), (0, 0, Ok(())));
    assert_eq!(heap.stats().failures, 2);
}

#[test]
fn blocks_of_size_zero_are_real_and_distinct() {
    let mut fixture = Fixture::new(KIB);
    let blocks = [fixture.take(0), fixture.take(0)];
    assert_ne!(blocks[0].addr(), blocks[1].addr());
    assert_eq!(fixture.heap.used(), 2 * GRANULE);
    fixture.free_all(blocks);
    assert_eq!(fixture.heap.used(), 0);
}

#[test]
fn a_failed_reallocation_leaves_the_block_as_it_was() {
    let mut fixture = Fixture::new(4 * KIB);
    let mut block = fixture.take(1000);
    for size in [4 * KIB, MAX, usize::MAX] {
        assert_eq!(fixture.resize(&mut block, size), Err(AllocError::NoRoom));
    }
    fixture.free(block);
    assert_eq!((fixture.heap.used(), fixture.heap.stats().failures), (0, 3));
}

#[test]
fn no_region_size_is_offered_for_an_impossible_request() {
    assert_eq!(region_size_for(layout(MAX)), None);
    assert_eq!(region_size_for(aligned(0, MAX + 1)), None);
}
