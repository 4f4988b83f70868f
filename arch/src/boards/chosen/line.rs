//! The line to the runner.

use runheap_guest::Platform;

use super::This;
use crate::boards::firmware::{self, Board};

/// Status 1 is left for QEMU's own errors.
const FAILED_STATUS: u32 = 35;

struct Line;

runheap_guest::platform!(Line);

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
        firmware::command_line()
    }

    fn exit(&self, passed: bool) -> ! {
        This::exit(if passed { 0 } else { FAILED_STATUS })
    }
}
