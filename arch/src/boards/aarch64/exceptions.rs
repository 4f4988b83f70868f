//! Interrupts, and the exceptions that end the run.

use core::arch::global_asm;
use core::mem::offset_of;

use super::gic;
use crate::boards::smp::percpu::PerCpu;
use crate::boards::virt::CRASH_STACK_BYTES;
use crate::boards::virt::crash::report_fault;
use crate::boards::virt::interrupts::{self, Interrupted};

// The classes of exception, in `ESR_EL1`.
const UNKNOWN: usize = 0;
const INSTRUCTION_ABORT: usize = 0x21;
const PC_ALIGNMENT: usize = 0x22;
const DATA_ABORT: usize = 0x25;
const BRK: usize = 0x3c;
/// In a data abort's syndrome: it was a write.
const WNR: usize = 1 << 6;

global_asm!(
    include_str!("exceptions.s"),
    HAS_VECTORS = const cfg!(target_feature = "neon") as u8,
    CRASH_STACK_BYTES = const CRASH_STACK_BYTES,
    STACK_TOP = const offset_of!(PerCpu, stack_top),
    interrupt = sym interrupt,
    exception = sym exception,
);

extern "C" fn interrupt(pc: usize, fp: usize, sp: usize) {
    let at = Interrupted { pc, fp, sp };
    gic::take(|number| match number {
        gic::CALL => interrupts::answer(),
        gic::TIMER => interrupts::tick(&at),
        _ => report_fault(
            format_args!("unexpected interrupt (number {number})"),
            &at,
            None,
        ),
    });
}

/// `kind` is the vector's place among each four: synchronous, IRQ, FIQ and SError.
extern "C" fn exception(pc: usize, fp: usize, sp: usize, kind: usize, esr: usize, far: usize) -> ! {
    let class = esr >> 26 & 0x3f;
    let address = (kind == 0 && class == DATA_ABORT).then_some(far);
    let report = |what| report_fault(what, &Interrupted { pc, fp, sp }, address);
    let cause = match esr & 0x3f {
        0..=7 => "translation fault",
        12..=15 => "permission fault",
        0x21 => "alignment fault",
        _ => "external abort",
    };
    match (kind, class) {
        (1 | 2, _) => report(format_args!("unexpected interrupt")),
        (3, _) => report(format_args!("system error (syndrome {esr:#x})")),
        (_, UNKNOWN) => report(format_args!("illegal instruction")),
        (_, BRK) => report(format_args!("breakpoint")),
        (_, PC_ALIGNMENT) => report(format_args!("alignment fault: jump to {far:#x}")),
        (_, INSTRUCTION_ABORT) => report(format_args!("{cause}: jump to {far:#x}")),
        (_, DATA_ABORT) if esr & WNR != 0 => report(format_args!("{cause}: write at {far:#x}")),
        (_, DATA_ABORT) => report(format_args!("{cause}: read at {far:#x}")),
        _ => report(format_args!("unexpected exception (syndrome {esr:#x})")),
    }
}
