//! Handlers for interrupts, the timer, NMIs and page faults.
//!
//! A handler is a plain function, and serves every CPU. It runs on the interrupted stack, with
//! interrupts masked. What no handler takes ends the run with a report.
//!
//! An NMI or a page fault can come while its CPU is inside the heap. So in those handlers
//! [`KernelCpus`](crate::KernelCpus) shows the heap no slot, and an ordinary allocation is sound,
//! but may wait for ever for a lock that the interrupted code holds. Use the `nowait` calls there.

use core::ops::Range;
use core::sync::atomic::Ordering::SeqCst;

use x86_64::structures::idt::{ExceptionVector, PageFaultErrorCode};

use super::apic::{self, Ipi, vector};
use super::percpu::{self, CpuId};
use super::{calls, tlb};
use crate::boards::smp::backtrace;
use crate::boards::smp::handlers::Handlers;
pub use crate::boards::smp::handlers::{HandlerError, Registration};
use crate::boards::smp::handling::as_handler;
pub use crate::boards::smp::handling::{depth, set_task_word, task_word};
pub use crate::boards::smp::masking::{are_enabled, disable, enable, without_interrupts};

/// The vectors that are the kernel's to use.
pub const FREE_VECTORS: Range<u8> = 0x20..vector::TIMER;

const NMI: u8 = ExceptionVector::NonMaskableInterrupt as u8;
const PAGE_FAULT: u8 = ExceptionVector::Page as u8;

static VECTORS: [Handlers<Interrupted, (), 1>; FREE_VECTORS.end as usize] =
    [const { Handlers::new() }; FREE_VECTORS.end as usize];
static TIMER: Handlers<Interrupted, (), 8> = Handlers::new();
static NMIS: Handlers<Interrupted, bool, 8> = Handlers::new();
static PAGE_FAULTS: Handlers<PageFault, bool, 8> = Handlers::new();

/// Where a CPU was when it was interrupted.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Interrupted {
    /// The instruction that will run next, or that faulted.
    pub rip: usize,
    /// The frame pointer.
    pub rbp: usize,
    /// The stack pointer.
    pub rsp: usize,
    /// The code segment, whose low two bits are the privilege level.
    pub cs: u16,
    /// The flags.
    pub rflags: u64,
}

impl Interrupted {
    /// An address within each call that led here, innermost first. The walk takes no lock, and a
    /// bad frame pointer ends it without a fault.
    pub fn callers(&self) -> impl Iterator<Item = usize> + use<> {
        backtrace::callers(self.rbp)
    }
}

/// An access that the page tables did not allow.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PageFault {
    /// The address that was accessed.
    pub address: usize,
    /// The kind of access, and why it failed.
    pub code: PageFaultErrorCode,
    /// The code that made it.
    pub at: Interrupted,
}

/// Handles `vector`. The local APIC is told of the interrupt's end when `handler` returns.
///
/// # Errors
/// If the vector is reserved, or has a handler.
pub fn on_vector(vector: u8, handler: fn(&Interrupted)) -> Result<Registration, HandlerError> {
    VECTORS[usize::from(free(vector)?)].add(handler)
}

/// Calls `handler` at each tick of any CPU's [timer](super::timer).
///
/// # Errors
/// If there are eight such handlers.
pub fn on_timer(handler: fn(&Interrupted)) -> Result<Registration, HandlerError> {
    TIMER.add(handler)
}

/// Calls `handler` at each NMI. It returns whether it expected one. NMIs that come together merge,
/// so every handler is called each time. A CPU is in one round of them at a time, even if a page
/// fault within a handler lets the next NMI in early.
///
/// An NMI that no handler expects ends the run. One that is raised during a round comes after it,
/// even if that round did its work, so a handler whose NMIs can overlap must expect a spare one.
///
/// # Errors
/// If there are eight such handlers.
pub fn on_nmi(handler: fn(&Interrupted) -> bool) -> Result<Registration, HandlerError> {
    NMIS.add(handler)
}

/// Offers `handler` each page fault that no other has taken. If it returns true, the access is
/// tried again.
///
/// # Errors
/// If there are eight such handlers.
pub fn on_page_fault(handler: fn(&PageFault) -> bool) -> Result<Registration, HandlerError> {
    PAGE_FAULTS.add(handler)
}

/// Raises `vector` on `cpu`, which may be this one. A CPU that is offline ignores it.
///
/// # Errors
/// If the vector is reserved.
pub fn send(cpu: CpuId, vector: u8) -> Result<(), HandlerError> {
    // SAFETY: a free vector is not an exception's.
    free(vector).map(|vector| unsafe { apic::send(cpu, Ipi::Fixed(vector)) })
}

/// Raises an NMI on `cpu`, which may be this one. A CPU that is offline ignores it.
pub fn send_nmi(cpu: CpuId) {
    if cpu.is_online() {
        // SAFETY: an NMI resets nothing.
        unsafe { apic::send(cpu, Ipi::Nmi) };
    }
}

fn free(vector: u8) -> Result<u8, HandlerError> {
    let is_free = FREE_VECTORS.contains(&vector);
    is_free
        .then_some(vector)
        .ok_or(HandlerError::ReservedVector)
}

/// Calls the handlers of `vector`. Returns whether the interrupted code may go on.
pub(super) fn dispatch(vector: u8, error_code: u64, cr2: usize, at: &Interrupted) -> bool {
    let is_exception = vector < FREE_VECTORS.start;
    as_handler(is_exception, || match vector {
        NMI => nmi(at),
        PAGE_FAULT => {
            let fault = PageFault {
                address: cr2,
                code: PageFaultErrorCode::from_bits_retain(error_code),
                at: *at,
            };
            PAGE_FAULTS.call(&fault).any(|taken| taken)
        }
        vector::SPURIOUS => true,
        _ if is_exception => false,
        _ => {
            let taken = interrupt(vector, at);
            apic::end_of_interrupt();
            taken
        }
    })
}

fn interrupt(vector: u8, at: &Interrupted) -> bool {
    match vector {
        vector::TIMER => TIMER.call(at).for_each(drop),
        vector::CALL => calls::answer(),
        vector::NUDGE => tlb::answer(),
        _ => {
            let handlers = VECTORS.get(usize::from(vector));
            return handlers.is_some_and(|handlers| handlers.call(at).next().is_some());
        }
    }
    true
}

fn nmi(at: &Interrupted) -> bool {
    let cpu = percpu::current();
    let pending = &cpu.data().nmis;
    // The return from a page fault unblocks NMIs. One that nests is left for the outer one to do.
    if !cpu.is_online() || pending.fetch_add(1, SeqCst) > 0 {
        return true;
    }
    let mut expected = false;
    loop {
        NMIS.call(at).for_each(|taken| expected |= taken);
        if pending.fetch_sub(1, SeqCst) == 1 {
            return expected;
        }
    }
}
