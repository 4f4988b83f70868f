//! Stack walks by frame pointer, from any instruction.
//!
//! ```text
//! fp + word ─► the return address
//! fp ────────► the caller's fp, which is higher
//! ```

#![forbid(unsafe_code)]

use super::{Interrupted, Platform};

const WORD: usize = size_of::<usize>();
/// A frame pointer that is further than this above the last one has left the stack.
const MOST_FRAME_BYTES: usize = 1 << 20;

const PUSH_RBP: u8 = 0x55;
const MOV_RBP_RSP: [u8; 3] = [0x48, 0x89, 0xe5];
const RET: u8 = 0xc3;

/// What a walk needs of a [`Platform`].
pub(super) trait Memory {
    fn is_code(&self, address: usize) -> bool;
    fn read_word(&self, address: usize) -> Option<usize>;
}

impl<P: Platform> Memory for P {
    fn is_code(&self, address: usize) -> bool {
        Platform::is_code(self, address)
    }

    fn read_word(&self, address: usize) -> Option<usize> {
        Platform::read_word(self, address)
    }
}

/// Fills `frames` with the interrupted address, and then an address within each call that led to
/// it, as far as they can be trusted. Returns those that it filled, which are at least one.
pub(super) fn walk<'a>(
    memory: &impl Memory,
    at: Interrupted,
    frames: &'a mut [usize],
) -> &'a [usize] {
    let read = |address: usize| {
        address
            .is_multiple_of(WORD)
            .then(|| memory.read_word(address))?
    };
    let call_before = |slot: usize| {
        let call = read(slot)?.checked_sub(1)?;
        memory.is_code(call).then_some(call)
    };

    let frameless = return_slot(memory, at).and_then(call_before);
    let (mut floor, mut fp) = (at.sp, at.fp);
    let callers = core::iter::from_fn(|| {
        if fp.checked_sub(floor)? > MOST_FRAME_BYTES {
            return None;
        }
        let call = call_before(fp.checked_add(WORD)?)?;
        (floor, fp) = (fp.checked_add(2 * WORD)?, read(fp)?);
        Some(call)
    });

    let addresses = [at.ip].into_iter().chain(frameless).chain(callers);
    let filled = frames.iter_mut().zip(addresses);
    let len = filled.map(|(frame, address)| *frame = address).count();
    &frames[..len]
}

/// Where the return address is, if the function has yet to make its frame or has left it. The frame
/// pointer is then still the caller's, and a walk from there alone would skip the caller.
fn return_slot(memory: &impl Memory, at: Interrupted) -> Option<usize> {
    let byte = |offset: isize| {
        let address = at.ip.checked_add_signed(offset)?;
        let word = memory.read_word(address - address % WORD)?;
        Some(word.to_le_bytes()[address % WORD])
    };
    let is_prologue = |start| {
        byte(start) == Some(PUSH_RBP)
            && [1, 2, 3].map(|at| byte(start + at)) == MOV_RBP_RSP.map(Some)
    };
    if byte(0)? == RET || is_prologue(0) {
        Some(at.sp)
    } else if is_prologue(-1) {
        at.sp.checked_add(WORD)
    } else {
        None
    }
}
