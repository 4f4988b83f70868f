//! The core-local interruptor: each hart's timer, and interrupts between harts.

use core::arch::asm;

use crate::boards::register::Register;
use crate::boards::smp::percpu::{self, CpuId};

/// An array of a word for each hart, which interrupts it while it is 1.
pub(super) const MSIP: usize = 0x0200_0000;
/// An array of each hart's deadline.
const MTIMECMP: usize = 0x0200_4000;
// SAFETY: this is the counter.
const MTIME: Register<u64> = unsafe { Register::at(0x0200_bff8) };

fn of_hart<T>(array: usize, cpu: CpuId) -> Register<T> {
    // SAFETY: both arrays have an entry for each hart that the device tree lists.
    unsafe { Register::at(array + cpu.hardware_id() as usize * size_of::<T>()) }
}

/// Keeps accesses to memory and to devices in order, which the atomics' fences don't.
pub(super) fn fence() {
    // SAFETY: it changes nothing.
    unsafe { asm!("fence iorw, iorw", options(nostack)) };
}

pub(super) fn raise(cpu: CpuId) {
    fence();
    of_hart(MSIP, cpu).write(1_u32);
}

/// Whatever is stored too late to be seen after this comes with another interrupt.
pub(super) fn acknowledge() {
    of_hart(MSIP, percpu::current()).write(0_u32);
    fence();
}

pub(super) fn time() -> u64 {
    MTIME.read()
}

pub(super) fn set_deadline(deadline: u64) {
    of_hart(MTIMECMP, percpu::current()).write(deadline);
}
