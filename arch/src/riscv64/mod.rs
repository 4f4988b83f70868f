//! What any 64-bit RISC-V kernel can use, in machine or supervisor mode, whoever booted it.
//!
//! [`IrqSpin`](crate::IrqSpin) and [`backtrace`](crate::backtrace) use the registers of the mode
//! that the kernel runs in. With the feature `boot` that is machine mode. Otherwise their first use
//! finds out, by reading a register of machine mode with a trap vector of its own in `stvec`.

pub(crate) mod frame;
pub(crate) mod mask;
mod mode;
pub(crate) mod probe;
mod trap;

pub use self::mode::{Mode, set_mode};
