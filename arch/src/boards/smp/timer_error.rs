//! The error of each board's timer.

use core::{error, fmt};

/// Why the timer did not start.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum TimerError {
    /// The period is less than one count of the timer, or more than it can hold.
    PeriodOutOfRange,
    /// The timer's rate could not be measured.
    NoClock,
}

impl fmt::Display for TimerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PeriodOutOfRange => "the period is out of the timer's range",
            Self::NoClock => "the timer's rate could not be measured",
        })
    }
}

impl error::Error for TimerError {}
