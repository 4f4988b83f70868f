//! Each CPU's timer. Its ticks go to [`on_timer`](super::interrupts::on_timer)'s handlers.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;

use super::clock::Clock;
use super::{Board, This};
use crate::boards::smp::masking::without_interrupts;
use crate::boards::smp::percpu::{self, MAX_CPUS};
pub use crate::boards::smp::timer_error::TimerError;

/// In counts. Only its own CPU uses one, with interrupts masked.
struct Timer {
    /// 0 while it is stopped.
    period: AtomicU64,
    deadline: AtomicU64,
}

impl Timer {
    fn here() -> &'static Self {
        static ALL: [Timer; MAX_CPUS] = [const {
            Timer {
                period: AtomicU64::new(0),
                deadline: AtomicU64::new(0),
            }
        }; MAX_CPUS];
        &ALL[percpu::current().index()]
    }

    fn set(&self, period: u64, from: u64) {
        let deadline = from.saturating_add(period);
        self.period.store(period, Relaxed);
        self.deadline.store(deadline, Relaxed);
        This::set_deadline((period != 0).then_some(deadline));
    }
}

/// Makes this CPU's timer tick once in each `period`, in place of any earlier setting.
///
/// # Errors
/// If the period is out of range, or the machine does not tell the timer's rate.
pub fn start(period: Duration) -> Result<(), TimerError> {
    let clock = Clock::calibrate().ok_or(TimerError::NoClock)?;
    let counts = u64::try_from(clock.ticks_in(period))
        .ok()
        .filter(|&it| it > 0);
    let counts = counts.ok_or(TimerError::PeriodOutOfRange)?;
    without_interrupts(|| Timer::here().set(counts, This::ticks()));
    Ok(())
}

/// Stops this CPU's timer. A tick that is already waiting may still come.
pub fn stop() {
    without_interrupts(|| Timer::here().set(0, 0));
}

/// Sets the next deadline, unless the tick's handlers have. Ticks that were missed are dropped.
pub(super) fn rearm() {
    let timer = Timer::here();
    let period = timer.period.load(Relaxed);
    let now = This::ticks();
    if let Some(late) = now.checked_sub(timer.deadline.load(Relaxed)) {
        timer.set(period, now - late.checked_rem(period).unwrap_or(0));
    }
}
