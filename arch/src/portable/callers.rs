//! The running code's call stack, by frame pointer.
//!
//! ```text
//! record + 8 ─► the return address
//! record ─────► the caller's frame pointer, which is higher
//! ```
//!
//! The frame pointer points at the record, or on RISC-V just above it. Under UEFI the function's
//! prologue says how far below it is.

use core::{iter, ptr};

use crate::isa::frame::{RECORD_BELOW, pointers};
use crate::isa::probe;

const WORD: usize = size_of::<usize>();
/// A frame that is further than this above the last one has left the stack.
pub(crate) const MOST_FRAME_BYTES: usize = 1 << 20;

/// An address within each call that led here, innermost first: what
/// `runheap::tags::Context::callers` and `runheap_guest::report_panic` want. It is for privileged
/// code, on any stack and in any handler.
///
/// The kernel must be built with `-Cforce-frame-pointers=yes`, or the addresses mean nothing. So do
/// those that are taken after the caller has returned.
///
/// # Why it is safe
/// The last frame pointer is whatever the loader left, so none is trusted. The walk ends at a frame
/// that is not within 1 MiB above the one before. A word that may not be there is read with
/// exception vectors of this crate's, so that a fault ends the walk and the kernel never sees
/// it. A PC's NMI in that instant is passed on. What it cannot know is whether a device's registers are
/// mapped in that MiB: a stray frame pointer could have two of them read.
///
/// That costs two changes of vectors a word. Where the stack's top is known, [`callers`] is quicker.
#[inline(always)]
pub fn backtrace() -> impl Iterator<Item = usize> {
    walk(|floor, record| {
        if record - floor > MOST_FRAME_BYTES {
            return None;
        }
        Some([probe::read(record)?, probe::read(record + WORD)?])
    })
}

/// As [`backtrace`], with plain reads. The walk ends at the first frame that is not above the last
/// one and below `stack_top`.
///
/// The kernel must be built with `-Cforce-frame-pointers=yes`, or the addresses mean nothing.
///
/// # Safety
/// All memory from the stack pointer up to `stack_top` must be readable, and the iterator must be
/// used before the caller returns.
#[inline(always)]
pub unsafe fn callers(stack_top: usize) -> impl Iterator<Item = usize> {
    walk(move |_, record| {
        let words = ptr::with_exposed_provenance::<[usize; 2]>(record);
        // SAFETY: the words are aligned, and within what the caller vouches for.
        (record + 2 * WORD <= stack_top).then(|| unsafe { words.read_volatile() })
    })
}

/// `read` is given the end of the last record, or at first the stack pointer, and the next record.
/// That is aligned, is no lower, and does not wrap.
#[inline(always)]
fn walk(read: impl Fn(usize, usize) -> Option<[usize; 2]>) -> impl Iterator<Item = usize> {
    let (mut floor, mut frame) = pointers();
    #[cfg(target_os = "uefi")]
    let mut within = crate::isa::win64::here();
    iter::from_fn(move || {
        let record = frame.checked_sub(RECORD_BELOW)?;
        #[cfg(target_os = "uefi")]
        let record = record.checked_add(crate::isa::win64::record_offset(within)?)?;
        let end = record.checked_add(2 * WORD)?;
        if record < floor || !record.is_multiple_of(WORD) {
            return None;
        }
        let [outer, return_address] = read(floor, record)?;
        let call = return_address.checked_sub(1)?;
        (floor, frame) = (end, outer);
        #[cfg(target_os = "uefi")]
        {
            within = crate::isa::win64::is_ours(call).then_some(call)?;
        }
        Some(call)
    })
}
