//! The board's clock.

use core::time::Duration;

use super::This;
use crate::boards::firmware::Board;

/// A stopwatch.
#[derive(Clone, Copy, Debug)]
pub struct Clock(());

impl Clock {
    /// The board's clock, or `None` if it has none.
    pub fn calibrate() -> Option<Self> {
        This::now().map(|_| Self(()))
    }

    /// Runs `work`, and says how long it took.
    pub fn time<T>(&self, work: impl FnOnce() -> T) -> (T, Duration) {
        let now = || This::now().unwrap_or_default();
        let start = now();
        let result = work();
        (result, now().saturating_sub(start))
    }
}
