//! Fitting, splitting, merging and resizing.

use runheap::NoAdvice;
use runheap_model::{GRANULE, KIB, MIB, Region, for_seeds, log_uniform};

use crate::fixture::{Block, Fixture, aligned, layout};

/// One heap with only runs, one with a cache, and one with slabs too.
const LENGTHS: [usize; 3] = [16 * KIB, 256 * KIB, 9 * MIB];

/// Fills a heap to the last byte with blocks of all sizes, small ones first.
fn fill_mixed(fixture: &mut Fixture, rng: &mut fastrand::Rng) -> Vec<Block> {
    let mut blocks = Vec::new();
    let mut most = 256;
    while let Ok(block) = fixture.try_take(layout(log_uniform(rng, most))) {
        blocks.push(block);
        most += fixture.heap.size() >> 16;
    }
    blocks.extend(fixture.exhaust());
    blocks.extend(fixture.fill(1));
    rng.shuffle(&mut blocks);
    blocks
}

#[test]
fn a_request_takes_the_hole_that_fits_it_best() {
    let mut fixture = Fixture::new(24 * KIB);
    let holes = [960, 320, 640].map(|size| (fixture.take(size), fixture.take(1)).0);
    let addresses = holes.each_ref().map(Block::addr);
    fixture.free_all(holes);
    assert_eq!(
        [900, 300, 600].map(|size| fixture.take(size).addr()),
        addresses
    );
}

#[test]
fn freed_neighbours_merge_in_any_order() {
    for order in [
        [0, 1, 2],
        [0, 2, 1],
        [1, 0, 2],
        [1, 2, 0],
        [2, 0, 1],
        [2, 1, 0],
    ] {
        let mut fixture = Fixture::new(KIB);
        let mut blocks = [1, 3, 2].map(|granules| Some(fixture.take(granules * GRANULE)));
        fixture.exhaust();
        fixture.free_all(order.map(|index| blocks[index].take().unwrap()));
        assert_eq!(fixture.heap.stats().largest_free_bytes, 6 * GRANULE);
    }
}

#[test]
fn the_slack_on_both_sides_of_an_aligned_block_goes_back() {
    let mut fixture = Fixture::over(Region::new(64, 24 * KIB, 0), NoAdvice);
    let free = fixture.heap.stats().free_bytes;
    let block = fixture.try_take(aligned(GRANULE, 16 * KIB)).unwrap();
    assert!(block.addr().is_multiple_of(16 * KIB));
    assert_eq!(fixture.fill(GRANULE).len() * GRANULE, free - GRANULE);
}

#[test]
fn once_all_is_freed_the_largest_block_fits_again() {
    for_seeds(2, |rng| {
        for len in LENGTHS {
            let mut fixture = Fixture::new(len);
            let largest = fixture.heap.stats().largest_free_bytes;
            assert!(largest >= len / 100 * 96);
            let blocks = fill_mixed(&mut fixture, rng);
            fixture.free_all(blocks);
            fixture.take(largest);
        }
    });
}

#[test]
fn the_size_just_freed_in_a_full_heap_succeeds() {
    for_seeds(2, |rng| {
        for len in LENGTHS {
            let mut fixture = Fixture::new(len);
            for block in fill_mixed(&mut fixture, rng) {
                let size = block.size();
                fixture.free(block);
                fixture.take(size);
            }
            fixture.assert_sound();
        }
    });
}

#[test]
fn shrinking_never_fails_in_a_full_heap() {
    for_seeds(2, |rng| {
        for len in LENGTHS {
            let mut fixture = Fixture::new(len);
            for mut block in fill_mixed(&mut fixture, rng) {
                let size = rng.usize(..=block.size());
                assert_eq!(fixture.resize(&mut block, size), Ok(()));
                fixture.exhaust();
            }
            fixture.assert_sound();
        }
    });
}

#[test]
fn a_block_grows_and_shrinks_in_place() {
    let mut fixture = Fixture::new(64 * KIB);
    let mut block = fixture.take(40_000);
    let addr = block.addr();
    for size in [48_000, 30_000] {
        assert_eq!(
            (fixture.resize(&mut block, size), block.addr()),
            (Ok(()), addr)
        );
    }
    assert_eq!(fixture.take(32_000).addr(), addr + 30_000);
}

#[test]
fn a_block_in_a_full_heap_grows_into_the_runs_on_both_sides() {
    let mut fixture = Fixture::new(16 * KIB);
    let [below, mut block, above] = [(); 3].map(|()| fixture.take(4 * KIB));
    fixture.exhaust();
    fixture.free_all([below, above]);
    assert_eq!(fixture.resize(&mut block, 12 * KIB), Ok(()));
    fixture.assert_sound();
}

#[test]
fn largest_free_bytes_succeeds_and_is_within_a_bin_of_the_longest_run() {
    for_seeds(20, |rng| {
        let mut fixture = Fixture::new(MIB);
        let sizes: Vec<usize> = (0..100).map(|_| rng.usize(2 * KIB..4 * KIB)).collect();
        let holes: Vec<Block> = sizes
            .iter()
            .map(|&size| (fixture.take(size), fixture.take(2 * KIB)).0)
            .collect();
        fixture.exhaust();
        fixture.free_all(holes);
        let largest = fixture.heap.stats().largest_free_bytes;
        assert!(largest + largest / 8 >= *sizes.iter().max().unwrap());
        fixture.try_take(aligned(largest, GRANULE)).unwrap();
    });
}

#[test]
fn stats_count_blocks_failures_and_the_peak() {
    let mut fixture = Fixture::new(4 * KIB);
    let [first, _second] = [fixture.take(1024), fixture.take(512)];
    fixture.free(first);
    assert!(fixture.try_take(layout(4 * KIB)).is_err());
    let stats = fixture.heap.stats();
    assert_eq!(
        (stats.live_bytes, stats.peak_live_bytes, stats.total_bytes),
        (512, 1536, 4 * KIB)
    );
    assert_eq!(
        (
            stats.allocations,
            stats.deallocations,
            stats.live_blocks,
            stats.failures
        ),
        (2, 1, 1, 1)
    );
    assert_eq!(stats.free_bytes, fixture.fill(GRANULE).len() * GRANULE);
}

#[test]
fn a_block_that_was_padded_in_a_roomy_heap_grows_downward_in_a_full_one() {
    let mut fixture = Fixture::new(9 * MIB);
    let [_, below, earlier] = [1, 2 * MIB, 9000].map(|size| fixture.take(size));
    // Padding has to be earned by a free.
    fixture.free(earlier);
    let mut block = fixture.take(9000);
    fixture.exhaust();
    let addr = below.addr();
    fixture.free(below);
    assert_eq!(fixture.resize(&mut block, 2 * MIB + 4 * KIB), Ok(()));
    assert_eq!(block.addr(), addr);
    // A mark that was left behind shows only inside a free run.
    fixture.free(block);
    fixture.assert_sound();
}

#[test]
fn the_gaps_in_slabs_serve_any_size_before_a_request_fails() {
    let mut fixture = Fixture::new(9 * MIB);
    let mut blocks: Vec<_> = (0..4000).map(|_| fixture.take(64)).collect();
    fixture.exhaust();
    // These are in slabs, and none of those is left empty.
    let middle = blocks.drain(1000..3000).enumerate();
    fixture.free_all(middle.filter_map(|(at, block)| (at % 100 != 0).then_some(block)));
    assert!(fixture.try_take(layout(4000)).is_ok());
    fixture.assert_sound();
}
