//! The line to the runner.

use runheap_guest::Platform;
use spin::Once;

use super::{Board, This};
use crate::boards::smp::line;

/// Status 1 is left for QEMU's own errors.
const FAILED_STATUS: u32 = 35;

static COMMAND_LINE: Once<&str> = Once::new();

pub(super) fn set_command_line(text: &'static str) {
    COMMAND_LINE.call_once(|| text);
}

struct Line;

runheap_guest::platform!(Line);

// SAFETY: `line` admits one CPU at a time, keeps the task on it, and lets an exception in again.
unsafe impl Platform for Line {
    fn lock(&self) -> usize {
        line::lock()
    }

    unsafe fn unlock(&self, token: usize) {
        // SAFETY: the caller's promise.
        unsafe { line::unlock(token) };
    }

    fn write(&self, byte: u8) {
        This::write(byte);
    }

    fn command_line(&self) -> &'static str {
        COMMAND_LINE.get().copied().unwrap_or_default()
    }

    fn exit(&self, passed: bool) -> ! {
        This::exit(if passed { 0 } else { FAILED_STATUS })
    }
}
