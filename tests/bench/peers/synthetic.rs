//! Scripts drawn from seeded random numbers.

use std::alloc::Layout;

use fastrand::Rng;

use crate::{
    arena::{KIB, MIB},
    script::Script,
};

/// A workload for the full heap: its label, and what writes its script.
pub(crate) type Churn = (&'static str, fn() -> Script);

pub(crate) const SMALL_CHURN: Churn = ("small churn", || churn(Blocks::SMALL, 10_000));
pub(crate) const MIXED_CHURN: Churn = ("8 B to 16 KiB", || churn(Blocks::MIXED, 10_000));
pub(crate) const LARGE_CHURN: Churn = ("16 KiB to 1 MiB", || churn(Blocks::LARGE, 256));

/// The numbers of live blocks that small churn is scaled to, with their labels.
pub(crate) const LIVE_COUNTS: [(&str, usize); 4] = [
    ("1,000 live", 1_000),
    ("10,000 live", 10_000),
    ("100,000 live", 100_000),
    ("1,000,000 live", 1_000_000),
];

/// The kind of blocks that a workload asks for.
#[derive(Clone, Copy)]
pub(crate) struct Blocks {
    least: usize,
    most: usize,
    /// Every doubling of the size is as likely as another. Otherwise every size is.
    log_uniform: bool,
    /// One block in 16 is aligned to between 16 B and 4 KiB, and one step in 8 is a reallocation.
    varied: bool,
}

impl Blocks {
    pub(crate) const SMALL: Self = Self::uniform(8, 256);
    const MEDIUM: Self = Self::uniform(256, 2 * KIB);
    pub(crate) const MIXED: Self = Self {
        log_uniform: true,
        varied: true,
        ..Self::uniform(8, 16 * KIB)
    };
    const LARGE: Self = Self {
        log_uniform: true,
        ..Self::uniform(16 * KIB, MIB)
    };

    const fn uniform(least: usize, most: usize) -> Self {
        Self {
            least,
            most,
            log_uniform: false,
            varied: false,
        }
    }

    /// The same, with sizes and alignments of at most a sixteenth of the heap.
    fn within(self, heap_bytes: usize) -> Self {
        let most = self.most.min(heap_bytes / 16);
        Self { most, ..self }
    }

    fn size(self, rng: &mut Rng) -> usize {
        if self.log_uniform {
            let span = self.most as f64 / self.least as f64;
            (self.least as f64 * span.powf(rng.f64())).round() as usize
        } else {
            rng.u32(self.least as u32..=self.most as u32) as usize
        }
    }

    fn layout(self, rng: &mut Rng) -> Layout {
        let align = if self.varied && rng.u32(..16) == 0 {
            1 << rng.u32(4..=self.most.min(4 * KIB).ilog2())
        } else {
            8
        };
        Layout::from_size_align(self.size(rng), align).expect("the alignment is a power of two")
    }
}

struct Writer {
    script: Script,
    live: Vec<u32>,
    rng: Rng,
}

impl Writer {
    fn new(seed: u64) -> Self {
        Self {
            script: Script::default(),
            live: Vec::new(),
            rng: Rng::with_seed(seed),
        }
    }

    fn pick(&mut self) -> usize {
        self.rng.u32(..self.live.len() as u32) as usize
    }

    fn allocate(&mut self, blocks: Blocks) {
        let layout = blocks.layout(&mut self.rng);
        self.live.push(self.script.allocate(layout));
    }

    fn deallocate(&mut self) {
        let index = self.pick();
        self.script.deallocate(self.live.swap_remove(index));
    }

    /// Resizes a random block if it is time for that, and says whether it did.
    fn maybe_reallocate(&mut self, blocks: Blocks) -> bool {
        let due = blocks.varied && self.rng.u32(..8) == 0;
        if due {
            let (index, size) = (self.pick(), blocks.size(&mut self.rng));
            self.script.reallocate(self.live[index], size);
        }
        due
    }

    fn churn(&mut self, blocks: Blocks, steps: usize) {
        for _ in 0..steps {
            if !self.maybe_reallocate(blocks) {
                self.deallocate();
                self.allocate(blocks);
            }
        }
    }

    /// Allocates twice as often as it frees, until more than `bytes` are live.
    fn grow(&mut self, blocks: Blocks, bytes: usize) {
        while self.script.live_bytes() <= bytes {
            if self.live.is_empty() {
                self.allocate(blocks);
            } else if !self.maybe_reallocate(blocks) {
                match self.rng.u32(..3) {
                    0 => self.deallocate(),
                    _ => self.allocate(blocks),
                }
            }
        }
    }
}

/// Keeps `live` blocks, and replaces a random one at each step. The warm-up ages the heap.
pub(crate) fn churn(blocks: Blocks, live: usize) -> Script {
    const WARM_UP_STEPS: usize = 50_000;
    const TIMED_STEPS: usize = 100_000;

    let mut writer = Writer::new(1);
    for _ in 0..live {
        writer.allocate(blocks);
    }
    writer.churn(blocks, live.max(WARM_UP_STEPS));
    writer.script.end_warm_up();
    writer.churn(blocks, TIMED_STEPS);
    writer.script
}

/// Small churn with as many blocks as make half of `heap_bytes`, on average.
pub(crate) fn half_full_churn(heap_bytes: usize) -> Script {
    let Blocks { least, most, .. } = Blocks::SMALL;
    churn(Blocks::SMALL, heap_bytes / (least + most))
}

/// Sizes as in small churn.
#[cfg(unix)]
pub(crate) fn small_sizes(count: usize) -> Vec<u16> {
    let mut rng = Rng::with_seed(1);
    (0..count)
        .map(|_| Blocks::SMALL.size(&mut rng) as u16)
        .collect()
}

/// Grows until no heap of `heap_bytes` could hold it.
pub(crate) fn overflow(blocks: Blocks, heap_bytes: usize, seed: u64) -> Script {
    let mut writer = Writer::new(seed);
    writer.grow(blocks.within(heap_bytes), heap_bytes);
    writer.script
}

/// Fills half the heap with small blocks, frees nine in ten, and overflows it with medium ones.
/// The survivors pin whatever memory an allocator has set aside for their sizes.
pub(crate) fn overflow_after_shift(heap_bytes: usize, seed: u64) -> Script {
    let mut writer = Writer::new(seed);
    writer.grow(Blocks::SMALL.within(heap_bytes), heap_bytes / 2);
    for _ in 0..writer.live.len() * 9 / 10 {
        writer.deallocate();
    }
    writer.grow(Blocks::MEDIUM.within(heap_bytes), heap_bytes);
    writer.script
}
