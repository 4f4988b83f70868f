//! No hold of a shared heap grows with a block or with the heap.
//!
//! Each case runs at two sizes. The larger may take more holds, but no more work in any one.

use runheap::PurgePolicy;
use runheap_arch::hosted::Mmap;
use runheap_model::{KIB, MIB, Terms};

use crate::front::{KINDS, Kind};
use crate::meter::{Holds, MeteredAdvice, measure};
use crate::rig::{AMPLE, Block, GIB, PAGE, Rig, layout, lazy_supplier};

/// The pages in a piece of a long block.
const PIECE: usize = 4 * MIB / PAGE;

/// The most pages that a hold may touch for the maps of a few pieces.
const MAPS: usize = 64;

/// Runs `case` on each kind of heap at both `sizes`, and asserts that no hold touches more than
/// `touched` pages, or gives advice on more than a few pieces. Returns the holds at the larger size.
#[track_caller]
fn assert_short(
    sizes: [usize; 2],
    touched: usize,
    case: impl Fn(Kind, usize) -> Holds,
) -> [Holds; 2] {
    let both = KINDS.map(|kind| sizes.map(|size| case(kind, size)));
    println!("{:?} at {sizes:?}: {both:?}", KINDS);
    both.map(|[small, large]| {
        assert!(small.count > 0 && large.count > 0);
        assert!(large.most_touched <= touched, "{small:?}, then {large:?}");
        assert!(
            large.most_touched <= small.most_touched * 3 / 2 + 16,
            "{small:?}, then {large:?}"
        );
        assert!(large.most_advised <= 3 * PIECE, "{small:?}, then {large:?}");
        large
    })
}

fn holds_of(rig: &Rig, work: impl FnOnce()) -> Holds {
    let holds = measure(rig.addresses(), work);
    rig.assert_sound();
    holds
}

#[test]
fn the_meter_sees_a_long_hold() {
    for kind in KINDS {
        let rig = Rig::fixed(kind, GIB);
        rig.take(GIB / 2);
        // An audit is exempt, and reads the maps of all that has been used.
        assert!(holds_of(&rig, || rig.assert_sound()).most_touched > 1000);
    }
}

#[test]
fn a_realloc_that_grows_the_heap_copies_with_no_lock_held() {
    let grow = |rig: &Rig, size| {
        let mut block = rig.take(size).written();
        let holds = holds_of(rig, || assert!(rig.resize(&mut block, 2 * size)));
        rig.free(block);
        holds
    };
    for sizes in [[MIB / 2, 2 * MIB], [4 * MIB, 16 * MIB]] {
        assert_short(sizes, MAPS, |kind, size| {
            grow(&Rig::sourced(kind, &Mmap::new()), size)
        });
    }
}

#[test]
fn a_realloc_that_lengthens_a_chunk_moves_little_map() {
    for kind in KINDS {
        for size in [8 * MIB, 64 * MIB, GIB] {
            let terms = Terms {
                lengthen_percent: 100,
                ..AMPLE
            };
            let supplier = lazy_supplier(terms).taking_nothing_back();
            let rig = Rig::sourced(kind, &supplier);
            rig.take(size);
            let mut block = rig.take(MIB);
            // The maps that would slide are resident, but where they would go is not.
            let holds = holds_of(&rig, || _ = rig.resize(&mut block, 16 * MIB));
            println!("{kind:?} at {size}: {holds:?}");
            assert!(holds.most_touched <= 2 * MAPS);
        }
    }
}

#[test]
fn a_realloc_slides_down_with_no_lock_held() {
    for build in [Rig::fixed, Rig::advised] {
        assert_short([8 * MIB, 32 * MIB], MAPS, |kind, size| {
            let rig = build(kind, 2 * size);
            rig.settle();
            let (below, mut block) = (rig.take(size * 3 / 4), rig.take(size).written());
            let (bottom, _rest) = (below.addr(), rig.exhaust());
            rig.free(below);
            rig.purge();
            let holds = holds_of(&rig, || assert!(rig.resize(&mut block, size * 3 / 2)));
            assert!((bottom..bottom + size).contains(&block.addr()));
            rig.free(block);
            holds
        });
    }
}

#[test]
fn the_first_use_of_a_long_block_clears_its_maps_in_steps() {
    for build in [Rig::fixed, Rig::advised] {
        assert_short([64 * MIB, GIB], MAPS, |kind, size| {
            let rig = build(kind, 2 * size);
            holds_of(&rig, || _ = rig.take(size))
        });
    }
}

