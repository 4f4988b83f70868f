//! Where the running function's frame is.

use core::arch::asm;

/// How many bytes below the frame pointer its record is.
pub(crate) const RECORD_BELOW: usize = 0;

/// The stack pointer and the frame pointer.
#[inline(always)]
pub(crate) fn pointers() -> (usize, usize) {
    let (rsp, rbp);
    // SAFETY: it only copies two registers. Without `nostack`, the frame is set up before it.
    unsafe {
        asm!("mov rax, rsp", "mov rcx, rbp", out("rax") rsp, out("rcx") rbp, options(nomem, preserves_flags))
    };
    (rsp, rbp)
}
