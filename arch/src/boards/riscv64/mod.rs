//! 64-bit RISC-V: QEMU's `virt`, in machine mode, with no firmware before the kernel.
//!
//! Its UART needs no set-up and is only written to, which takes less code than a driver's crate.
//! The exit is SiFive's test device.
//!
//! The other CPUs wait from reset for an interrupt, which starts them. That interrupt, calls between
//! CPUs and the timer's ticks all come from the core-local interruptor (CLINT).

mod clint;
mod traps;

use core::arch::{asm, global_asm};
use core::mem::{MaybeUninit, offset_of};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fdt::Fdt;
use qemu_exit::QEMUExit;

use super::register::Register;
use super::smp::percpu::{self, CpuId, PerCpu};
use super::virt::{Board, CRASH_STACK_BYTES, STACK_BYTES, boot, machine};
use crate::isa::mask::IF;

// SAFETY: this is a register of the 16550 UART, which has no DMA.
const THR: Register<u8> = unsafe { Register::at(0x1000_0000) };
// SAFETY: so is this.
const LSR: Register<u8> = unsafe { Register::at(0x1000_0005) };
const LSR_THRE: u8 = 1 << 5;
const TEST_DEVICE: u64 = 0x10_0000;
// In `mie` and `mip`: the interrupts from another hart, and from the timer.
const MSI: usize = 1 << 3;
const MTI: usize = 1 << 7;

static TICKS_PER_SECOND: AtomicU64 = AtomicU64::new(0);

global_asm!(
    include_str!("start.s"),
    CRASH_STACK_BYTES = const CRASH_STACK_BYTES,
    STACK_BYTES = const STACK_BYTES,
    FENCE_BYTES = const RiscV::FENCE_BYTES,
    STACK_TOP = const offset_of!(PerCpu, stack_top),
    HARDWARE_ID = const offset_of!(PerCpu, hardware_id),
    MSI = const MSI,
    MSIP = const clint::MSIP,
    per_cpu = sym percpu::PER_CPU,
    starting = sym machine::STARTING,
    start = sym boot::start,
    run_other = sym machine::run,
);

pub(crate) struct RiscV;

impl Board for RiscV {
    // A large frame is not probed page by page on this target, and could step over less.
    const FENCE_BYTES: usize = 32 << 10;
    const RAM_LIMIT: u64 = 1 << 56;

    unsafe fn set_up(tree: &Fdt<'_>) {
        let ticks = tree.cpus().next().map_or(0, |cpu| cpu.timebase_frequency());
        TICKS_PER_SECOND.store(ticks as u64, Relaxed);
    }

    fn set_up_cpu() {
        clint::set_deadline(u64::MAX);
        // SAFETY: both have handlers.
        unsafe { asm!("csrw mie, {}", in(reg) MSI | MTI, options(nostack)) };
    }

    fn hardware_id() -> u64 {
        let id;
        // SAFETY: this only copies a register.
        unsafe { asm!("csrr {}, mhartid", out(reg) id, options(nomem, nostack)) };
        id
    }

    #[inline(always)]
    fn local_base() -> usize {
        let base;
        // SAFETY: this only copies a register.
        unsafe { asm!("mv {}, tp", out(reg) base, options(nomem, nostack)) };
        base
    }

    fn make_stacks(_: CpuId, memory: &'static mut [MaybeUninit<u8>]) -> usize {
        // Only a hart itself can make its fence read-only, which `start.s` does.
        memory.as_mut_ptr_range().end.expose_provenance() - CRASH_STACK_BYTES
    }

    unsafe fn wake(cpu: CpuId) -> bool {
        clint::raise(cpu);
        true
    }

    fn halt() -> ! {
        // SAFETY: that loop uses no stack, and masks interrupts.
        unsafe { asm!("tail __runheap_park", options(noreturn)) }
    }

    fn interrupt(cpu: CpuId) {
        clint::raise(cpu);
    }

    fn sleep() {
        // SAFETY: the caller wants interrupts unmasked. One that is masked still ends the wait.
        unsafe { asm!("wfi", "csrsi mstatus, {}", const IF, options(nostack)) };
    }

    fn ticks() -> u64 {
        clint::time()
    }

    fn ticks_per_second() -> u64 {
        TICKS_PER_SECOND.load(Relaxed)
    }

    fn set_deadline(deadline: Option<u64>) {
        clint::set_deadline(deadline.unwrap_or(u64::MAX));
    }

    fn write(byte: u8) {
        // These keep the byte within the line's lock, whose own fences order only memory.
        clint::fence();
        while LSR.read() & LSR_THRE == 0 {}
        THR.write(byte);
        clint::fence();
    }

    fn exit(status: u32) -> ! {
        // SAFETY: `virt` has SiFive's test device at this address.
        unsafe { qemu_exit::RISCV64::new(TEST_DEVICE) }.exit(status)
    }
}
