//! A heap refuses a request only when no free run fits it.

use runheap::Heap;
use runheap_model::{KIB, Region};

use crate::front::{KINDS, Kind};
use crate::rig::{Block, Rig, aligned, layout};

/// Blocks of this size keep the freed ones apart.
const WALL: usize = 64;

#[test]
fn a_heap_finds_1500_free_bytes_behind_runs_of_1436() {
    for count in [32, 33, 150] {
        let region = Region::new(0, 256 * KIB, 0);
        // SAFETY: the region outlives the heap.
        let mut heap = unsafe { Heap::new(region.start(), region.len()) };
        let sizes = [1500].into_iter().chain([1436].repeat(count));
        let blocks = Vec::from_iter(sizes.map(|size| {
            let block = heap.allocate(layout(size)).unwrap();
            heap.allocate(layout(WALL)).unwrap();
            (block, size)
        }));
        while heap.allocate(layout(1)).is_ok() {}
        for &(block, size) in &blocks {
            // SAFETY: the block is live, with this size.
            unsafe { heap.deallocate(block, layout(size)) };
        }
        assert_eq!(heap.allocate(layout(1500)), Ok(blocks[0].0));
        assert!(heap.allocate(layout(1500)).is_err());
    }
}

#[test]
fn a_shared_heap_finds_1500_free_bytes_behind_runs_of_1436() {
    for kind in KINDS {
        for count in [32, 33, 1000] {
            let rig = Rig::fixed(kind, (count + 40) * 4 * KIB);
            let fit = rig.take(1500);
            // An `SmpHeap` rounds both sizes up to 1,536, so for it the others must be a class less.
            let short = if kind == Kind::Smp { 1408 } else { 1436 };
            let mut others = Vec::from_iter((0..2 * count + 8).map(|_| rig.take(short)));
            rig.exhaust();
            // Blocks may be cut in batches, so only their addresses tell which are apart.
            let addr = fit.addr();
            others.retain(|it| it.addr().abs_diff(addr) > 2 * KIB);
            others.sort_by_key(Block::addr);
            rig.free(fit);
            rig.free_all(others.into_iter().step_by(2).take(count));
            assert_eq!(rig.take(1500).addr(), addr);
            assert!(rig.try_take(layout(1500)).is_none());
        }
    }
}

#[test]
fn a_shared_heap_finds_the_one_run_that_is_aligned() {
    const SIZE: usize = 20 * KIB;
    for kind in KINDS {
        let rig = Rig::fixed(kind, 200 * 2 * SIZE);
        let fit = rig.try_take(aligned(SIZE, 4 * KIB)).unwrap();
        let take = || (rig.take(SIZE + 16), rig.take(SIZE)).1;
        let others = Vec::from_iter((0..150).map(|_| take()));
        rig.exhaust();
        let addr = fit.addr();
        rig.free(fit);
        rig.free_all(others.into_iter().filter(|it| it.addr() % (4 * KIB) != 0));
        let block = rig.try_take(aligned(SIZE, 4 * KIB));
        assert_eq!(block.map(|it| it.addr()), Some(addr));
    }
}
