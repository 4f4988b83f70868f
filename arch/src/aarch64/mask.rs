//! Masks this CPU's interrupts, and puts them back as they were.

use core::arch::asm;

/// In what [`mask`] returns: IRQs were unmasked. It is their bit of `DAIF`.
pub(crate) const IF: u32 = 1 << 7;
const FIQ: u32 = 1 << 6;

/// Masks IRQs and FIQs, and says which were unmasked. No memory access moves across it.
#[inline(always)]
pub(crate) fn mask() -> u32 {
    let daif: u64;
    // SAFETY: this code is privileged, and masking breaks nothing.
    unsafe {
        asm!("mrs {}, daif", "msr daifset, #3", out(reg) daif, options(nostack, preserves_flags));
    }
    !daif as u32 & (IF | FIQ)
}

/// Unmasks those that `flags` names.
#[inline(always)]
pub(crate) fn restore(flags: u32) {
    // SAFETY: this code is privileged, and unmasks only what the kernel had unmasked.
    unsafe {
        asm!(
            "mrs {daif}, daif", "bic {daif}, {daif}, {flags}", "msr daif, {daif}",
            daif = out(reg) _, flags = in(reg) u64::from(flags),
            options(nostack, preserves_flags),
        );
    }
}
