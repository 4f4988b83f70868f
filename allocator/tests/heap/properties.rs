//! The model, over heaps of every shape.

use std::convert::identity;

use fastrand::Rng;
use runheap::{Advice, Heap, LockedHeap, NoAdvice, PurgePolicy, Spin};
use runheap_model::{
    GUARDS, KIB, LEAST_REGION, MAX_PAGE, MIB, Mix, Model, Op, Platform, Region, Resize, Subject,
    Supplier, Temper, Terms, Via, for_seeds, log_uniform, trial,
};

/// Fills a heap until requests have failed for a while, then nearly empties it.
fn breathe(model: &mut Model<impl Subject>, rng: &mut Rng, mix: Mix) {
    let failures = model.stats().failures + 60;
    model.run_until(rng, mix.allocating(90), |stats| stats.failures >= failures);
    model.run(rng, mix, 300);
    model.run_until(rng, mix.allocating(10), |stats| {
        stats.live_bytes <= stats.total_bytes / 16
    });
}

fn take_every_run(model: &mut Model) {
    while let size @ 1.. = model.stats().largest_free_bytes {
        model.apply(Op::Allocate {
            size,
            align_log2: 0,
            via: Via::Allocate,
        });
    }
}

#[test]
fn tiny_heaps_hold_at_every_length_and_alignment() {
    for_seeds(1, |rng| {
        for len in 100..420 {
            for offset in 0..16 {
                // Half of them straddle a page.
                let build =
                    |rng: &mut Rng| Model::plain(offset + rng.usize(..2) * (MAX_PAGE - 64), len, 0);
                trial(rng, build, |model, rng| {
                    // A hundred bytes serve a block, besides its guards.
                    assert!(model.stats().largest_free_bytes > 0 || len < 100 + GUARDS);
                    model.run(rng, Mix::up_to(len / 2), 30);
                });
            }
        }
    });
}

#[test]
fn only_the_tiniest_first_region_is_refused() {
    for (len, offset) in (0..200).flat_map(|len| (0..16).map(move |offset| (len, offset))) {
        let (mut model, zeroed) = (Model::new(Heap::empty(), None), false);
        model.apply(Op::AddRegion {
            offset,
            len,
            zeroed,
        });
        assert!(model.stats().regions == 1 || len < LEAST_REGION);
    }
}

#[test]
fn small_heaps_hold_when_driven_to_full_and_back() {
    for_seeds(60, |rng| {
        let len = 400 + log_uniform(rng, 256 * KIB);
        let build = |rng: &mut Rng| Model::plain(rng.usize(..), len, 0);
        trial(rng, build, |model, rng| {
            for _ in 0..2 {
                let mix = Mix::up_to(len >> rng.u32(1..6));
                breathe(model, rng, mix);
            }
        });
    });
}

#[test]
fn heaps_with_a_cache_hold_under_churn() {
    for_seeds(16, |rng| {
        let build = |rng: &mut Rng| Model::plain(rng.usize(..), (32 * KIB) << rng.u32(..6), 0);
        trial(rng, build, |model, rng| {
            for max_size in [64, 1024, 8192] {
                model.run(rng, Mix::up_to(max_size), 1200);
            }
        });
    });
}

#[test]
fn heaps_with_slabs_hold_when_driven_to_full_and_back() {
    for_seeds(6, |rng| {
        let build =
            |rng: &mut Rng| Model::plain(rng.usize(..), rng.usize(8 * MIB + 8..12 * MIB), 0);
        trial(rng, build, |model, rng| {
            for _ in 0..2 {
                model.run(rng, Mix::up_to(1024), 1200);
                model.run(rng, Mix::up_to(20 * KIB), 1200);
                breathe(model, rng, Mix::up_to(MIB));
            }
        });
    });
}

