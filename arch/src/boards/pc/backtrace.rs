//! Stack walks by frame pointer.

use core::arch::naked_asm;
use core::iter;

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

pub(crate) fn read(address: usize) -> Option<usize> {
    let checked = VirtAddr::try_new(address as u64).ok()?;
    if address == 0 || !checked.is_aligned(8_u64) || !paging::is_mapped(checked) {
        return None;
    }
    // SAFETY: the word is aligned and was mapped, and its value is used only as a number. If another
    // CPU has unmapped it since, `after_fault` makes the read fail.
    let probed = unsafe { probe(address) };
    (probed.was_read != 0).then_some(probed.word)
}

/// Where to go on after a page fault at `rip`, if it was in [`read`].
pub(super) fn after_fault(rip: usize) -> Option<usize> {
    (rip == (probe as *const ()).addr()).then_some((give_up as *const ()).addr())
}

/// It is returned in `rax` and `rdx`.
#[repr(C)]
struct Probed {
    word: usize,
    was_read: usize,
}

/// # Safety
/// The address must be canonical, and reading it must break nothing.
// SAFETY: it follows the C convention. The read comes first, so a fault finds the stack as the call
// left it, and `give_up` can return in its place.
#[unsafe(naked)]
unsafe extern "C" fn probe(address: usize) -> Probed {
    naked_asm!("mov rax, [rdi]", "mov edx, 1", "ret")
}

// SAFETY: it follows the C convention.
#[unsafe(naked)]
extern "C" fn give_up() -> Probed {
    naked_asm!("xor eax, eax", "xor edx, edx", "ret")
}
