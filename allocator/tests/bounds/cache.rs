//! A cache takes in a burst of frees, and keeps no memory from those who need it.

use runheap_model::{KIB, MIB, for_seeds};

use crate::front::{KINDS, Kind};
use crate::rig::{Block, Rig, layout};

/// The bytes of free blocks that the heap has not merged into runs, and of the cache's own tables.
fn cached_bytes(rig: &Rig) -> usize {
    let used: usize = rig.all_chunks().iter().map(|it| it.used_bytes).sum();
    used - rig.stats().live_bytes
}

fn take_many(rig: &Rig, count: usize, size: usize) -> Vec<Block> {
    (0..count).map(|_| rig.take(size).written()).collect()
}

#[test]
fn a_stack_deepens_until_it_holds_a_whole_burst() {
    for size in [48, 500, KIB + 16, 4 * KIB, 8 * KIB] {
        // This heap has no slabs, so what is not merged is in the cache.
        let (rig, count) = (
            Rig::fixed(Kind::Locked, 7 * MIB),
            (2 * MIB / size).min(5000),
        );
        rig.settle();
        (0..3).for_each(|_| rig.free_all(take_many(&rig, count, size)));
        assert!(cached_bytes(&rig) >= count * size, "blocks of {size} bytes");
        rig.assert_sound();
    }
}

#[test]
fn a_burst_that_is_deeper_than_any_stack_spills_to_the_runs() {
    let rig = Rig::fixed(Kind::Locked, 7 * MIB);
    (0..2).for_each(|_| rig.free_all(take_many(&rig, 30_000, 64)));
    assert!((4000 * 64..10_000 * 64).contains(&cached_bytes(&rig)));
    rig.assert_sound();
}

#[test]
fn a_heap_serves_all_its_bytes_after_bursts_of_frees() {
    for_seeds(4, |rng| {
        for kind in KINDS {
            let len = (256 * KIB) << rng.u32(..7);
            let rig = Rig::fixed(kind, len);
            let whole = rig.stats().largest_free_bytes;
            let mut bursts = || {
                rig.settle();
                for size in [rng.usize(1..KIB), rng.usize(KIB..=8 * KIB), 4 * KIB] {
                    rig.free_all(take_many(&rig, (len / 2 / size).min(10_000), size));
                }
                assert!(cached_bytes(&rig) > 0);
            };
            bursts();
            rig.free(rig.take(whole));
            bursts();
            let blocks = Vec::from_iter(std::iter::from_fn(|| rig.try_take(layout(3 * KIB))));
            let rest = rig.exhaust();
            assert_eq!(
                blocks.iter().chain(&rest).map(Block::size).sum::<usize>(),
                whole
            );
            rig.assert_sound();
        }
    });
}

#[test]
fn a_heap_with_advice_caches_long_blocks_up_to_its_live_bytes_as_those_fall() {
    /// More than the cache's tables.
    const TABLES: usize = 32 * KIB;
    for_seeds(3, |rng| {
        let rig = Rig::advised(Kind::Locked, 256 * MIB);
        // Each is the length of its class, so that no live block is padded.
        let take = |rng: &mut fastrand::Rng| rig.take((rng.usize(8..16) * 4 * KIB) << rng.u32(..4));
        let mut blocks = Vec::from_iter((0..200).map(|_| take(rng)));
        for _ in 0..2000 {
            rig.free(blocks.swap_remove(rng.usize(..blocks.len())));
            blocks.push(take(rng));
        }
        assert!(cached_bytes(&rig) > MIB, "it caches no long block");
        for block in blocks {
            // The heap goes by what was live when the free began.
            let live = rig.stats().live_bytes;
            rig.free(block);
            let cached = cached_bytes(&rig);
            assert!(cached <= live + TABLES, "{cached} cached for {live} live");
        }
        rig.assert_sound();
    });
}
