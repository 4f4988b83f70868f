//! AArch64: QEMU's `virt`, at EL1. [`mmu`] draws its address map.
//!
//! Logs go through a PL011 UART, which is only written to. The exit is a semihosting call.
//!
//! The other CPUs start through the firmware's power interface (PSCI), by `hvc` or `smc` as the
//! device tree says. Calls between CPUs go through the interrupt controller (GIC), of version 2 or 3.
//! The runner asks QEMU for version 3 above eight CPUs. Ticks come from the virtual timer.

mod exceptions;
mod gic;
mod mmu;
mod psci;

use core::arch::{asm, global_asm};
use core::mem::{MaybeUninit, offset_of};
use core::ptr;

use fdt::Fdt;
use qemu_exit::QEMUExit;

use super::link::symbol;
use super::register::Register;
use super::smp::percpu::{self, CpuId, PerCpu};
use super::virt::{Board, CRASH_STACK_BYTES, boot, machine};

// SAFETY: this is a register of the UART, and does not control its DMA.
const UARTDR: Register<u32> = unsafe { Register::at(0x0900_0000) };
// SAFETY: so is this.
const UARTFR: Register<u32> = unsafe { Register::at(0x0900_0018) };
const UARTFR_TXFF: u32 = 1 << 5;
// SAFETY: so is this.
const UARTCR: Register<u32> = unsafe { Register::at(0x0900_0030) };
const UARTCR_UARTEN_TXE_RXE: u32 = 0x301;
/// The fields of `MPIDR_EL1` that name a CPU.
const AFFINITY: u64 = 0xff_00ff_ffff;

global_asm!(
    include_str!("start.s"),
    RAM = const mmu::RAM,
    MAIR = const mmu::MAIR,
    TCR = const mmu::TCR,
    SCTLR = const mmu::SCTLR,
    SCTLR_OFF = const mmu::SCTLR_OFF,
    CRASH_STACK_BYTES = const CRASH_STACK_BYTES,
    STACK_TOP = const offset_of!(PerCpu, stack_top),
    per_cpu = sym percpu::PER_CPU,
    root_table = sym mmu::ROOT,
    build_tables = sym mmu::build_tables,
    start = sym boot::start,
    run_other = sym machine::run,
);

/// The value of a system register that a read does not change.
macro_rules! read {
    ($register:literal) => {{
        let value: u64;
        // SAFETY: this only copies a register.
        unsafe {
            asm!(concat!("mrs {}, ", $register), out(reg) value, options(nomem, nostack, preserves_flags));
        }
        value
    }};
}

pub(crate) struct Arm;

impl Board for Arm {
    // The fence is unmapped, and this is the table that says so.
    const FENCE_BYTES: usize = mmu::PAGE_BYTES;
    const RAM_LIMIT: u64 = mmu::RAM_LIMIT as u64;

    unsafe fn set_up(tree: &Fdt<'_>) {
        UARTCR.write(UARTCR_UARTEN_TXE_RXE);
        assert!(
            read!("CurrentEL") >> 2 == 1,
            "the kernel was entered at EL3: enter it at EL1 or EL2, without `secure=on`"
        );
        psci::set_up(tree);
        // SAFETY: the caller's promise.
        unsafe { gic::set_up(tree) };
    }

    fn set_up_cpu() {
        Self::set_deadline(None);
        gic::set_up_cpu(Self::hardware_id());
    }

    fn hardware_id() -> u64 {
        read!("mpidr_el1") & AFFINITY
    }

    #[inline(always)]
    fn local_base() -> usize {
        read!("tpidr_el1") as usize
    }

    fn make_stacks(cpu: CpuId, memory: &'static mut [MaybeUninit<u8>]) -> usize {
        mmu::map_stacks(cpu, memory) - CRASH_STACK_BYTES
    }

    unsafe fn wake(cpu: CpuId) -> bool {
        let data = ptr::from_ref(cpu.data()).expose_provenance();
        // SAFETY: that entry wants the CPU's data, and by the caller's promise this has its stack.
        unsafe { psci::cpu_on(cpu.hardware_id(), symbol!(__runheap_other_cpu), data) }
    }

    fn halt() -> ! {
        loop {
            psci::cpu_off();
        }
    }

    fn interrupt(cpu: CpuId) {
        gic::raise(cpu);
    }

    fn sleep() {
        // SAFETY: the caller wants interrupts unmasked. One that is masked still ends the wait.
        unsafe {
            asm!(
                "dsb sy",
                "wfi",
                "msr daifclr, #2",
                "isb",
                options(nostack, preserves_flags)
            )
        };
    }

    fn ticks() -> u64 {
        // SAFETY: it only keeps the counter from being read early.
        unsafe { asm!("isb", options(nostack, preserves_flags)) };
        read!("cntvct_el0")
    }

    fn ticks_per_second() -> u64 {
        read!("cntfrq_el0")
    }

    fn set_deadline(deadline: Option<u64>) {
        // SAFETY: the timer's interrupt has a handler.
        unsafe {
            asm!(
                "msr cntv_cval_el0, {}", "msr cntv_ctl_el0, {}", "isb",
                in(reg) deadline.unwrap_or(0), in(reg) u64::from(deadline.is_some()),
                options(nostack, preserves_flags),
            );
        }
    }

    fn write(byte: u8) {
        while UARTFR.read() & UARTFR_TXFF != 0 {}
        UARTDR.write(byte.into());
    }

    fn exit(status: u32) -> ! {
        qemu_exit::AArch64::new().exit(status)
    }
}
