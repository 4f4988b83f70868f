//! The running code's call stack, by frame pointer.

use core::arch::asm;
use core::{iter, ptr};

/// An address within each call that led here, innermost first: what
/// `runheap::tags::Context::callers` wants.
///
/// The kernel must be built with `-Cforce-frame-pointers=yes`, or the addresses mean nothing. The
/// walk ends at the first frame that is not above the last one and below `stack_top`.
///
/// # Safety
/// All memory from the stack pointer up to `stack_top` must be readable, and the iterator must be
/// used before the caller returns.
#[inline(always)]
pub unsafe fn callers(stack_top: usize) -> impl Iterator<Item = usize> {
    const FRAME: usize = size_of::<[usize; 2]>();

    let (mut floor, mut frame) = pointers();
    iter::from_fn(move || {
        let is_inside = floor <= frame && frame.checked_add(FRAME)? <= stack_top;
        if !is_inside || !frame.is_multiple_of(align_of::<usize>()) {
            return None;
        }
        // SAFETY: the words are aligned, and within what the caller vouches for.
        let [outer, return_address] =
            unsafe { ptr::with_exposed_provenance::<[usize; 2]>(frame).read_volatile() };
        (floor, frame) = (frame + FRAME, outer);
        return_address.checked_sub(1)
    })
}

/// The stack pointer and the frame pointer.
#[inline(always)]
pub(crate) fn pointers() -> (usize, usize) {
    let (rsp, rbp);
    // SAFETY: it only copies two registers. Without `nostack`, the frame is set up before it.
    unsafe {
        asm!("mov rax, rsp", "mov rcx, rbp", out("rax") rsp, out("rcx") rbp, options(nomem, preserves_flags))
    };
    (rsp, rbp)
}