#[test]
fn slabs_and_padded_blocks_hold_with_no_byte_to_spare() {
    for_seeds(8, |rng| {
        let build = |rng: &mut Rng| Model::plain(rng.usize(..), 8 * MIB + 8, 0);
        trial(rng, build, |model, rng| {
            model.run(rng, Mix::up_to(16 * KIB).allocating(70), 1200);
            take_every_run(model);
            model.run(rng, Mix::up_to(16 * KIB).allocating(80), 1500);
        });
    });
}

#[test]
fn heaps_that_pad_blocks_of_a_mebibyte_hold_while_roomy_and_then_full() {
    for_seeds(2, |rng| {
        let build = |rng: &mut Rng| Model::plain(rng.usize(..), 128 * MIB + 8, 0);
        trial(rng, build, |model, rng| {
            // Frees earn the padding, and bursts of small blocks earn slabs.
            for _ in 0..400 {
                model.apply(Op::Allocate {
                    size: rng.usize(16 * KIB..=MIB),
                    align_log2: rng.u8(..=6),
                    via: Via::Allocate,
                });
                model.run(rng, Mix::up_to(MIB).allocating(10), 1);
            }
            model.run(rng, Mix::up_to(256).allocating(70), 600);
            model.run(rng, Mix::up_to(MIB).allocating(50), 600);
            assert!(model.stats().live_bytes < 64 * MIB, "it is not roomy");
            take_every_run(model);
            model.run(rng, Mix::up_to(MIB).allocating(80), 600);
        });
    });
}

#[test]
fn heaps_hold_while_extended_a_few_bytes_at_a_time() {
    for_seeds(100, |rng| {
        let build = |rng: &mut Rng| Model::plain(rng.usize(..), rng.usize(23..200), 64 * KIB);
        trial(rng, build, |model, rng| {
            let most = 8 << rng.u32(..7);
            for _ in 0..120 {
                model.apply(Op::Extend {
                    by: rng.usize(..most),
                });
                model.run(rng, Mix::up_to(2 * most).allocating(75), 3);
            }
        });
    });
}

#[test]
fn heaps_of_many_regions_hold() {
    for_seeds(20, |rng| {
        let build = |_: &mut Rng| Model::new(Heap::empty(), None);
        trial(rng, build, |model, rng| {
            let most = 256 << rng.u32(..11);
            for _ in 0..40 {
                let len = log_uniform(rng, most);
                model.apply(Op::AddRegion {
                    offset: rng.usize(..),
                    len,
                    zeroed: rng.bool(),
                });
                model.run(rng, Mix::up_to(most / 2).allocating(65), 40);
            }
        });
    });
}

/// Grows a heap to `total` by `extend` and `add_region`, past each threshold, while blocks live.
fn grow(model: &mut Model<impl Subject>, rng: &mut Rng, total: usize) {
    let extend_percent = [0, 50, 100][rng.usize(..3)];
    while model.stats().total_bytes < total {
        let size = model.stats().total_bytes;
        let len = 100 + size / 8 + rng.usize(..=size);
        model.apply(match rng.u32(..100) < extend_percent {
            true => Op::Extend { by: len },
            false => Op::AddRegion {
                offset: rng.usize(..),
                len,
                zeroed: rng.bool(),
            },
        });
        let max_size = (size >> rng.u32(1..10)).clamp(64, 512 * KIB);
        let mix = Mix::up_to(max_size).allocating(rng.u32(40..80));
        model.run(rng, mix.growing(size / 32), 120);
    }
    model.run(rng, Mix::up_to(32 * KIB), 800);
}

fn seedling(rng: &mut Rng, total: usize) -> Region {
    Region::new(rng.usize(..), 23 + log_uniform(rng, 8 * KIB), 3 * total)
}

#[test]
fn heaps_hold_while_they_grow_past_each_threshold() {
    for_seeds(12, |rng| {
        let build =
            |rng: &mut Rng| Model::new(Heap::empty(), None).with_init(seedling(rng, 17 * MIB));
        trial(rng, build, |model, rng| {
            grow(model, rng, 17 * MIB);
        });
    });
}

