//! Operations as data, and a seeded way to make them up.

use fastrand::Rng;

/// Which call a block is asked for with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    /// `allocate`
    Allocate,
    /// `allocate_zeroed`
    Zeroed,
    /// `allocate_resident`
    Resident,
}

/// One step of a test. Every value is valid in every state, so any list of them is a test: a
/// `block` is taken modulo the live blocks, and a step that does not apply does nothing.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "each variant says what its fields mean")]
pub enum Op {
    /// Asks for a block.
    Allocate {
        size: usize,
        align_log2: u8,
        via: Via,
    },
    /// Allocates `largest_free_bytes`, and frees it.
    ProbeLargest,
    /// Frees a block. The newest is number 0.
    Free { block: usize },
    /// Frees a block, and asks for its layout again.
    Replace { block: usize },
    /// Gives a block a new size.
    Reallocate { block: usize, size: usize },
    /// Reallocates to a size that differs `by` this much.
    Nudge { block: usize, by: isize },
    /// Lengthens the `init` region, as far as it has room.
    Extend { by: usize },
    /// Gives the heap a region, `offset` past the start of a page.
    AddRegion {
        offset: usize,
        len: usize,
        zeroed: bool,
    },
    /// Moves the heap's value to a new address, and wipes the old one.
    Move,
    /// Gives back all that is idle.
    Purge,
    /// Takes one step of decay.
    Decay,
}

/// A number up to `max`, with each doubling as likely as the next.
pub fn log_uniform(rng: &mut Rng, max: usize) -> usize {
    let bits = rng.u32(0..=max.max(1).ilog2());
    rng.usize((1 << bits) - 1..=max.min(2 << bits))
}

/// The odds that operations are drawn with.
#[derive(Clone, Copy, Debug)]
pub struct Mix {
    /// The largest block.
    pub max_size: usize,
    /// Of 100 steps that allocate or free, how many allocate.
    pub allocate_percent: u32,
    /// The most bytes that one `Extend` or `AddRegion` adds. With zero, there are none.
    pub max_growth: usize,
}

impl Mix {
    /// Slightly more requests than frees, of up to `max_size` bytes, and no growth.
    pub fn up_to(max_size: usize) -> Self {
        Self {
            max_size,
            allocate_percent: 55,
            max_growth: 0,
        }
    }

    /// The same mix, with other odds of a request.
    pub fn allocating(self, allocate_percent: u32) -> Self {
        Self {
            allocate_percent,
            ..self
        }
    }

    /// The same mix, with steps that add memory.
    pub fn growing(self, max_growth: usize) -> Self {
        Self { max_growth, ..self }
    }

    /// An endless list of operations. It comes in bursts of one size, as real programs do, since
    /// only those fill and empty caches and slabs.
    pub fn ops(self, mut rng: Rng) -> impl Iterator<Item = Op> {
        let mut burst = (Op::Move, 0);
        std::iter::repeat_with(move || {
            if burst.1 == 0 {
                let op = self.op(&mut rng);
                let repeats = match op {
                    Op::Allocate { size, .. } if rng.u8(..24) == 0 => {
                        8 * self.max_size / (size + 1)
                    }
                    // The newest blocks come first, so this undoes a burst.
                    Op::Free { .. } if rng.u8(..24) == 0 => {
                        burst = (Op::Free { block: 0 }, log_uniform(&mut rng, 200));
                        return op;
                    }
                    _ => return op,
                };
                burst = (op, 1 + log_uniform(&mut rng, repeats.min(300)));
            }
            burst.1 -= 1;
            burst.0
        })
    }

    fn op(&self, rng: &mut Rng) -> Op {
        let block = log_uniform(rng, 1 << 16);
        match rng.u32(..1000) {
            0..5 => Op::Move,
            5..8 => Op::Purge,
            8..18 => Op::Decay,
            18..22 => Op::ProbeLargest,
            22..42 if self.max_growth > 0 => Op::Extend {
                by: log_uniform(rng, self.max_growth),
            },
            42..50 if self.max_growth > 0 => Op::AddRegion {
                offset: rng.usize(..),
                len: log_uniform(rng, self.max_growth),
                zeroed: rng.bool(),
            },
            50..90 => Op::Replace { block },
            90..170 => Op::Reallocate {
                block,
                size: self.size(rng),
            },
            170..230 => Op::Nudge {
                block,
                by: log_uniform(rng, self.max_size / 8) as isize * [-1, 1][rng.usize(..2)],
            },
            _ if rng.u32(..100) >= self.allocate_percent => Op::Free { block },
            _ => Op::Allocate {
                size: self.size(rng),
                align_log2: match rng.u8(..8) {
                    0 => rng.u8(..=self.max_size.ilog2().min(16) as u8),
                    _ => rng.u8(..=4),
                },
                via: match rng.u8(..20) {
                    0 => Via::Resident,
                    1..5 => Via::Zeroed,
                    _ => Via::Allocate,
                },
            },
        }
    }

    fn size(&self, rng: &mut Rng) -> usize {
        let size = log_uniform(rng, self.max_size);
        match rng.u8(..8) {
            // Classes, bins and pages all change at powers of two.
            0 => (size.next_power_of_two() + [0, 1, 15, 16, 17, 32][rng.usize(..6)])
                .saturating_sub(16),
            _ => size,
        }
    }
}
