//! What any Cortex-M firmware can use, whoever started it: a stack walk by frame pointer.

use core::arch::asm;
use core::iter;

const WORD: usize = size_of::<usize>();
/// The register that holds the address of the vector table. A Cortex-M0 reads it as 0, rightly.
const VTOR: usize = 0xe000_ed08;
/// In `CONTROL`: threads are unprivileged, and this is the process stack.
const NPRIV_OR_SPSEL: usize = 0b11;
/// From here up, a return address stands for the return from an exception.
const EXC_RETURN: usize = 0xf000_0000;

/// An address within each call that led here, innermost first: what
/// `runheap::tags::Context::callers` and `runheap_guest::report_panic` want. In a handler, it ends
/// with that handler.
///
/// The firmware must be built with `-Cforce-frame-pointers=yes`, or the addresses mean nothing. So do
/// those that are taken after the caller has returned.
///
/// # Why it is safe
/// It reads only between the stack pointer and the top of the main stack, which is the first word of
/// the vector table. Nothing says where a process stack ends, so on one there are no addresses; nor
/// are there where threads are unprivileged, and may not ask for the table. If the firmware has moved
/// its main stack down, past a gap in the memory map, a stray frame pointer can cause a bus fault.
#[inline(always)]
pub fn backtrace() -> impl Iterator<Item = usize> {
    let (mut floor, mut frame, control): (usize, usize, usize);
    // SAFETY: this only copies registers. Without `nostack`, the frame is set up before it.
    unsafe {
        asm!(
            "mov r0, sp", "mov r1, r7", "mrs r2, control",
            out("r0") floor, out("r1") frame, out("r2") control,
            options(nomem, preserves_flags),
        );
    }
    let top = match control & NPRIV_OR_SPSEL {
        // SAFETY: this code is privileged, and the CPU itself reads the table.
        0 => unsafe { read(read(VTOR)) },
        _ => 0,
    };
    iter::from_fn(move || {
        let end = frame.checked_add(2 * WORD)?;
        if frame < floor || end > top || !frame.is_multiple_of(WORD) {
            return None;
        }
        // SAFETY: the words are aligned, and in the main stack.
        let (outer, return_address) = unsafe { (read(frame), read(frame + WORD)) };
        (floor, frame) = (end, outer);
        // The lowest bit only marks Thumb code.
        (return_address < EXC_RETURN).then(|| (return_address & !1).checked_sub(1))?
    })
}

/// Rust does not see the access, so the memory may be anyone's, and the address may be 0.
///
/// # Safety
/// The word must be aligned and readable.
#[inline(always)]
unsafe fn read(address: usize) -> usize {
    let word;
    // SAFETY: the caller's promise.
    unsafe { asm!("ldr {}, [{}]", out(reg) word, in(reg) address, options(readonly, nostack)) };
    word
}
