//! Work that is done in steps comes out right, whatever others do to the heap between them.

use std::alloc::GlobalAlloc;

use fastrand::Rng;
use runheap::{Heap, LockedHeap, PurgePolicy};
use runheap_model::{KIB, MIB, Platform, Region, Resize, Temper, for_seeds, log_uniform};

use crate::front::KINDS;
use crate::meter::{MeteredAdvice, MeteredLock, interleave, measure};
use crate::rig::{AMPLE, Block, PAGE, Rig, layout, lazy_supplier};

/// Another user of the heap.
struct Neighbour<'a> {
    rig: &'a Rig<'a>,
    rng: Rng,
    blocks: Vec<Block>,
    max_size: usize,
}

impl<'a> Neighbour<'a> {
    fn new(rig: &'a Rig, rng: &mut Rng, max_size: usize) -> Self {
        let (rng, blocks) = (rng.fork(), Vec::new());
        Self {
            rig,
            rng,
            blocks,
            max_size,
        }
    }

    fn act(&mut self) {
        let Self {
            rig,
            rng,
            blocks,
            max_size,
        } = self;
        let layout = layout(1 + log_uniform(rng, *max_size));
        match rng.u8(..32) {
            0 => _ = rig.purge(),
            1 => _ = rig.decay(),
            2..16 if !blocks.is_empty() => rig.free(blocks.swap_remove(rng.usize(..blocks.len()))),
            _ if blocks.len() > 6 => {}
            16..20 => {
                let block = rig.try_take_zeroed(layout).inspect(Block::assert_zero);
                blocks.extend(block.map(Block::written));
            }
            _ => blocks.extend(rig.try_take(layout).map(Block::written)),
        }
        rig.assert_sound();
    }

    #[track_caller]
    fn leave(self) {
        self.rig.free_all(self.blocks);
        self.rig.purge();
        let stats = self.rig.stats();
        assert_eq!((stats.live_blocks, stats.live_bytes), (0, 0));
        self.rig.assert_sound();
    }
}

fn long_blocks_hold(max_size: usize, refuse_percent: u32) {
    for_seeds(3, |rng| {
        for kind in KINDS {
            let temper = Temper {
                refuse_purge_percent: refuse_percent,
                refuse_refault_percent: refuse_percent,
                zero_percent: 50,
                protect: true,
            };
            let platform = Platform::new(PAGE << (2 * rng.u8(..2)), temper, rng.u64(..));
            let rig = Rig::governed(kind, 128 * MIB, &platform);
            rig.set_purge_policy(PurgePolicy::DEFAULT.max_slack_bytes(0));
            let mut neighbour = Neighbour::new(&rig, rng, max_size);
            let may_fail = refuse_percent > 0;
            let work = || {
                for is_zeroed in [false, true, true] {
                    let layout = layout(rng.usize(5 * MIB..14 * MIB));
                    let block = match is_zeroed {
                        true => rig.try_take_zeroed(layout).inspect(Block::assert_zero),
                        false => rig.try_take(layout),
                    };
                    assert!(block.is_some() || may_fail);
                    let Some(mut block) = block else { continue };
                    for size in [layout.size() + 9 * MIB, layout.size() / 2] {
                        block.write();
                        assert!(rig.try_resize(&mut block, size).is_some() || may_fail);
                        block.assert_intact();
                    }
                    rig.free(block);
                }
            };
            interleave(|| neighbour.act(), work);
            neighbour.leave();
            platform.refuse(0, 0);
            // No room is still kept for a block that has gone.
            rig.take(126 * MIB);
        }
    });
}

#[test]
fn long_blocks_hold_while_short_ones_come_and_go_between_their_pieces() {
    long_blocks_hold(256 * KIB, 0);
}

#[test]
fn long_blocks_hold_while_other_long_ones_come_and_go_between_their_pieces() {
    long_blocks_hold(8 * MIB, 0);
}

#[test]
fn long_blocks_hold_while_the_platform_refuses_some_of_their_pieces() {
    long_blocks_hold(256 * KIB, 15);
}

#[test]
fn a_block_slides_down_while_others_use_the_heap() {
    for_seeds(2, |rng| {
        for kind in KINDS {
            for build in [Rig::fixed, Rig::advised] {
                let rig = build(kind, 16 * MIB);
                rig.settle();
                let (below, mut block) = (rig.take(6 * MIB), rig.take(8 * MIB).written());
                let (wall, aside, rest) = (rig.take(20 * KIB), rig.take(MIB), rig.exhaust());
                rig.free_all([below, aside]);
                let mut neighbour = Neighbour::new(&rig, rng, 4 * KIB);
                assert!(interleave(
                    || neighbour.act(),
                    || rig.resize(&mut block, 12 * MIB)
                ));
                rig.free_all(rest.into_iter().chain([block, wall]));
                neighbour.leave();
            }
        }
    });
}

