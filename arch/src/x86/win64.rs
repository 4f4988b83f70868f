//! Where the frame record of a function in a UEFI program is.
//!
//! The Windows convention sets `rbp` last, to a place of its choice within the frame:
//!
//! ```text
//! push rbp                    ◄─ the record
//! push r15 … push rbx         those that the function uses
//! sub rsp, LOCALS             or `push rax`; or, from a page up, with a call that probes the stack
//! lea rbp, [rsp + OFFSET]     or `mov rbp, rsp`
//! ```
//!
//! Windows finds those numbers in `.pdata`, but Rust's UEFI targets and their `core` have none. So
//! they are read from the nearest such prologue before the address. The compiler always puts it
//! first in its function. A wrong answer gives wrong addresses, and does no other harm.

use core::arch::asm;
use core::{ptr, slice};

const WORD: usize = size_of::<usize>();
const LONGEST_FUNCTION: usize = 256 << 10;
const PUSH_RBP: u8 = 0x55;
/// The prefix that turns `push rbp` into `push r13`.
const REX_B: u8 = 0x41;

/// An address in the function that this is inlined into, past its prologue.
#[inline(always)]
pub(crate) fn here() -> usize {
    let rip;
    // SAFETY: it only copies a register.
    unsafe { asm!("lea {}, [rip]", out(reg) rip, options(nomem, preserves_flags)) };
    rip
}

/// Whether `address` is in this program's code, and not the firmware's.
pub(crate) fn is_ours(address: usize) -> bool {
    code_before(address).is_some()
}

/// How far above `rbp` the record is, in the function that holds `address`.
pub(crate) fn record_offset(address: usize) -> Option<usize> {
    let code = code_before(address)?;
    let mut starts = (code.len().saturating_sub(LONGEST_FUNCTION)..code.len()).rev();
    starts.find_map(|start| {
        let is_push = code[start] == PUSH_RBP && code[..start].last() != Some(&REX_B);
        is_push.then(|| offset_in(&code[start + 1..]))?
    })
}

/// The same, if `code` is what follows `push rbp` in a prologue.
fn offset_in(mut code: &[u8]) -> Option<usize> {
    let number = |bytes: [u8; 4]| u32::from_le_bytes(bytes) as usize;
    let mut pushed = 0;
    // `r12` to `r15`; `rax`, `rbx`, `rsi` and `rdi`.
    while let [REX_B, 0x54..=0x57, rest @ ..] | [0x50 | 0x53 | 0x56 | 0x57, rest @ ..] = code {
        (pushed, code) = (pushed + WORD, rest);
    }
    let (locals, len) = match *code {
        // sub rsp, LOCALS
        [0x48, 0x83, 0xec, a, ..] => (a.into(), 4),
        [0x48, 0x81, 0xec, a, b, c, d, ..] => (number([a, b, c, d]), 7),
        // mov eax, LOCALS; call the probe; sub rsp, rax
        [0xb8, a, b, c, d, 0xe8, _, _, _, _, 0x48, 0x29, 0xc4, ..] => (number([a, b, c, d]), 13),
        _ => (0, 0),
    };
    let offset = match code[len..] {
        // mov rbp, rsp
        [0x48, 0x89, 0xe5, ..] => 0,
        // lea rbp, [rsp + OFFSET]
        [0x48, 0x8d, 0x6c, 0x24, a, ..] => a.into(),
        [0x48, 0x8d, 0xac, 0x24, a, b, c, d, ..] => number([a, b, c, d]),
        _ => return None,
    };
    (pushed + locals).checked_sub(offset)
}

/// This program's code from its start up to `address`, if that is within it.
fn code_before(address: usize) -> Option<&'static [u8]> {
    const PE_HEADER_OFFSET: usize = 0x3c;
    const SIZE_OF_CODE: usize = 28;
    const BASE_OF_CODE: usize = 44;
    unsafe extern "C" {
        static __ImageBase: [u8; 0];
    }
    let image = ptr::with_exposed_provenance::<u8>((&raw const __ImageBase).addr());
    // SAFETY: the linker puts that symbol at the file's headers, which are loaded with the rest.
    let field = |at: usize| unsafe { image.add(at).cast::<u32>().read_unaligned() } as usize;
    let header = field(PE_HEADER_OFFSET);
    let start = image.wrapping_add(field(header + BASE_OF_CODE));
    let len = address.checked_sub(start.addr())?;
    // SAFETY: the headers say that these bytes are loaded code, which nothing writes.
    (len < field(header + SIZE_OF_CODE)).then(|| unsafe { slice::from_raw_parts(start, len) })
}
