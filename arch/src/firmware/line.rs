//! The line to the runner.

use core::cell::Cell;

use runheap_guest::Platform;

use super::{Board, This};

/// Status 1 is left for QEMU's own errors.
const FAILED_STATUS: u32 = 35;

struct Line(Cell<&'static str>);

// SAFETY: there is *One CPU*, and the cell is written only before interrupts are first unmasked.
unsafe impl Sync for Line {}

static LINE: Line = Line(Cell::new(""));

runheap_guest::platform!(LINE);

/// Only [`start`](super::start) calls this.
pub(super) fn set_command_line(text: &'static str) {
    LINE.0.set(text);
}

// SAFETY: there is *One CPU*, so no other task runs while interrupts are masked, and nothing waits.
unsafe impl Platform for Line {
    fn lock(&self) -> usize {
        This::mask().into()
    }

    unsafe fn unlock(&self, was_unmasked: usize) {
        if was_unmasked != 0 {
            // SAFETY: they were unmasked at the matching `lock`, and each later one is undone.
            unsafe { This::unmask() };
        }
    }

    fn write(&self, byte: u8) {
        This::write(byte);
    }

    fn command_line(&self) -> &'static str {
        self.0.get()
    }

    fn exit(&self, passed: bool) -> ! {
        This::exit(if passed { 0 } else { FAILED_STATUS })
    }
}
