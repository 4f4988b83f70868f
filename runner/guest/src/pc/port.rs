//! The I/O ports that lead to the runner.

use core::arch::asm;

/// A port of a PC.
///
/// # Invariants
/// No access to it makes a device read or write RAM.
#[derive(Clone, Copy)]
pub(super) struct Port(u16);

impl Port {
    pub(super) const COM1_DATA: Self = Self(0x3f8);
    pub(super) const COM1_LINE_STATUS: Self = Self(0x3fd);
    pub(super) const DEBUG_EXIT: Self = Self(0xf4);
    pub(super) const FW_CFG_SELECTOR: Self = Self(0x510);
    pub(super) const FW_CFG_DATA: Self = Self(0x511);

    pub(super) fn read(self) -> u8 {
        let byte;
        // SAFETY: the type's invariant.
        unsafe { asm!("in al, dx", out("al") byte, in("dx") self.0, options(nostack)) };
        byte
    }

    pub(super) fn write(self, byte: u8) {
        // SAFETY: the type's invariant.
        unsafe { asm!("out dx, al", in("dx") self.0, in("al") byte, options(nostack)) };
    }

    pub(super) fn write_u16(self, value: u16) {
        // SAFETY: the type's invariant.
        unsafe { asm!("out dx, ax", in("dx") self.0, in("ax") value, options(nostack)) };
    }
}