#[test]
fn a_locked_heap_holds_as_a_global_allocator() {
    for_seeds(4, |rng| {
        let build =
            |rng: &mut Rng| Model::new(LockedHeap::empty(), None).with_init(seedling(rng, 9 * MIB));
        trial(rng, build, |model, rng| {
            grow(model, rng, 9 * MIB);
            breathe(model, rng, Mix::up_to(2 * MIB));
        });
    });
}

fn any_platform(rng: &mut Rng, page_size: usize) -> Platform {
    let temper = Temper {
        refuse_purge_percent: [0, 10, 50][rng.usize(..3)],
        refuse_refault_percent: [0, 10, 50][rng.usize(..3)],
        zero_percent: 50,
        protect: true,
    };
    Platform::new(page_size, temper, rng.u64(..))
}

fn any_policy(rng: &mut Rng) -> PurgePolicy {
    let eager = PurgePolicy::DEFAULT.floor_bytes(0).dirty_percent(0);
    let policies = [
        eager.max_slack_bytes(0),
        eager,
        PurgePolicy::DEFAULT,
        PurgePolicy::MANUAL,
    ];
    policies[rng.usize(..4)]
}

/// A heap with no memory yet, over a platform of any temper, with any policy.
fn advised(rng: &mut Rng, page_size: usize) -> Model<Heap<Platform>> {
    let platform = any_platform(rng, page_size);
    let mut heap = Heap::with_advice(platform.clone());
    heap.set_purge_policy(any_policy(rng));
    Model::new(heap, Some(platform))
}

fn small_advised_heaps_hold(page_size: usize) {
    for_seeds(24, |rng| {
        let len = page_size + log_uniform(rng, 128 * page_size);
        let build = |rng: &mut Rng| {
            let region = Region::new(rng.usize(..), len, 64 * page_size);
            advised(rng, page_size).with_init(region)
        };
        trial(rng, build, |model, rng| {
            let mix = Mix::up_to(len / 2);
            breathe(model, rng, mix);
            model.run(rng, mix.allocating(45).growing(8 * page_size), 1000);
        });
    });
}

fn growing_advised_heaps_hold(page_size: usize) {
    for_seeds(5, |rng| {
        let build = |rng: &mut Rng| advised(rng, page_size).with_init(seedling(rng, 9 * MIB));
        trial(rng, build, |model, rng| {
            grow(model, rng, 9 * MIB);
            breathe(model, rng, Mix::up_to(2 * MIB));
            model.run(rng, Mix::up_to(20 * KIB), 600);
            assert!(model.stats().pages.refaulted_pages > 0);
        });
    });
}

#[test]
fn small_heaps_hold_over_hostile_advice_with_4_kib_pages() {
    small_advised_heaps_hold(4 * KIB);
}

#[test]
fn small_heaps_hold_over_hostile_advice_with_16_kib_pages() {
    small_advised_heaps_hold(16 * KIB);
}

#[test]
fn growing_heaps_hold_over_hostile_advice_with_4_kib_pages() {
    growing_advised_heaps_hold(4 * KIB);
}

#[test]
fn growing_heaps_hold_over_hostile_advice_with_16_kib_pages() {
    growing_advised_heaps_hold(16 * KIB);
}

