//! Lengthens a period that would leave a CPU no time for its work.
//!
//! A counter also counts the end of its own handler. With a short enough period it overflows there:
//! either each NMI raises the next, or the overflow finds the APIC's entry still masked and no NMI
//! ever comes again. Short of that, the handler may still take most of the CPU.

#![forbid(unsafe_code)]

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicU64};

/// The work gets this many times as long as the handler takes.
const WORK_PER_HANDLER: u64 = 3;
/// And at least these cycles, as the way into and out of an NMI can't be timed. At 2 GHz that is
/// 100,000 samples a second.
const LEAST_WORK_CYCLES: u64 = 20_000;
/// How many more samples must come too soon than in good time. One burst of events, or a host that
/// pauses the CPU within the handler, is no reason to throttle.
const MOST_STRIKES: u8 = 8;

/// One event's period on one CPU. Only that CPU's handler writes to it.
#[derive(Default)]
pub(super) struct Throttle {
    period: AtomicU64,
    longest: u64,
    strikes: AtomicU8,
    /// The time-stamp counter as the handler of the last sample ended.
    resumed: AtomicU64,
}

impl Throttle {
    pub(super) fn new(period: u64, longest: u64) -> Self {
        Self {
            period: AtomicU64::new(period),
            longest,
            ..Self::default()
        }
    }

    pub(super) fn period(&self) -> u64 {
        self.period.load(Relaxed)
    }

    /// Doubles the period, which keeps it a multiple of whatever the model asks for.
    pub(super) fn lengthen(&self) {
        let doubled = self.period().saturating_mul(2);
        if doubled <= self.longest {
            self.period.store(doubled, Relaxed);
        }
    }

    /// Takes note of a sample whose handler ran between these two time stamps.
    pub(super) fn note(&self, entered: u64, left: u64) {
        let work = entered.wrapping_sub(self.resumed.swap(left, Relaxed));
        let due = left.wrapping_sub(entered).saturating_mul(WORK_PER_HANDLER);
        let strikes = match self.strikes.load(Relaxed) {
            strikes if work < due.max(LEAST_WORK_CYCLES) => strikes + 1,
            strikes => strikes.saturating_sub(1),
        };
        if strikes == MOST_STRIKES {
            self.lengthen();
        }
        self.strikes.store(strikes % MOST_STRIKES, Relaxed);
    }
}
