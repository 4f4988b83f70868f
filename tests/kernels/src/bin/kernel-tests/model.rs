//! Seeded random calls on a bare heap, each checked against a shadow of its live blocks.
//!
//! The host has a fuller model. This one needs a few hundred bytes, so it runs the code that only
//! 32-bit targets and microcontrollers get.

use alloc::vec;
use alloc::vec::Vec;
use core::alloc::Layout;
use core::ops::Range;
use core::ptr::NonNull;

use fastrand::Rng;
use runheap::Heap;
use runheap_guest::test;

use crate::shadow::{Block, GRANULE};
use crate::{HEAP_BYTES, take_boot};

const STEPS: u32 = 3000;

struct Model {
    heap: Heap,
    slots: Vec<Option<Block>>,
    /// The `init` region, and the one that may be added.
    regions: [Range<usize>; 2],
    rng: Rng,
}

impl Model {
    fn below(&mut self, bound: usize) -> usize {
        self.rng.usize(..bound)
    }

    /// Mostly small, with every order of magnitude up to the heap's own, and some absurd ones.
    fn size(&mut self) -> usize {
        let bits = match self.below(64) {
            0 => return isize::MAX as usize - 4096 - self.below(4096),
            1..32 => 7,
            _ => self.below(self.heap.size().ilog2() as usize + 1),
        };
        self.below(1 << bits)
    }

    fn step(&mut self) {
        let slot = self.below(self.slots.len());
        let block = match (self.slots[slot].take(), self.below(3)) {
            (None, choice) => self.allocate(choice == 0),
            (Some(block), 0) => Some(self.resize(block)),
            (Some(block), _) => {
                self.free(block);
                None
            }
        };
        if let Some(block) = block {
            let (range, live) = (block.range(), self.slots.iter().flatten());
            assert!(range.start.is_multiple_of(block.layout.align()));
            assert!((self.regions.iter()).any(|r| r.start <= range.start && range.end <= r.end));
            assert!((live.map(Block::range)).all(|r| r.end <= range.start || range.end <= r.start));
            block.stamp(block.layout.size());
        }
        self.slots[slot] = block;
        let charged = self.slots.iter().flatten().map(|block| block.range().len());
        assert_eq!(self.heap.used(), charged.sum::<usize>());
    }

    fn allocate(&mut self, zeroed: bool) -> Option<Block> {
        let shifts = if self.below(4) == 0 { 13 } else { 4 };
        let layout = Layout::from_size_align(self.size(), 1 << self.below(shifts)).unwrap();
        let promised = self.heap.stats().largest_free_bytes;
        let result = if zeroed {
            self.heap.allocate_zeroed(layout)
        } else {
            self.heap.allocate(layout)
        };
        assert!(result.is_ok() || layout.size().max(1) > promised || layout.align() > GRANULE);
        let (start, mark) = (result.ok()?.as_ptr(), self.rng.u8(1..));
        let block = Block {
            start,
            layout,
            mark,
        };
        if zeroed {
            block.assert_holds(layout.size(), 0);
        }
        Some(block)
    }

    fn resize(&mut self, old: Block) -> Block {
        let (size, old_size) = (self.size(), old.layout.size());
        let kept = size.min(old_size);
        old.assert_holds(old_size, old.mark);
        old.stamp(kept);
        let (mut block, start) = (old, NonNull::new(old.start).unwrap());
        // SAFETY: the block is live, and has this layout.
        match unsafe { self.heap.reallocate(start, old.layout, size) } {
            Ok(start) => {
                block.start = start.as_ptr();
                block.layout = Layout::from_size_align(size, old.layout.align()).unwrap();
            }
            Err(_) => assert!(size > old_size, "a shrink failed"),
        }
        block.assert_holds(kept, block.mark);
        block
    }

    fn free(&mut self, block: Block) {
        block.assert_holds(block.layout.size(), block.mark);
        let start = NonNull::new(block.start).unwrap();
        // SAFETY: the block is live, and has this layout.
        unsafe { self.heap.deallocate(start, block.layout) };
    }
}

/// Runs the model for each size of heap that the board has the RAM for. One that `grows` starts
/// with a quarter of its bytes, is extended to three, and gets the last as a second region.
fn run(grows: bool) {
    let mut boot = take_boot();
    let room = (boot.frames.free_bytes() / 16 * 15).min(10 << 20);
    let memory = boot.frames.take_region(room).unwrap().as_mut_ptr();
    let sizes = [
        100,
        256,
        600,
        1024,
        4500,
        9 << 10,
        100 << 10,
        1 << 20,
        9 << 20,
    ];
    let fitting = sizes.into_iter().filter(|&bytes| bytes + 16 <= room);
    for (seed, bytes) in (1_u32..).zip(fitting.filter(|&bytes| !grows || bytes >= 600)) {
        defmt::info!("{} bytes, seed {}", bytes, seed);
        let start = memory.cast::<u8>().wrapping_add(seed as usize * 5 % 16);
        let (first, quarter) = (if grows { bytes / 4 } else { bytes }, bytes / 4);
        let mut model = Model {
            // SAFETY: the bytes are ours, and the last heap is no longer used.
            heap: unsafe { Heap::new(start, first) },
            slots: vec![None; (bytes / 40).clamp(4, 300.min(HEAP_BYTES / 64))],
            regions: [start.addr()..start.addr() + first, 0..0],
            rng: Rng::with_seed(seed.into()),
        };
        for step in 1..=STEPS {
            model.step();
            if grows && step % (STEPS / 10) == 0 {
                let by = model.below(quarter / 5);
                model.regions[0].end += by;
                // SAFETY: ten such steps stay within the first three quarters.
                unsafe { model.heap.extend(by) };
            }
            if grows && step == STEPS / 2 {
                let last = start.wrapping_add(3 * quarter);
                model.regions[1] = last.addr()..last.addr() + quarter;
                // SAFETY: no other region reaches the last quarter.
                unsafe { model.heap.add_region(last, quarter) }.unwrap();
            }
            if step % (1 + bytes as u32 / 8192).min(200) == 0 {
                assert_eq!(model.heap.check(), Ok(()), "step {step}");
            }
        }

        while let Some(slot) = model.slots.pop() {
            slot.into_iter().for_each(|block| model.free(block));
        }
        assert_eq!((model.heap.used(), model.heap.check()), (0, Ok(())));
        let stats = model.heap.stats();
        assert!(stats.allocations > 20 && stats.failures > 0, "{stats:?}");
        if !grows && bytes >= 1024 {
            let most = Layout::array::<u8>(bytes / 4 * 3).unwrap();
            model.heap.allocate(most).expect("free runs did not merge");
        }
    }
}

#[test]
fn heaps_of_every_size_agree_with_the_shadow() {
    run(false);
}

#[test]
fn heaps_that_are_extended_and_added_to_agree_with_the_shadow() {
    run(true);
}