/// Drives a heap that has only what a source of any terms gives it, and perhaps a few regions.
fn sourced_heap_holds<A: Advice>(
    rng: &mut Rng,
    advise: impl Fn(&mut Rng) -> (A, Option<Platform>),
    lengthen_percent: u32,
    adapt: fn(Supplier) -> Supplier,
) {
    let terms = Terms {
        refuse_percent: [0, 20, 60][rng.usize(..3)],
        generous_percent: [0, 50, 100][rng.usize(..3)],
        lengthen_percent,
        budget: (96 * KIB) << rng.u32(..7),
    };
    let build = |rng: &mut Rng| {
        let (advice, platform) = advise(rng);
        let supplier = adapt(Supplier::new(terms, platform.clone(), rng.u64(..)));
        // SAFETY: the source puts each grant under this advice.
        let heap = unsafe { LockedHeap::<Spin, _, _>::with_parts(advice, supplier.clone()) };
        heap.set_purge_policy(any_policy(rng));
        Model::new(heap, platform).with_supplier(supplier)
    };
    trial(rng, build, |model, rng| {
        let growth = [0, 0, 300, 16 * KIB][rng.usize(..4)];
        // With few blocks, chunks come and go all the time, the last one included.
        model.run(
            rng,
            Mix::up_to(terms.budget / 4).allocating(40).growing(growth),
            400,
        );
        breathe(model, rng, Mix::up_to(terms.budget / 4));
        model.run(rng, Mix::up_to(4 * KIB).growing(growth), 400);
    });
}

#[test]
fn heaps_hold_over_a_source_that_refuses() {
    for_seeds(12, |rng| {
        sourced_heap_holds(rng, |_| (NoAdvice, None), 0, identity)
    });
}

#[test]
fn heaps_hold_over_a_source_that_lengthens_its_chunks() {
    for_seeds(12, |rng| {
        sourced_heap_holds(rng, |_| (NoAdvice, None), 80, identity)
    });
}

#[test]
fn heaps_hold_over_a_source_and_hostile_advice_with_both_page_sizes() {
    for_seeds(5, |rng| {
        for (page_size, lengthen_percent) in [(4, 0), (4, 80), (16, 0), (16, 80)] {
            let advise = |rng: &mut Rng| {
                let platform = any_platform(rng, page_size * KIB);
                (platform.clone(), Some(platform))
            };
            sourced_heap_holds(rng, advise, lengthen_percent, identity);
        }
    });
}

#[test]
fn heaps_hold_over_a_source_that_takes_nothing_back() {
    for_seeds(3, |rng| {
        for lengthen_percent in [0, 80] {
            let keep = Supplier::taking_nothing_back;
            sourced_heap_holds(rng, |_| (NoAdvice, None), lengthen_percent, keep);
            let advise = |rng: &mut Rng| {
                let platform = any_platform(rng, 4 * KIB);
                (platform.clone(), Some(platform))
            };
            sourced_heap_holds(rng, advise, lengthen_percent, keep);
        }
    });
}

fn allocate(model: &mut Model<impl Subject>, rng: &mut Rng, size: usize) {
    model.apply(Op::Allocate {
        size,
        align_log2: [0, 4, 12][rng.usize(..3)],
        via: [Via::Allocate, Via::Zeroed][rng.usize(..2)],
    });
}

/// Keeps a few blocks of up to `most` bytes, most of them over a third of that, and resizes them by
/// steps and by leaps.
fn juggle(model: &mut Model<impl Subject>, rng: &mut Rng, most: usize, steps: usize) {
    for _ in 0..steps {
        let (block, size) = (rng.usize(..4), rng.usize(most / 3..most));
        match rng.u8(..10) {
            _ if model.stats().live_blocks > 4 => model.apply(Op::Free { block }),
            _ if model.stats().live_bytes < most / 3 => allocate(model, rng, size),
            0 => allocate(model, rng, size),
            1 => allocate(model, rng, size >> 9),
            2 => model.apply(Op::Free { block }),
            3 => model.apply([Op::Purge, Op::Decay][rng.usize(..2)]),
            4..7 => model.apply(Op::Reallocate { block, size }),
            _ => model.apply(Op::Nudge {
                block,
                by: (size / 16).cast_signed(),
            }),
        }
    }
}

