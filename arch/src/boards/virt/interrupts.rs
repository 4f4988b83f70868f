//! The interrupt mask, and handlers for the timer.
//!
//! A handler is a plain function, and serves every CPU. It runs on the interrupted stack, with
//! interrupts masked. Any other interrupt, and any exception, ends the run with a report.

use super::timer;
use crate::boards::smp::handlers::Handlers;
pub use crate::boards::smp::handlers::{HandlerError, Registration};
use crate::boards::smp::handling::as_handler;
pub use crate::boards::smp::handling::{depth, set_task_word, task_word};
pub use crate::boards::smp::masking::{are_enabled, disable, enable, without_interrupts};
use crate::boards::smp::{backtrace, calls};

static TIMER: Handlers<Interrupted, (), 8> = Handlers::new();

/// Where a CPU was when it was interrupted.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Interrupted {
    /// The instruction that will run next.
    pub pc: usize,
    /// The frame pointer.
    pub fp: usize,
    /// The stack pointer.
    pub sp: usize,
}

impl Interrupted {
    /// An address within each call that led here, innermost first. The walk takes no lock, and a
    /// bad frame pointer ends it without a fault.
    pub fn callers(&self) -> impl Iterator<Item = usize> + use<> {
        backtrace::callers(self.fp)
    }
}

/// Calls `handler` at each tick of any CPU's [timer].
///
/// # Errors
/// If there are eight such handlers.
pub fn on_timer(handler: fn(&Interrupted)) -> Result<Registration, HandlerError> {
    TIMER.add(handler)
}

/// Handles the timer's interrupt.
pub(crate) fn tick(at: &Interrupted) {
    as_handler(false, || TIMER.call(at).for_each(drop));
    timer::rearm();
}

/// Handles an interrupt from another CPU.
pub(crate) fn answer() {
    as_handler(false, calls::answer);
}
