//! The privilege mode that the kernel runs in, which no register tells.

use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::trap::attempt;

/// A privilege mode that a kernel may run in.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Mode {
    /// On top of SBI firmware, such as OpenSBI.
    Supervisor = 1,
    /// With nothing below it.
    Machine = 3,
}

/// A [`Mode`], or 0 until it is known.
static MODE: AtomicU8 = AtomicU8::new(0);

/// Says which mode the kernel runs in from now on, on every hart. Call it with no lock held.
///
/// It is needed only where finding out fails: on a hart that has no supervisor mode, on firmware that
/// does not pass illegal instructions on, and in a kernel that changes its mode after the first use.
/// With the feature `boot` it has no effect.
pub fn set_mode(mode: Mode) {
    MODE.store(mode as u8, Relaxed);
}

#[inline(always)]
pub(super) fn current() -> Mode {
    if cfg!(feature = "boot") {
        return Mode::Machine;
    }
    match MODE.load(Relaxed) {
        0 => find_out(),
        known if known == Mode::Machine as u8 => Mode::Machine,
        _ => Mode::Supervisor,
    }
}

#[cold]
fn find_out() -> Mode {
    // SAFETY: both modes may use the supervisor's registers, and only in that mode does it trap.
    let mode = match unsafe { attempt!("s", "csrr {word}, mstatus", 0_usize) } {
        Some(_) => Mode::Machine,
        None => Mode::Supervisor,
    };
    set_mode(mode);
    mode
}
