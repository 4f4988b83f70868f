//! Workloads, and patterns that provoke a heap's longest calls.

use core::alloc::Layout;

use fastrand::Rng;

use crate::heaps::{Block, Subject};
use crate::meter::{Meter, Tally};

const SLOTS: usize = 4096;
const RANDOM_STEPS: u32 = 20_000;

/// Calls on one heap, and what they have cost.
pub(crate) struct Stress<H> {
    heap: H,
    bytes: usize,
    meter: Meter,
    slots: [Option<(Block, Layout)>; SLOTS],
    pub(crate) allocate: Tally,
    pub(crate) refuse: Tally,
    pub(crate) free: Tally,
    pub(crate) resize: Tally,
}

impl<H: Subject> Stress<H> {
    pub(crate) fn new(heap: H, bytes: usize, meter: Meter) -> Self {
        Self {
            heap,
            bytes,
            meter,
            slots: [None; SLOTS],
            allocate: Tally::default(),
            refuse: Tally::default(),
            free: Tally::default(),
            resize: Tally::default(),
        }
    }

    pub(crate) fn most(&self) -> u32 {
        let tallies = [self.allocate, self.refuse, self.free, self.resize];
        tallies.iter().fold(0, |most, it| most.max(it.most))
    }

    /// Random calls, of every size and of alignments up to 256, in a heap that is mostly empty, then
    /// about full, and then overfull.
    pub(crate) fn churn(&mut self) {
        self.churn_with(16, 8);
    }

    /// The same with many long blocks, all of which may need aligning. Those take the longest paths.
    pub(crate) fn churn_awkwardly(&mut self) {
        self.churn_with(2, 1);
    }

    /// One block in `long` may be of any length, and one in `aligned` have an alignment over 8.
    fn churn_with(&mut self, long: u8, aligned: u8) {
        let rng = &mut Rng::with_seed(1);
        for bytes_a_slot in [1024, 128, 16] {
            let slots = (self.bytes / bytes_a_slot).clamp(4, SLOTS);
            for _ in 0..RANDOM_STEPS {
                let most_bits = if rng.u8(..long) == 0 {
                    self.bytes.ilog2()
                } else {
                    8
                };
                let bits = rng.u32(1..=most_bits);
                let (slot, size) = (rng.usize(..slots), rng.usize(1..=1 << bits));
                let shifts = if rng.u8(..aligned) == 0 { 9 } else { 4 };
                match (self.slots[slot], rng.u8(..4)) {
                    (None, _) => _ = self.take(slot, size, 1 << rng.u8(..shifts)),
                    (Some(_), 0) => self.resize(slot, size),
                    (Some(_), _) => self.free(slot),
                }
            }
        }
    }

    /// Frees blocks of every small size, each between two others, and then those. Then it asks for so
    /// much that a heap which has put off merging them must do it all at once.
    pub(crate) fn ambush(&mut self) {
        let (mut slots, mut left) = (0..0, self.bytes / 2);
        // Smallest first, so that as many as possible fit.
        let depth = (self.bytes / 4096).clamp(4, 64);
        for size in (1..=64).flat_map(|granules| core::iter::repeat_n(8 * granules, depth)) {
            if left < size + 8 || slots.end + 2 > SLOTS {
                break;
            }
            self.take(slots.end, size, 4);
            self.take(slots.end + 1, 8, 4);
            (slots.end, left) = (slots.end + 2, left - size - 8);
        }
        let (blocks, fences) = (slots.clone().step_by(2), slots.skip(1).step_by(2));
        blocks.chain(fences).for_each(|slot| self.free(slot));
        self.forget_costs();
        self.take(0, self.bytes / 4 * 3, 4).expect("a refusal");
    }

    /// A block of 8 KiB grows by half, with another in its way.
    pub(crate) fn grow_and_move(&mut self) {
        let block = self.take(0, 8 << 10, 4);
        self.take(1, 8 << 10, 4);
        self.forget_costs();
        self.resize(0, 12 << 10);
        assert!(self.slots[0].map(|it| it.0) != block);
    }

    fn forget_costs(&mut self) {
        [self.allocate, self.refuse, self.free, self.resize] = Default::default();
    }

    fn take(&mut self, slot: usize, size: usize, align: usize) -> Option<Block> {
        let layout = Layout::from_size_align(size.max(1), align).unwrap();
        let mut block = None;
        let cost = (self.meter)(&mut || block = self.heap.take(layout));
        match block {
            Some(_) => self.allocate.add(cost),
            None => self.refuse.add(cost),
        }
        self.slots[slot] = block.map(|block| (block, layout));
        block
    }

    fn free(&mut self, slot: usize) {
        if let Some((block, layout)) = self.slots[slot].take() {
            // SAFETY: a slot holds a live block and its layout.
            let cost = (self.meter)(&mut || unsafe { self.heap.free(block, layout) });
            self.free.add(cost);
        }
    }

    fn resize(&mut self, slot: usize, size: usize) {
        let Some((block, old)) = self.slots[slot] else {
            return;
        };
        let new = Layout::from_size_align(size, old.align()).unwrap();
        let mut result = None;
        // SAFETY: a slot holds a live block and its layout.
        let cost = (self.meter)(&mut || result = unsafe { self.heap.resize(block, old, new) });
        self.resize.add(cost);
        if let Some(moved) = result {
            self.slots[slot] = Some((moved, new));
        }
    }
}
