//! Arm's MPS2 with the AN385 image: its UART, and ARMv7-M's MPU and fault registers.

use core::arch::asm;
use core::fmt;

use bitflags::bitflags;

use crate::boards::firmware::{Register, stack};

const fn register(address: usize) -> Register<u32> {
    // SAFETY: each address below is a register of the UART or of the core, and neither has DMA.
    unsafe { Register::at(address) }
}

const UART_DATA: Register<u32> = register(0x4000_4000);
const UART_STATE: Register<u32> = register(0x4000_4004);
const UART_CTRL: Register<u32> = register(0x4000_4008);
const UART_BAUDDIV: Register<u32> = register(0x4000_4010);
const TX_FULL: u32 = 1;
const TX_ENABLE: u32 = 1;

const CFSR: Register<u32> = register(0xe000_ed28);
const MMFAR: Register<u32> = register(0xe000_ed34);
const BFAR: Register<u32> = register(0xe000_ed38);
const MPU_CTRL: Register<u32> = register(0xe000_ed94);
const MPU_RNR: Register<u32> = register(0xe000_ed98);
const MPU_RBAR: Register<u32> = register(0xe000_ed9c);
const MPU_RASR: Register<u32> = register(0xe000_eda0);
const ENABLE: u32 = 1;
const PRIVDEFENA: u32 = 1 << 2;
const NO_ACCESS: u32 = 0;
const READ_ONLY: u32 = 0b110 << 24;
const NORMAL_MEMORY: u32 = 1 << 17;
/// The size of both MPU regions, which is that of the code's memory.
const REGION_BYTES: u32 = 4 << 20;

bitflags! {
    struct Cfsr: u32 {
        const IACCVIOL = 1;
        const IBUSERR = 1 << 8;
        const MMARVALID = 1 << 7;
        const BFARVALID = 1 << 15;
        const UNDEFINSTR = 1 << 16;
        const INVSTATE = 1 << 17;
        const UNALIGNED = 1 << 24;
    }
}

pub(super) fn init() {
    // 115,200 baud from 25 MHz.
    UART_BAUDDIV.write(217);
    UART_CTRL.write(TX_ENABLE);

    // The code is in RAM here, and the bus ignores writes below the stack. The MPU refuses both.
    let fence = stack().start as u32 - REGION_BYTES;
    for (number, base, rights) in [(0, 0, READ_ONLY), (1, fence, NO_ACCESS)] {
        MPU_RNR.write(number);
        MPU_RBAR.write(base);
        MPU_RASR.write(rights | NORMAL_MEMORY | (REGION_BYTES.ilog2() - 1) << 1 | ENABLE);
    }
    MPU_CTRL.write(PRIVDEFENA | ENABLE);
    // SAFETY: these only wait for the writes to take effect.
    unsafe { asm!("dsb", "isb", options(nostack, preserves_flags)) };
}

pub(super) fn write(byte: u8) {
    while UART_STATE.read() & TX_FULL != 0 {}
    UART_DATA.write(byte.into());
}

/// Shows why the CPU faulted, after a colon.
pub(super) struct FaultCause;

impl fmt::Display for FaultCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = Cfsr::from_bits_retain(CFSR.read());
        if status.contains(Cfsr::MMARVALID) {
            write!(f, ": access to protected memory at {:#x}", MMFAR.read())
        } else if status.contains(Cfsr::BFARVALID) {
            write!(f, ": bus error at {:#x}", BFAR.read())
        } else if status.intersects(Cfsr::IACCVIOL | Cfsr::IBUSERR | Cfsr::INVSTATE) {
            f.write_str(": jump to an address that holds no code")
        } else if status.contains(Cfsr::UNDEFINSTR) {
            f.write_str(": illegal instruction")
        } else if status.contains(Cfsr::UNALIGNED) {
            f.write_str(": unaligned access")
        } else {
            write!(f, ": CFSR is {:#x}", status.bits())
        }
    }
}
