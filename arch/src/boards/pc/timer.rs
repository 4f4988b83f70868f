//! Each CPU's local APIC timer. Its ticks go to [`on_timer`](super::interrupts::on_timer)'s handlers.

use core::time::Duration;

use spin::Once;
use x86_64::instructions::interrupts::without_interrupts;

use super::apic::{Register, vector};
use super::clock::Clock;
pub use crate::boards::smp::timer_error::TimerError;

const DIVIDE_BY_16: u32 = 0b0011;
const MASKED: u32 = 1 << 16;
const PERIODIC: u32 = 1 << 17;

/// Makes this CPU's timer tick once in each `period`, in place of any earlier setting.
///
/// The first call measures the timer's rate with a [`Clock`].
///
/// # Errors
/// If the period is out of range, or the rate could not be measured.
pub fn start(period: Duration) -> Result<(), TimerError> {
    static COUNTS_PER_SECOND: Once<u64> = Once::new();

    without_interrupts(|| {
        let rate = COUNTS_PER_SECOND.try_call_once(|| measure().ok_or(TimerError::NoClock))?;
        let counts = period.as_nanos().saturating_mul(u128::from(*rate)) / 1_000_000_000;
        let counts = u32::try_from(counts).ok().filter(|&counts| counts > 0);
        program(PERIODIC, counts.ok_or(TimerError::PeriodOutOfRange)?);
        Ok(())
    })
}

/// Stops this CPU's timer. A tick that is already waiting still comes.
pub fn stop() {
    without_interrupts(|| program(MASKED, 0));
}

fn program(mode: u32, counts: u32) {
    // SAFETY: the timer's vector is not an exception's.
    unsafe {
        Register::TimerDivide.write(DIVIDE_BY_16);
        Register::TimerVector.write(mode | u32::from(vector::TIMER));
        Register::TimerInitialCount.write(counts);
    }
}

/// The timer's counts in a second, to 1%.
fn measure() -> Option<u64> {
    let clock = Clock::calibrate()?;
    let read = || Register::TimerCurrentCount.read();
    // The two readings lie between the inner time and the outer one. A host may stop a virtual CPU
    // at any point, which drives those apart.
    let attempt = |_| {
        program(MASKED, u32::MAX);
        let ((first, ((), inner), last), outer) = clock.time(|| {
            let pause = || clock.spin_for(Duration::from_millis(2));
            (read(), clock.time(pause), read())
        });
        let counts = u128::from(first.checked_sub(last)?);
        (outer.saturating_sub(inner) < inner / 100)
            .then(|| (counts * 1_000_000_000 / outer.as_nanos()) as u64)
    };
    let rate = (0..100).find_map(attempt);
    program(MASKED, 0);
    rate
}
