//! The firmware board that this build is for, and what is written once on top of any such board.

mod clock;
#[cfg(feature = "critical-section")]
mod critical;
mod line;
#[cfg(feature = "panic-handler")]
mod panic;

pub use self::clock::Clock;
use super::cortex_m::CortexM as This;
