//! A read that cannot fault, in a kernel of whose page tables and handlers nothing is known.

use super::mode::{self, Mode};
use super::trap::attempt;

/// The word at `address`, if that is aligned and can be read now. It takes no lock, and works in any
/// handler. Rust does not see the access, so the memory may be anyone's.
pub(crate) fn read(address: usize) -> Option<usize> {
    if !address.is_multiple_of(align_of::<usize>()) {
        return None;
    }
    // SAFETY: each attempt names the mode that this code runs in.
    unsafe {
        match mode::current() {
            Mode::Machine => attempt!("m", "ld {word}, ({word})", address),
            Mode::Supervisor => attempt!("s", "ld {word}, ({word})", address),
        }
    }
}
