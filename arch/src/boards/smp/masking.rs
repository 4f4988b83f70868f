//! This CPU's interrupt mask, for kernels.

use crate::isa::mask::{IF, mask, restore};

/// Masks this CPU's interrupts.
#[inline]
pub fn disable() {
    mask();
}

/// Unmasks this CPU's interrupts.
///
/// # Safety
/// Nothing may depend on their being masked, as a critical section or a call of the heap does.
#[inline]
pub unsafe fn enable() {
    restore(IF);
}

/// Whether this CPU's interrupts are unmasked.
#[inline]
pub fn are_enabled() -> bool {
    let flags = mask();
    restore(flags);
    flags & IF != 0
}

/// Runs `work` with this CPU's interrupts masked, and then leaves them as they were.
#[inline]
pub fn without_interrupts<T>(work: impl FnOnce() -> T) -> T {
    let flags = mask();
    let result = work();
    restore(flags);
    result
}
