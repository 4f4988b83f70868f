//! Reports of faults, and stack walks by frame pointer.

use core::{fmt, iter, ptr};

use super::{Board, stack};
use crate::boards::link::symbol;

const WORD: usize = size_of::<usize>();

/// Ends the run with a fault. The registers are those of the code that it stopped.
pub(crate) fn report_fault<B: Board>(
    what: fmt::Arguments<'_>,
    pc: Option<usize>,
    stack_pointer: usize,
    frame_pointer: usize,
) -> ! {
    let backtrace = pc.into_iter().chain(callers::<B>(frame_pointer));
    if stack_pointer < stack().start {
        let bytes = stack().len();
        let what = format_args!("stack overflow: the stack has {bytes} bytes");
        runheap_guest::report_fault(what, backtrace)
    }
    runheap_guest::report_fault(what, backtrace)
}

/// An address within each call that led to the frame, innermost first.
///
/// `frame` may be anything: a bad frame pointer ends the walk, and never faults.
pub(crate) fn callers<B: Board>(mut frame: usize) -> impl Iterator<Item = usize> {
    iter::from_fn(move || {
        let record = frame.checked_sub(B::FRAME_RECORD_OFFSET)?;
        let (outer, return_address) = (read(record)?, read(record + WORD)?);
        // Stacks grow down, so a chain that does not climb is broken.
        frame = if outer > frame { outer } else { 0 };
        // The lowest bit only marks Thumb code.
        let call = (return_address & !1).checked_sub(1)?;
        let code = symbol!(__text_start)..symbol!(__text_end);
        code.contains(&call).then_some(call)
    })
}

fn read(address: usize) -> Option<usize> {
    let readable = address.is_multiple_of(WORD) && stack().contains(&address);
    // SAFETY: the word is aligned and in the stack, and its value is used only as a number.
    readable.then(|| unsafe { ptr::with_exposed_provenance::<usize>(address).read_volatile() })
}
