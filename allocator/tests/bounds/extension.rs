//! `extend` serves at once, and in all moves an amount of map that is linear in the heap's size.

use std::alloc::Layout;
use std::ptr::NonNull;

use runheap::{Heap, Scale, region_size_for};
use runheap_model::{KIB, MIB, Region, for_seeds, log_uniform};

use crate::rig::{GIB, aligned, layout};
use crate::watch::pages_touched;

/// A heap over the bottom of a lazy region, and the blocks that it has given.
struct Growing {
    heap: Heap,
    region: Region,
    len: usize,
    blocks: Vec<(NonNull<u8>, Layout)>,
}

impl Growing {
    fn new(offset: usize, len: usize) -> Self {
        let region = Region::lazy(offset, 4 * GIB, 0);
        // SAFETY: the region is kept for as long as the heap.
        let heap = unsafe { Heap::new(region.start(), len) };
        let blocks = Vec::new();
        Self {
            heap,
            region,
            len,
            blocks,
        }
    }

    fn extend(&mut self, by: usize) {
        self.len += by;
        assert!(self.len <= self.region.len());
        // SAFETY: the bytes follow the heap's, in the same region.
        unsafe { self.heap.extend(by) };
    }

    fn take(&mut self, layout: Layout) -> bool {
        let block = self.heap.allocate(layout);
        self.blocks.extend(block.map(|block| (block, layout)));
        block.is_ok()
    }

    fn exhaust(&mut self) {
        while self.take(layout(self.heap.stats().largest_free_bytes)) {}
    }

    #[track_caller]
    fn assert_merges(mut self) {
        assert_eq!(self.heap.check(), Ok(()));
        for (block, layout) in self.blocks {
            // SAFETY: the block is live, with this layout.
            unsafe { self.heap.deallocate(block, layout) };
        }
        self.heap.purge();
        let chunk = self.heap.chunks(Scale::RUNS).next().unwrap();
        assert_eq!(
            (chunk.used_bytes, chunk.largest_free_bytes),
            (0, chunk.free_bytes)
        );
        assert!(
            chunk.free_bytes > self.len - self.len / 64 - 4 * KIB,
            "{chunk:?}"
        );
        assert_eq!(self.heap.check(), Ok(()));
    }
}

#[test]
fn a_full_heap_serves_a_layout_once_it_is_extended_by_the_size_offered() {
    for_seeds(3, |rng| {
        for len in [200, 4 * KIB, 500 * KIB, 600 * KIB, 9 * MIB, 256 * MIB] {
            for max_size in [2 * KIB, 128 * KIB, 8 * MIB] {
                let mut growing = Growing::new(rng.usize(..), len);
                for _ in 0..100 {
                    let layout = aligned(log_uniform(rng, max_size), 1 << log_uniform(rng, 13));
                    growing.exhaust();
                    growing.extend(region_size_for(layout).unwrap());
                    assert!(growing.take(layout), "{layout:?} in {} bytes", growing.len);
                }
                growing.assert_merges();
            }
        }
    });
}

/// The pages that an extension touches on average, as a full heap grows from `len` by a quarter.
fn pages_for_each_extension(len: usize, by: usize) -> f64 {
    let mut growing = Growing::new(0, len / 4 * 3);
    let (start, mut pages, mut count) = (growing.region.start().addr(), 0, 0);
    while growing.len < len {
        // The maps are at the top, and under a hundredth of the heap.
        let top = start + growing.len - growing.len / 50..start + growing.len + by;
        growing.exhaust();
        pages += pages_touched(top, || growing.extend(by));
        count += 1;
    }
    growing.assert_merges();
    pages as f64 / f64::from(count)
}

#[test]
fn an_extension_costs_no_more_in_a_heap_that_is_16_times_as_large() {
    let [small, large] = [8 * MIB, 128 * MIB].map(|len| pages_for_each_extension(len, 4 * KIB));
    println!("pages for each extension: {small:.1}, then {large:.1}");
    // To slide the larger heap's maps each time would touch over 200.
    assert!(small >= 1.0 && large < 12.0 && large < 2.0 * small);
}

#[test]
fn a_heap_stays_sound_through_many_small_extensions_and_then_merges() {
    for_seeds(6, |rng| {
        let mut growing = Growing::new(rng.usize(..), rng.usize(400 * KIB..2 * MIB));
        growing.exhaust();
        let most = 16 << rng.u32(..11);
        for _ in 0..1000 {
            growing.extend(rng.usize(..most));
            while rng.u8(..4) > 0 && growing.take(layout(log_uniform(rng, most))) {}
            assert_eq!(growing.heap.check(), Ok(()));
        }
        growing.assert_merges();
    });
}
