//! Elapsed time, from the count that the timers share.

use core::hint::spin_loop;
use core::time::Duration;

use super::{Board, This};

const NANOS_PER_SECOND: u128 = 1_000_000_000;

/// A stopwatch.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    ticks_per_second: u64,
}

impl Clock {
    /// The board's clock, or `None` if the machine does not tell its rate.
    pub fn calibrate() -> Option<Self> {
        let ticks_per_second = This::ticks_per_second();
        (ticks_per_second != 0).then_some(Self { ticks_per_second })
    }

    /// Runs `work`, and says how long it took.
    pub fn time<T>(&self, work: impl FnOnce() -> T) -> (T, Duration) {
        let start = This::ticks();
        let result = work();
        let ticks = u128::from(This::ticks().wrapping_sub(start));
        let nanos = ticks * NANOS_PER_SECOND / u128::from(self.ticks_per_second);
        (result, Duration::from_nanos(nanos as u64))
    }

    /// Waits for at least `time`, without halting.
    pub fn spin_for(&self, time: Duration) {
        let (start, wanted) = (This::ticks(), self.ticks_in(time));
        // The count may have been about to go up.
        while u128::from(This::ticks().wrapping_sub(start)) <= wanted + 1 {
            spin_loop();
        }
    }

    pub(super) fn ticks_in(&self, time: Duration) -> u128 {
        time.as_nanos().saturating_mul(self.ticks_per_second.into()) / NANOS_PER_SECOND
    }
}
