//! Masks this CPU's interrupts, and puts them back as they were.

use core::arch::asm;

/// The interrupt flag's place in `rflags`.
pub(crate) const IF: u32 = 1 << 9;

/// Masks interrupts, and returns the flags from before. No memory access moves across it.
#[inline(always)]
pub(crate) fn mask() -> u32 {
    let flags;
    // SAFETY: this code runs in ring 0, and leaves the stack as it was.
    unsafe { asm!("pushfq", "pop {:r}", "cli", out(reg) flags, options(preserves_flags)) };
    flags
}

/// Unmasks interrupts if `flags` has [`IF`]. A branch and `sti` cost a fraction of `popfq`.
///
/// The branch is hidden from the compiler, which then gives each way out of a masked section its own
/// copy. Otherwise it joins them here, and tests again afterwards which way it was.
#[inline(always)]
pub(crate) fn restore(flags: u32) {
    // SAFETY: this code runs in ring 0, and unmasks only if the kernel had interrupts unmasked.
    unsafe {
        asm!("test {:e}, {}", "jz 2f", "sti", "2:", in(reg) flags, const IF, options(nostack));
    }
}
