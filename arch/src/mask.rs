//! Masks this CPU's interrupts, and puts them back as they were.

use core::arch::asm;

/// The interrupt flag's place in `rflags`.
const IF: u64 = 1 << 9;

/// Masks interrupts, and says whether they were unmasked. No memory access moves across it.
#[inline(always)]
pub(crate) fn mask() -> bool {
    let flags: u64;
    // SAFETY: this code runs in ring 0, and leaves the stack as it was.
    unsafe { asm!("pushfq", "pop {}", "cli", out(reg) flags, options(preserves_flags)) };
    flags & IF != 0
}

/// Undoes [`mask`], given what it returned. A branch and `sti` cost a fraction of `popfq`.
#[inline(always)]
pub(crate) fn restore(was_unmasked: bool) {
    if was_unmasked {
        // SAFETY: this code runs in ring 0, and the kernel had interrupts unmasked before.
        unsafe { asm!("sti", options(nostack, preserves_flags)) };
    }
}
