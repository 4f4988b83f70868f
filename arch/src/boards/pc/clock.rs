//! Elapsed time, from the time-stamp counter.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;

use x86_64::instructions::{interrupts, port::Port};

pub(super) const PIT_HZ: u64 = 1_193_182;
pub(super) const PIT_CHANNEL_0: u16 = 0x40;
pub(super) const PIT_COMMAND: u16 = 0x43;
/// Channel 0 counts down once, from a count given as its low and then its high byte.
const ONE_SHOT: u8 = 0x30;
/// Latches the status and count of channel 0.
const READ_BACK: u8 = 0xc2;
/// In the status: the count has run out, or has not been loaded yet.
const OUT_OR_NULL_COUNT: u8 = 0xc0;

/// About 10 ms.
const CALIBRATION_TICKS: u16 = 12_000;

/// A stopwatch.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    cycles_per_second: u64,
}

impl Clock {
    /// The first call measures the time-stamp counter against channel 0 of the PIT, which it
    /// reprograms. That takes about 10 ms. Returns `None` if there is no PIT, or no measurement was
    /// good to 1%.
    pub fn calibrate() -> Option<Self> {
        static CYCLES_PER_SECOND: AtomicU64 = AtomicU64::new(0);

        let mut cycles_per_second = CYCLES_PER_SECOND.load(Relaxed);
        if cycles_per_second == 0 {
            // A host may stop a virtual CPU at any point, which spoils that attempt.
            cycles_per_second = (0..100).find_map(|_| interrupts::without_interrupts(measure))?;
            CYCLES_PER_SECOND.store(cycles_per_second, Relaxed);
        }
        Some(Self { cycles_per_second })
    }

    /// Runs `work`, and says how long it took.
    pub fn time<T>(&self, work: impl FnOnce() -> T) -> (T, Duration) {
        let start = cycles();
        let result = work();
        (result, self.since(start))
    }

    /// The time since the counter read `start`.
    pub(crate) fn since(&self, start: u64) -> Duration {
        let elapsed = u128::from(cycles().wrapping_sub(start));
        let nanos = elapsed * 1_000_000_000 / u128::from(self.cycles_per_second);
        Duration::from_nanos(nanos as u64)
    }

    /// Waits for at least `time`, without halting.
    pub fn spin_for(&self, time: Duration) {
        let wanted = time
            .as_nanos()
            .saturating_mul(self.cycles_per_second.into())
            / 1_000_000_000;
        let start = cycles();
        while u128::from(cycles().wrapping_sub(start)) < wanted {
            super::tlb::answer();
        }
    }
}

pub(crate) fn cycles() -> u64 {
    // SAFETY: every 64-bit CPU has the counter, and ring 0 may always read it.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// The PIT's count, at some time between two readings of the time-stamp counter.
struct Sample {
    before: u64,
    count: u16,
    after: u64,
}

fn sample() -> Option<Sample> {
    let before = cycles();
    // SAFETY: these ports are the PIT's, which touches no memory.
    let [status, low, high] = unsafe {
        Port::new(PIT_COMMAND).write(READ_BACK);
        [(); 3].map(|()| Port::<u8>::new(PIT_CHANNEL_0).read())
    };
    (status & OUT_OR_NULL_COUNT == 0).then(|| Sample {
        before,
        count: u16::from_le_bytes([low, high]),
        after: cycles(),
    })
}

/// The counter's cycles in a second.
fn measure() -> Option<u64> {
    // SAFETY: these ports are the PIT's, which touches no memory.
    unsafe {
        Port::new(PIT_COMMAND).write(ONE_SHOT);
        Port::new(PIT_CHANNEL_0).write(0xff_u8);
        Port::new(PIT_CHANNEL_0).write(0xff_u8);
    }
    let first = sample().or_else(sample)?;
    let last = (0..1_000_000)
        .map_while(|_| sample())
        .find(|last| first.count.saturating_sub(last.count) >= CALIBRATION_TICKS)?;

    let (least, most) = (
        last.before.checked_sub(first.after)?,
        last.after - first.before,
    );
    (most - least < least / 100)
        .then(|| least.midpoint(most) * PIT_HZ / u64::from(first.count - last.count))
}
