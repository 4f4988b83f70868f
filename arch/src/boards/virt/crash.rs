//! Reports of faults.

use core::sync::atomic::Ordering::SeqCst;
use core::{fmt, iter};

use super::STACK_BYTES;
use super::interrupts::Interrupted;
use super::machine::Virt;
use crate::boards::smp::Machine;
use crate::boards::smp::percpu::{self, NO_SLOT};

/// A stack has overflowed if its pointer is this near below it,
const FRAME_BYTES: usize = 1 << 20;
/// or if the access is, of a push that has not moved the pointer yet.
const PUSH_BYTES: usize = 4096;

/// Ends the run with a fault. `address` is that of the access that failed, if one did.
pub(crate) fn report_fault(
    what: fmt::Arguments<'_>,
    at: &Interrupted,
    address: Option<usize>,
) -> ! {
    let cpu = percpu::current();
    cpu.data().slot_offset.store(NO_SLOT, SeqCst);
    let backtrace = iter::once(at.pc).chain(at.callers());
    let bottom = Virt::stack(cpu).start;
    let is_below = |address, reach| (bottom - reach..bottom).contains(&address);
    if is_below(at.sp, FRAME_BYTES) || address.is_some_and(|it| is_below(it, PUSH_BYTES)) {
        let what = format_args!("stack overflow: the stack has {STACK_BYTES} bytes");
        runheap_guest::report_fault(what, backtrace)
    }
    runheap_guest::report_fault(what, backtrace)
}
