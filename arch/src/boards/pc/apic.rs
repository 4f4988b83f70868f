//! The local APIC, in xAPIC mode. Each CPU sees its own at the same address.
//!
//! The crate `x2apic` does not serve here: it has no way to the performance counters' entry, which
//! the profiler needs. It also wants `&mut` to send, and an NMI's handler sends while the code that
//! it interrupted may be sending.

use core::hint::spin_loop;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU64, compiler_fence};

use x86_64::PhysAddr;
use x86_64::instructions::interrupts::without_interrupts;
use x86_64::registers::model_specific::Msr;

use super::layout::{PAGE_BYTES, window};
use super::percpu::CpuId;

/// The vectors that this crate keeps. All from `TIMER` up are reserved.
pub(super) mod vector {
    pub(crate) const TIMER: u8 = 0xf0;
    /// There is a closure in the CPU's mailbox.
    pub(crate) const CALL: u8 = 0xf1;
    /// Answer any shootdown, and leave `hlt`.
    pub(crate) const NUDGE: u8 = 0xf2;
    pub(crate) const SPURIOUS: u8 = 0xff;
}

#[derive(Clone, Copy)]
pub(crate) enum Register {
    Id = 0x20,
    TaskPriority = 0x80,
    EndOfInterrupt = 0xb0,
    Spurious = 0xf0,
    CommandLow = 0x300,
    CommandHigh = 0x310,
    TimerVector = 0x320,
    #[cfg(feature = "profiler")]
    PerformanceVector = 0x340,
    #[cfg(feature = "profiler")]
    ErrorVector = 0x370,
    TimerInitialCount = 0x380,
    TimerCurrentCount = 0x390,
    TimerDivide = 0x3e0,
}

/// In `Spurious`.
const SOFTWARE_ENABLE: u32 = 1 << 8;
// In `CommandLow`.
const SEND_PENDING: u32 = 1 << 12;
const ASSERT: u32 = 1 << 14;

static BASE: AtomicU64 = AtomicU64::new(0xfee0_0000);

impl Register {
    fn address(self) -> *mut u32 {
        window(PhysAddr::new(BASE.load(Relaxed) + self as u64))
    }

    pub(crate) fn read(self) -> u32 {
        // SAFETY: the window maps the APIC's page, and a read changes nothing.
        unsafe { self.address().read_volatile() }
    }

    /// # Safety
    /// The write must not reset a CPU that is in use, or raise an exception's vector.
    pub(crate) unsafe fn write(self, value: u32) {
        // SAFETY: the window maps the APIC's page, and the caller answers for the effect.
        unsafe { self.address().write_volatile(value) }
    }
}

/// Lets this CPU take interrupts from its APIC, and returns the APIC's id.
pub(super) fn enable() -> u8 {
    const IA32_APIC_BASE: Msr = Msr::new(0x1b);
    // SAFETY: every 64-bit CPU has the register, and reading it changes nothing.
    let base = PhysAddr::new_truncate(unsafe { IA32_APIC_BASE.read() });
    BASE.store(base.align_down(PAGE_BYTES).as_u64(), Relaxed);
    // SAFETY: the spurious vector is not an exception's.
    unsafe {
        Register::TaskPriority.write(0);
        Register::Spurious.write(SOFTWARE_ENABLE | u32::from(vector::SPURIOUS));
    }
    (Register::Id.read() >> 24) as u8
}

pub(super) fn end_of_interrupt() {
    // SAFETY: this only lets the next interrupt in.
    unsafe { Register::EndOfInterrupt.write(0) };
}

/// What one CPU can send another.
#[derive(Clone, Copy)]
pub(super) enum Ipi {
    Fixed(u8),
    Nmi,
    Init,
    /// Start in real mode at the page with this number.
    StartUp(u8),
}

/// # Safety
/// A fixed vector must not be an exception's. `Init` must go only to a CPU that is not in use, and
/// `StartUp` must name a page that holds the trampoline.
pub(super) unsafe fn send(cpu: CpuId, ipi: Ipi) {
    let command = match ipi {
        Ipi::Fixed(vector) => u32::from(vector),
        Ipi::Nmi => 0b100 << 8,
        Ipi::Init => 0b101 << 8,
        Ipi::StartUp(page) => 0b110 << 8 | u32::from(page),
    };
    let wait = || {
        while Register::CommandLow.read() & SEND_PENDING != 0 {
            spin_loop();
        }
    };
    // The receiver must see all that was stored before. The hardware keeps that order itself.
    compiler_fence(SeqCst);
    without_interrupts(|| {
        wait();
        // This may be an NMI that came between another send's two writes.
        let interrupted = Register::CommandHigh.read();
        // SAFETY: the caller's promise.
        unsafe {
            Register::CommandHigh.write(cpu.apic_id() << 24);
            Register::CommandLow.write(ASSERT | command);
            wait();
            Register::CommandHigh.write(interrupted);
        }
    });
}

/// Makes `cpu` answer any shootdown, and look for a task.
pub(super) fn nudge(cpu: CpuId) {
    // SAFETY: the vector is not an exception's.
    unsafe { send(cpu, Ipi::Fixed(vector::NUDGE)) };
}
