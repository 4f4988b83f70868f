//! Stack walks by frame pointer.

use core::iter;

use super::layout;
use crate::x86::probe::read;

/// An address within each call that led to the frame at `rbp`, innermost first.
///
/// `rbp` may be anything: a bad frame pointer ends the walk, and never faults.
pub(super) fn callers(mut rbp: usize) -> impl Iterator<Item = usize> {
    iter::from_fn(move || {
        let (outer, return_address) = (read(rbp)?, read(rbp.checked_add(8)?)?);
        // Stacks grow down, so a chain that does not climb is broken.
        rbp = if outer > rbp { outer } else { 0 };
        let call = return_address.checked_sub(1)?;
        layout::code().contains(&(call as u64)).then_some(call)
    })
}
