//! Where the running function's frame is.

use core::arch::asm;

/// How many bytes below the frame pointer its record is.
pub(crate) const RECORD_BELOW: usize = 0;

/// The stack pointer and the frame pointer.
#[inline(always)]
pub(crate) fn pointers() -> (usize, usize) {
    let (sp, fp);
    // SAFETY: it only copies two registers. It claims the link register, so the frame is set up
    // before it.
    unsafe {
        asm!("mov {}, sp", "mov {}, x29", out(reg) sp, out(reg) fp, out("x30") _, options(nomem, preserves_flags))
    };
    (sp, fp)
}
