//! A long, steady workload on the global allocator, and a judge of whether fragmentation creeps.
//!
//! Workers share one table of blocks, so most blocks are freed by a stranger. The work comes in
//! *cycles*, each of which moves from small blocks to large ones. A few blocks of each phase outlive
//! many cycles, which is what pins memory in a heap that fragments.
#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod block;
mod trend;

use alloc::vec::Vec;

use fastrand::Rng;
use spin::mutex::SpinMutex;

use self::block::Block;
pub use self::trend::{Levels, Trend};

/// For each phase of a cycle, the logarithm of its largest usual block.
const PHASES: [u32; 4] = [7, 10, 14, 9];
/// The logarithm of the largest block of all.
const RARE: u32 = 20;

/// The blocks that the workers share.
pub struct Table(Vec<SpinMutex<Option<Block>>>);

impl Table {
    /// A table with room for so many blocks, at least 8.
    pub fn new(slots: usize) -> Self {
        Self((0..slots).map(|_| SpinMutex::new(None)).collect())
    }

    /// One worker's share of a cycle.
    pub fn cycle(&self, seed: u64, steps: usize) {
        let rng = &mut Rng::with_seed(seed);
        for largest in PHASES {
            (0..steps / PHASES.len()).for_each(|_| self.step(rng, largest));
        }
    }

    /// A few steps, for an interrupt handler. Like all steps, they wait for no other worker.
    pub fn interrupt(&self, seed: u64) {
        self.cycle(seed, PHASES.len());
    }

    fn step(&self, rng: &mut Rng, largest: u32) {
        // Nearly all steps fall on one eighth of the table. The rest is long-lived.
        let reach = self.0.len() / if rng.u8(..32) == 0 { 1 } else { 8 };
        let Some(mut slot) = self.0[rng.usize(..reach)].try_lock() else {
            return;
        };
        let largest = if rng.u16(..1024) == 0 { RARE } else { largest };
        let power = 1 << rng.u32(3..largest);
        let size = rng.usize(power..=2 * power);
        *slot = match (slot.take(), rng.u8(..8)) {
            (_, 0) => None,
            (Some(block), 1) => Some(block.resized(size)),
            (_, 2) => Some(Block::zeroed(size)),
            _ => Some(Block::new(size, rng.u64(..))),
        };
    }
}