#[test]
fn a_block_grows_far_shrinks_and_is_freed_in_short_holds() {
    for build in [Rig::fixed, Rig::advised] {
        assert_short([64 * MIB, 512 * MIB], MAPS, |kind, size| {
            let rig = build(kind, 2 * size);
            rig.settle();
            let mut block = rig.take(5 * MIB);
            holds_of(&rig, || {
                assert!(!rig.resize(&mut block, size) && !rig.resize(&mut block, size / 2));
                rig.free(block);
            })
        });
    }
}

#[test]
fn a_long_zeroed_block_is_wiped_with_no_lock_held() {
    for build in [Rig::fixed, Rig::advised] {
        assert_short([8 * MIB, 32 * MIB], MAPS, |kind, size| {
            let rig = build(kind, size + MIB);
            rig.set_purge_policy(PurgePolicy::MANUAL);
            rig.free(rig.take(size).written());
            holds_of(&rig, || rig.take_zeroed(size).assert_zero())
        });
    }
}

#[test]
fn a_long_block_gets_and_gives_its_pages_in_pieces() {
    let all = assert_short([32 * MIB, 256 * MIB], MAPS, |kind, size| {
        let rig = Rig::advised(kind, 2 * size);
        rig.set_purge_policy(PurgePolicy::DEFAULT.max_slack_bytes(0));
        rig.free(rig.take(size));
        rig.purge();
        holds_of(&rig, || {
            let mut block = rig.take(size / 2);
            rig.resize(&mut block, size);
            rig.resize(&mut block, size / 2);
            rig.free(block);
            rig.free(rig.take_zeroed(size));
        })
    });
    assert!(all.iter().all(|it| it.all_advised > 3 * 256 * MIB / PAGE));
}

#[test]
fn a_huge_block_comes_grows_shrinks_and_goes_in_short_holds() {
    assert_short([64 * MIB, 2 * GIB], MAPS, |kind, size| {
        let source = Mmap::new();
        // SAFETY: `Mmap` grants the private pages that the advice is for.
        let rig = unsafe { Rig::new(kind, Some(&MeteredAdvice), Some(&source), None) };
        holds_of(&rig, || {
            rig.free(rig.take_zeroed(size));
            let mut block = rig.take(size);
            for size in [2 * size, size / 2, KIB] {
                rig.resize(&mut block, size);
            }
            rig.free(block);
        })
    });
}

/// Fills most of a heap with blocks of `size`, and frees every other one. Returns the rest.
fn fragment(rig: &Rig, size: usize) -> Vec<Block> {
    let blocks = Vec::from_iter(std::iter::from_fn(|| rig.try_take(layout(size))));
    let mut kept = rig.exhaust();
    for (index, block) in blocks.into_iter().enumerate() {
        match index % 2 {
            0 => kept.push(block),
            _ => rig.free(block),
        }
    }
    kept
}

fn gives_back_in_short_holds(give_back: impl Fn(&Rig)) {
    for block_size in [132 * KIB, 12 * MIB] {
        let all = assert_short([48 * MIB, 192 * MIB], MAPS, |kind, size| {
            let rig = Rig::advised(kind, size);
            rig.set_purge_policy(PurgePolicy::MANUAL);
            fragment(&rig, block_size);
            holds_of(&rig, || give_back(&rig))
        });
        assert!(all.iter().all(|it| it.all_advised > 64 * MIB / PAGE));
    }
}

#[test]
fn purge_gives_pages_back_in_short_holds() {
    gives_back_in_short_holds(|rig| _ = rig.purge());
}

#[test]
fn decay_gives_pages_back_in_short_holds() {
    gives_back_in_short_holds(|rig| (0..4).for_each(|_| _ = rig.decay()));
}

#[test]
fn a_refusal_searches_a_fragmented_heap_in_short_holds() {
    assert_short([32 * MIB, 96 * MIB], 3 * PIECE, |kind, size| {
        let rig = Rig::fixed(kind, size);
        fragment(&rig, 17 * KIB);
        holds_of(&rig, || {
            assert!(rig.try_take(layout(17 * KIB + 16)).is_none())
        })
    });
}

#[test]
fn a_refusal_empties_deep_stacks_and_slabs_in_short_holds() {
    for block_size in [512, 4 * KIB] {
        assert_short([32 * MIB, 96 * MIB], 3 * PIECE, |kind, size| {
            let rig = Rig::fixed(kind, size);
            let count = size / 4 / block_size;
            let mut blocks = Vec::from_iter((0..count).map(|_| rig.take(block_size)));
            rig.free_all(blocks.extract_if(.., |it| it.addr() / block_size % 2 == 0));
            holds_of(&rig, || {
                assert!(rig.try_take(layout(size / 5 * 4)).is_none())
            })
        });
    }
}
