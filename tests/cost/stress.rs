//! Provokes a heap's longest calls, and counts their instructions.
//!
//! With `-icount shift=7`, each instruction moves QEMU's clock on by 128 ns. SysTick counts every
//! 40 ns of that clock, so the count is exact.

use core::alloc::Layout;
use core::arch::asm;
use core::hint::black_box;

use crate::heaps::{Block, Subject};

const SYST_CSR: *mut u32 = 0xe000_e010 as *mut u32;
const SYST_RVR: *mut u32 = 0xe000_e014 as *mut u32;
const SYST_CVR: *mut u32 = 0xe000_e018 as *mut u32;
const ENABLE_ON_CPU_CLOCK: u32 = 0b101;
const MAX_TICKS: u32 = 0xff_ffff;

const SLOTS: usize = 4096;
const RANDOM_STEPS: u32 = 20_000;
/// A `realloc` that moves more bytes than this is not counted, since its copy would be all of it.
const MAX_COPY: usize = 64;

pub(crate) fn start_counter() {
    // SAFETY: these are SysTick's registers, and its interrupt stays off.
    unsafe {
        SYST_RVR.write_volatile(MAX_TICKS);
        SYST_CSR.write_volatile(ENABLE_ON_CPU_CLOCK);
    }
    // SAFETY: these instructions do nothing.
    let nops = count(&mut || unsafe { asm!(".rept 1000", "nop", ".endr") });
    assert_eq!(nops, 1000, "the clock does not count instructions");
}

/// The instructions of `work`, less those of a call that does nothing.
fn count(work: &mut dyn FnMut()) -> u32 {
    #[inline(never)]
    fn gross(work: &mut dyn FnMut()) -> u32 {
        // SAFETY: this is SysTick's counter.
        let now = || unsafe { SYST_CVR.read_volatile() };
        let start = now();
        work();
        ((start.wrapping_sub(now()) & MAX_TICKS) * 40 + 64) / 128
    }
    gross(black_box(work)) - gross(black_box(&mut || {}))
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    most: u32,
    sum: u64,
    calls: u64,
}

impl Tally {
    fn add(&mut self, instructions: u32) {
        self.most = self.most.max(instructions);
        self.sum += u64::from(instructions);
        self.calls += 1;
    }
}

impl defmt::Format for Tally {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::write!(f, "{} ({})", self.most, self.sum / self.calls);
    }
}

pub(crate) struct Stress<H> {
    heap: H,
    bytes: usize,
    slots: [Option<(Block, Layout)>; SLOTS],
    state: u32,
    allocate: Tally,
    refuse: Tally,
    free: Tally,
    resize: Tally,
}

impl<H: Subject> Stress<H> {
    /// The tallies of allocations, of those refused, of frees and of reallocations.
    pub(crate) fn run(fresh: impl Fn() -> H, bytes: usize) -> [Tally; 4] {
        let mut stress = Self {
            heap: fresh(),
            bytes,
            slots: [None; SLOTS],
            state: 1,
            allocate: Tally::default(),
            refuse: Tally::default(),
            free: Tally::default(),
            resize: Tally::default(),
        };
        // Heaps that are mostly empty, about full, and overfull.
        for bytes_a_slot in [1024, 128, 16] {
            stress.churn((bytes / bytes_a_slot).clamp(4, SLOTS));
        }
        for parts in [16, 64, 112, 127, 128] {
            for by_resize in [false, true] {
                (stress.heap, stress.slots) = (fresh(), [None; SLOTS]);
                stress.ambush(bytes / 128 * parts, by_resize);
            }
        }
        [stress.allocate, stress.refuse, stress.free, stress.resize]
    }

    fn below(&mut self, bound: usize) -> usize {
        self.state = self
            .state
            .wrapping_mul(1_664_525)
            .wrapping_add(1_013_904_223);
        ((u64::from(self.state) * bound as u64) >> 32) as usize
    }

    /// Random calls, of every size and of alignments up to 256.
    fn churn(&mut self, slots: usize) {
        for _ in 0..RANDOM_STEPS {
            let most_bits = if self.below(16) == 0 {
                self.bytes.ilog2() as usize
            } else {
                8
            };
            let bits = 1 + self.below(most_bits);
            let (slot, size) = (self.below(slots), 1 + self.below(1 << bits));
            let shifts = if self.below(8) == 0 { 9 } else { 4 };
            let align = 1 << self.below(shifts);
            match (self.slots[slot], self.below(4)) {
                (None, _) => self.take(slot, size, align),
                (Some(_), 0) => self.resize(slot, size),
                (Some(_), _) => self.free(slot),
            }
        }
    }

    /// Leaves freed blocks of every small size, each between two free runs, and then asks for so
    /// much that a heap which has put off merging them must do it all at once.
    fn ambush(&mut self, size: usize, by_resize: bool) {
        self.take(0, 8, 4);
        let mut slots = 1..1;
        let mut left = self.bytes / 4 * 3;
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
        if by_resize {
            self.resize(0, size);
        } else {
            self.take(1, size, 4);
        }
    }

    fn take(&mut self, slot: usize, size: usize, align: usize) {
        let layout = Layout::from_size_align(size, align).unwrap();
        let mut block = None;
        let instructions = count(&mut || block = self.heap.take(layout));
        match block {
            Some(_) => self.allocate.add(instructions),
            None => self.refuse.add(instructions),
        }
        self.slots[slot] = block.map(|block| (block, layout));
    }

    fn free(&mut self, slot: usize) {
        if let Some((block, layout)) = self.slots[slot].take() {
            // SAFETY: a slot holds a live block and its layout.
            let instructions = count(&mut || unsafe { self.heap.free(block, layout) });
            self.free.add(instructions);
        }
    }

    fn resize(&mut self, slot: usize, size: usize) {
        let Some((block, old)) = self.slots[slot] else {
            return;
        };
        let new = Layout::from_size_align(size, old.align()).unwrap();
        let mut result = None;
        // SAFETY: a slot holds a live block and its layout.
        let instructions = count(&mut || result = unsafe { self.heap.resize(block, old, new) });
        if result.is_none_or(|moved| moved == block) || size.min(old.size()) <= MAX_COPY {
            self.resize.add(instructions);
        }
        if let Some(moved) = result {
            self.slots[slot] = Some((moved, new));
        }
    }
}
