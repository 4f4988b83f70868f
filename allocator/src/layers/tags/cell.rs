//! The live blocks that one CPU allocated under one key.
//!
//! Its own CPU counts in one half, with plain loads and stores. Everyone else counts in the other,
//! atomically. Either half may wrap: only their sum means anything.
#![forbid(unsafe_code)]

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use crate::base::*;

/// Doublings of size that are told apart. The last is from 32 TiB, which no region can hold.
const DOUBLINGS: usize = if usize::BITS >= 64 { 46 } else { 31 };

/// The doubling of each small size. Many CPUs take longer to find a highest bit than to load it.
static SMALL_LOG2: [u8; SMALL_MAX] = {
    let (mut table, mut size) = ([0; SMALL_MAX], 1);
    while size < SMALL_MAX {
        table[size] = size.ilog2() as u8;
        size += 1;
    }
    table
};

#[repr(C)]
#[cfg_attr(target_pointer_width = "64", repr(align(64)))]
struct Half {
    bytes: AtomicUsize,
    blocks: [AtomicU32; DOUBLINGS],
}

impl Half {
    const fn new() -> Self {
        Self {
            bytes: AtomicUsize::new(0),
            blocks: [const { AtomicU32::new(0) }; DOUBLINGS],
        }
    }

    #[inline(always)]
    fn blocks_of(&self, size: usize) -> &AtomicU32 {
        match SMALL_LOG2.get(size) {
            Some(&log2) => &self.blocks[usize::from(log2) % 16],
            None => {
                cold();
                &self.blocks[(size.ilog2() as usize).min(DOUBLINGS - 1)]
            }
        }
    }
}

pub(super) struct Cell {
    own: Half,
    shared: Half,
}

/// One block more, or one less.
#[derive(Clone, Copy)]
pub(super) enum Step {
    Up = 1,
    Down = -1,
}

impl Cell {
    pub(super) const fn new() -> Self {
        Self {
            own: Half::new(),
            shared: Half::new(),
        }
    }

    /// Counts a block, for the caller that has the cell's CPU to itself.
    #[inline(always)]
    pub(super) fn count_own(&self, size: usize, step: Step) {
        let (blocks, bytes) = (self.own.blocks_of(size), &self.own.bytes);
        blocks.store(blocks.load(Relaxed).wrapping_add(step as u32), Relaxed);
        let change = size.wrapping_mul(step as usize);
        bytes.store(bytes.load(Relaxed).wrapping_add(change), Release);
    }

    /// Counts a block, for anyone.
    #[cold]
    #[inline(never)]
    pub(super) fn count_shared(&self, size: usize, step: Step) {
        self.shared.blocks_of(size).fetch_add(step as u32, Relaxed);
        let change = size.wrapping_mul(step as usize);
        self.shared.bytes.fetch_add(change, Release);
    }

    pub(super) fn bytes(&self) -> usize {
        // Frees elsewhere are read first, so the allocations that they undo are seen too.
        let shared = self.shared.bytes.load(Acquire);
        let sum = shared.wrapping_add(self.own.bytes.load(Acquire));
        // A reader can still see a free and not its allocation, and then the sum is just below 0.
        if sum > usize::MAX - usize::MAX / 8 {
            0
        } else {
            sum
        }
    }

    pub(super) fn add_to(&self, histogram: &mut Histogram) {
        for (log2, (shared, own)) in self.shared.blocks.iter().zip(&self.own.blocks).enumerate() {
            let sum = shared.load(Acquire).wrapping_add(own.load(Relaxed));
            histogram.add(1 << log2, sum.cast_signed().max(0) as usize);
        }
    }
}
