//! Stack walks by frame pointer.

use core::{iter, ptr};

use x86_64::VirtAddr;

use super::{layout, paging};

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

pub(super) fn read(address: usize) -> Option<usize> {
    let checked = VirtAddr::try_new(address as u64).ok()?;
    if address == 0 || !checked.is_aligned(8_u64) || !paging::is_mapped(checked) {
        return None;
    }
    // SAFETY: the word is aligned and mapped, and its value is used only as a number.
    Some(unsafe { ptr::with_exposed_provenance::<usize>(address).read_volatile() })
}
