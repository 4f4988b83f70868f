//! The micro:bit's nRF51822. Nothing is mapped below its RAM, which makes a *Fenced stack*.

use core::fmt;

use crate::boards::firmware::Register;

const fn uart(offset: usize) -> Register<u32> {
    // SAFETY: this UART has no DMA, and each offset below is one of its registers.
    unsafe { Register::at(0x4000_2000 + offset) }
}

const STARTTX: Register<u32> = uart(0x008);
const TXDRDY: Register<u32> = uart(0x11c);
const ENABLE: Register<u32> = uart(0x500);
const TXD: Register<u32> = uart(0x51c);
const ENABLED: u32 = 4;

pub(super) fn init() {
    ENABLE.write(ENABLED);
    STARTTX.write(1);
}

pub(super) fn write(byte: u8) {
    TXDRDY.write(0);
    TXD.write(byte.into());
    while TXDRDY.read() == 0 {}
}

/// ARMv6-M does not record why it faulted.
pub(super) struct FaultCause;

impl fmt::Display for FaultCause {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}
