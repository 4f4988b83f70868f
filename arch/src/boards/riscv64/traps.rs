//! Interrupts, and the exceptions that end the run.

use core::arch::global_asm;
use core::mem::offset_of;

use super::clint;
use crate::boards::smp::percpu::PerCpu;
use crate::boards::virt::CRASH_STACK_BYTES;
use crate::boards::virt::crash::report_fault;
use crate::boards::virt::interrupts::{self, Interrupted};

// The causes of interrupts.
const SOFTWARE: isize = 3;
const TIMER: isize = 7;

global_asm!(
    include_str!("traps.s"),
    CRASH_STACK_BYTES = const CRASH_STACK_BYTES,
    STACK_TOP = const offset_of!(PerCpu, stack_top),
    interrupt = sym interrupt,
    exception = sym exception,
);

extern "C" fn interrupt(pc: usize, fp: usize, sp: usize, cause: isize) {
    let at = Interrupted { pc, fp, sp };
    match cause & isize::MAX {
        SOFTWARE => {
            clint::acknowledge();
            interrupts::answer();
        }
        TIMER => interrupts::tick(&at),
        cause => report_fault(
            format_args!("unexpected interrupt (cause {cause})"),
            &at,
            None,
        ),
    }
}

extern "C" fn exception(pc: usize, fp: usize, sp: usize, cause: usize, value: usize) -> ! {
    let address = (cause == 7).then_some(value);
    let report = |what| report_fault(what, &Interrupted { pc, fp, sp }, address);
    match cause {
        0 | 4 | 6 => report(format_args!("misaligned access at {value:#x}")),
        1 => report(format_args!("access fault: jump to {value:#x}")),
        2 => report(format_args!("illegal instruction")),
        3 => report(format_args!("breakpoint")),
        5 => report(format_args!("access fault: read at {value:#x}")),
        7 => report(format_args!("access fault: write at {value:#x}")),
        _ => report(format_args!("unexpected exception (cause {cause})")),
    }
}
