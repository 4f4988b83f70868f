//! Masks this hart's interrupts, and puts them back as they were.

use core::arch::asm;

use super::mode::{self, Mode};

const SIE: u32 = 1 << 1;
const MIE: u32 = 1 << 3;
/// In what [`mask`] returns, under our boot code: interrupts were unmasked.
#[cfg(feature = "boot")]
pub(crate) const IF: u32 = MIE;

/// Masks interrupts, and returns the bit that it cleared, if any. No memory access moves across it.
#[inline(always)]
pub(crate) fn mask() -> u32 {
    let status: u32;
    match mode::current() {
        Mode::Machine => {
            // SAFETY: the register is this mode's, and masking breaks nothing.
            unsafe { asm!("csrrci {}, mstatus, {}", out(reg) status, const MIE, options(nostack)) };
            status & MIE
        }
        Mode::Supervisor => {
            // SAFETY: the same.
            unsafe { asm!("csrrci {}, sstatus, {}", out(reg) status, const SIE, options(nostack)) };
            status & SIE
        }
    }
}

/// Sets the bit that [`mask`] returned.
#[inline(always)]
pub(crate) fn restore(flags: u32) {
    // SAFETY: the bit says which mode this is, and that the kernel had interrupts unmasked.
    unsafe {
        if flags & MIE != 0 {
            asm!("csrsi mstatus, {}", const MIE, options(nostack));
        } else if flags & SIE != 0 {
            asm!("csrsi sstatus, {}", const SIE, options(nostack));
        }
    }
}
