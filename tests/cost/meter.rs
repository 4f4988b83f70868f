//! What one call costs, counted exactly.
//!
//! With `-icount shift=7`, each instruction moves QEMU's clock on by 128 ns. SysTick counts every
//! 40 ns of that clock.

use core::arch::asm;
use core::hint::black_box;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cortex_m::peripheral::{SYST, syst::SystClkSource};

use crate::lock::{IS_TIMED, LONGEST};

const MAX_TICKS: u32 = 0xff_ffff;

/// Runs some work, and returns what it cost.
pub(crate) type Meter = fn(&mut dyn FnMut()) -> u32;

pub(crate) fn start() {
    let mut timer = cortex_m::Peripherals::take().unwrap().SYST;
    timer.set_clock_source(SystClkSource::Core);
    timer.set_reload(MAX_TICKS);
    timer.enable_counter();
    // SAFETY: these instructions do nothing.
    let nops = || unsafe { asm!(".rept 100", "nop", ".endr") };
    assert_eq!(
        instructions(&mut { nops }),
        100,
        "the clock does not count instructions"
    );
    if IS_TIMED {
        assert_eq!(
            masked(&mut || critical_section::with(|_| nops())),
            100 + MASKING
        );
    }
}

fn of_ticks(ticks: u32) -> u32 {
    (ticks * 40 + 64) / 128
}

/// The instructions of `work`, less those of a call that does nothing.
pub(crate) fn instructions(work: &mut dyn FnMut()) -> u32 {
    #[inline(never)]
    fn gross(work: &mut dyn FnMut()) -> u32 {
        let start = SYST::get_current();
        work();
        of_ticks(start.wrapping_sub(SYST::get_current()) & MAX_TICKS)
    }
    gross(black_box(work)) - gross(black_box(&mut || {}))
}

/// What an empty section runs with interrupts masked: a test, a branch, and the `cpsie`.
const MASKING: u32 = 3;

/// The instructions of the longest critical section of `work`.
pub(crate) fn masked(work: &mut dyn FnMut()) -> u32 {
    #[inline(never)]
    fn gross(work: &mut dyn FnMut()) -> u32 {
        LONGEST.store(0, Relaxed);
        work();
        of_ticks(LONGEST.load(Relaxed))
    }
    let empty = gross(black_box(&mut || critical_section::with(|_| ())));
    (gross(black_box(work)) + MASKING).saturating_sub(empty)
}

static CALLER: AtomicUsize = AtomicUsize::new(0);

#[inline(always)]
fn stack_pointer() -> *mut u32 {
    let top;
    // SAFETY: it reads a register.
    unsafe { asm!("mov {}, sp", out(reg) top) };
    top
}

/// Says that the frames which [`stack`] is to count begin below the caller's.
#[inline(always)]
pub(crate) fn mark_stack() {
    CALLER.store(stack_pointer().addr(), Relaxed);
}

/// The bytes of stack that `work` writes to, below its [mark](mark_stack).
#[inline(never)]
pub(crate) fn stack(work: &mut dyn FnMut()) -> u32 {
    const WORDS: usize = 128;
    const PAINT: u32 = 0xc5a5_b15e;

    let (top, mut depth) = (stack_pointer(), WORDS);
    // SAFETY: the words are below the stack pointer, and only `work` makes a call meanwhile.
    unsafe {
        while depth > 0 {
            top.sub(depth).write_volatile(PAINT);
            depth -= 1;
        }
        work();
        depth = WORDS;
        while depth > 0 && top.sub(depth).read_volatile() == PAINT {
            depth -= 1;
        }
    }
    CALLER.load(Relaxed).saturating_sub(top.addr() - 4 * depth) as u32
}

/// The most, and the mean, of some calls' costs.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub(crate) most: u32,
    sum: u64,
    calls: u64,
}

impl Tally {
    pub(crate) fn add(&mut self, cost: u32) {
        self.most = self.most.max(cost);
        self.sum += u64::from(cost);
        self.calls += 1;
    }

    pub(crate) fn mean(self) -> u32 {
        ((self.sum + self.calls / 2) / self.calls) as u32
    }
}