/// A shared heap with no memory yet, that grows from a supplier which `adapt` has had its way with.
fn supplied<A: Advice>(
    rng: &mut Rng,
    (advice, platform): (A, Option<Platform>),
    budget: usize,
    adapt: impl Fn(Supplier) -> Supplier,
) -> Model<LockedHeap<Spin, A, Supplier>> {
    let terms = Terms {
        refuse_percent: [0, 20][rng.usize(..2)],
        generous_percent: 50,
        lengthen_percent: [0, 80][rng.usize(..2)],
        budget,
    };
    let supplier = adapt(Supplier::new(terms, platform.clone(), rng.u64(..)));
    // SAFETY: the source puts each grant under this advice.
    let heap = unsafe { LockedHeap::with_parts(advice, supplier.clone()) };
    Model::new(heap, platform).with_supplier(supplier)
}

#[test]
fn long_blocks_hold_in_a_shared_heap_over_hostile_advice() {
    for_seeds(8, |rng| {
        let build = |rng: &mut Rng| {
            let page_size = [4 * KIB, 16 * KIB][rng.usize(..2)];
            let platform = any_platform(rng, page_size);
            let heap = LockedHeap::<Spin, _>::with_advice(platform.clone());
            heap.set_purge_policy(any_policy(rng));
            Model::new(heap, Some(platform)).with_init(Region::new(rng.usize(..), 24 * MIB, 0))
        };
        trial(rng, build, |model, rng| juggle(model, rng, 13 * MIB, 50));
    });
}

#[test]
fn huge_blocks_hold_over_a_source_that_resizes_its_chunks() {
    for_seeds(1, |rng| {
        for resize in [Resize::Move, Resize::InPlace] {
            let adapt = |supplier: Supplier| supplier.lazy().resizing(resize);
            let build = |rng: &mut Rng| supplied(rng, (NoAdvice, None), 160 * MIB, adapt);
            trial(rng, build, |model, rng| {
                allocate(model, rng, 33 * MIB);
                for size in [34, 48, 33].map(|mib| mib * MIB) {
                    model.apply(Op::Reallocate { block: 0, size });
                }
                juggle(model, rng, 56 * MIB, 10);
            });
        }
    });
}

/// Lengthens a few blocks by small steps, with other requests between.
fn creep(model: &mut Model<impl Subject>, rng: &mut Rng) {
    (0..4).for_each(|_| allocate(model, rng, 20 * KIB));
    for _ in 0..250 {
        model.apply(Op::Nudge {
            block: rng.usize(..),
            by: rng.isize(1..16 << 10),
        });
        if rng.u8(..8) == 0 {
            model.run(rng, Mix::up_to(32 * KIB).allocating(50), 1);
        }
    }
}

#[test]
fn heaps_hold_while_blocks_creep_up() {
    for_seeds(4, |rng| {
        let build = |rng: &mut Rng| Model::plain(rng.usize(..), rng.usize(MIB..3 * MIB), 0);
        trial(rng, build, creep);
        for adapt in [identity, Supplier::taking_nothing_back] {
            let build = |rng: &mut Rng| {
                let platform = any_platform(rng, 4 * KIB);
                supplied(rng, (platform.clone(), Some(platform)), 4 * MIB, adapt)
            };
            trial(rng, build, creep);
        }
    });
}

#[test]
fn heaps_hold_through_bursts_of_frees_of_up_to_8_kib() {
    for_seeds(4, |rng| {
        let build = |rng: &mut Rng| Model::plain(rng.usize(..), MIB << rng.u32(..3), 0);
        trial(rng, build, |model, rng| {
            for _ in 0..8 {
                let size = [rng.usize(1..200), rng.usize(KIB..=8 * KIB)][rng.usize(..2)];
                let count = (model.stats().total_bytes / 2 / size).min(400);
                let op = Op::Allocate {
                    size,
                    align_log2: 3,
                    via: Via::Allocate,
                };
                (0..count).for_each(|_| model.apply(op));
                (1..count).for_each(|_| model.apply(Op::Free { block: 0 }));
            }
            breathe(model, rng, Mix::up_to(256 * KIB));
        });
    });
}