#[test]
fn a_huge_block_is_remapped_while_others_use_the_heap() {
    for_seeds(2, |rng| {
        for kind in KINDS {
            let supplier = lazy_supplier(AMPLE).resizing(Resize::InPlace);
            let rig = Rig::sourced(kind, &supplier);
            let mut neighbour = Neighbour::new(&rig, rng, 256 * KIB);
            let work = || {
                let mut block = rig.take(32 * MIB);
                for size in [64 * MIB, 256 * MIB, 32 * MIB, MIB] {
                    rig.resize(&mut block, size);
                }
                rig.free(block);
            };
            interleave(|| neighbour.act(), work);
            neighbour.leave();
            assert!(supplier.trade().resizes > 0 && supplier.trade().held_bytes == 0);
        }
    });
}

/// The length of a run that just fails to fit [`NEEDLE`], and is in the same bin.
const STRAW: usize = 17 * KIB;
const NEEDLE: usize = STRAW + 16;

/// Leaves a full heap with 3,000 runs that are too short, in front of the one that fits. Returns the
/// address of that one.
fn haystack(rig: &Rig) -> usize {
    let (needle, _wall) = (rig.take(NEEDLE), rig.take(STRAW));
    let pairs = (0..3000).map(|_| (rig.take(STRAW), rig.take(STRAW)));
    let (straws, _walls): (Vec<_>, Vec<_>) = pairs.unzip();
    rig.exhaust();
    let addr = needle.addr();
    rig.free(needle);
    rig.free_all(straws);
    addr
}

#[test]
fn the_last_search_finds_the_one_run_that_fits_in_several_holds() {
    for kind in KINDS {
        let rig = Rig::fixed(kind, 104 * MIB);
        let needle = haystack(&rig);
        let holds = measure(rig.addresses(), || {
            assert_eq!(rig.take(NEEDLE).addr(), needle)
        });
        println!("{kind:?}: {holds:?}");
        assert!((100..1000).contains(&holds.most_touched), "{holds:?}");
    }
}

#[test]
fn the_last_search_finds_it_though_runs_come_and_go_between_its_steps() {
    for kind in KINDS {
        let rig = Rig::fixed(kind, 104 * MIB);
        let needle = haystack(&rig);
        for_seeds(12, |rng| {
            // It takes runs from the front of the list, the search's place among them, and puts some
            // back. It never gets as far as the one that fits.
            let mut taken = Vec::new();
            let churn = || {
                let count = rng.usize(..2500);
                while taken.len() > count {
                    rig.free(taken.swap_remove(rng.usize(..taken.len())));
                }
                taken.extend((taken.len()..count).map(|_| rig.take(STRAW)));
            };
            let block = interleave(churn, || rig.take(NEEDLE));
            assert_eq!(block.addr(), needle);
            taken.extend(std::iter::from_fn(|| rig.try_take(layout(STRAW))));
            rig.free(block);
            rig.free_all(taken);
            rig.assert_sound();
        });
    }
}

#[test]
fn the_last_search_finds_it_though_other_searches_run_between_its_steps() {
    for kind in KINDS {
        let rig = Rig::fixed(kind, 104 * MIB);
        let needle = haystack(&rig);
        let search = || assert!(rig.try_take(layout(NEEDLE + 16)).is_none());
        assert_eq!(interleave(search, || rig.take(NEEDLE)).addr(), needle);
        rig.assert_sound();
    }
}

#[test]
fn a_long_block_is_freed_whole_whatever_is_left_after_its_pieces() {
    for kind in KINDS {
        let rig = Rig::advised(kind, 64 * MIB);
        rig.settle();
        for rest in [16, 1040, 5000, 16 * KIB, 16 * KIB + 16] {
            rig.free(rig.take(8 * MIB + rest));
            assert_eq!((rig.stats().live_bytes, rig.check()), (0, Ok(())));
        }
    }
}

#[test]
fn a_block_that_has_lost_pieces_has_shrunk_though_the_heap_is_replaced() {
    let (region, long) = (Region::lazy(0, 64 * MIB, 0), layout(20 * MIB));
    let heap = LockedHeap::<MeteredLock, _>::with_advice(MeteredAdvice);
    // SAFETY: a lazy region is a private mapping, and outlives the heap.
    unsafe { heap.add_region(region.start(), region.len()) }.unwrap();
    let (block, mut replaced) = (heap.allocate(long).unwrap().as_ptr(), None);
    let replace = || {
        if replaced.is_none() && heap.used() < long.size() {
            let empty = Heap::with_advice(MeteredAdvice);
            replaced = Some(std::mem::replace(&mut *heap.lock(), empty));
        }
    };
    // SAFETY: the block is live, with that layout.
    let shrunk = interleave(replace, || unsafe { heap.realloc(block, long, MIB) });
    assert_eq!(shrunk, block);
    assert_eq!(replaced.unwrap().check(), Ok(()));
}
