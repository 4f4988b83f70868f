//! The lock on the line to the runner.
//!
//! One atomic step both takes the line and names its owner, so an exception always knows if its CPU
//! has it, and need not wait for that.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bitflags::bitflags;

use super::{Machine, This, percpu};
use crate::isa::mask::{IF, mask, restore};

const NOBODY: usize = usize::MAX;
/// The number of the CPU that holds the line.
static OWNER: AtomicUsize = AtomicUsize::new(NOBODY);

bitflags! {
    /// What `unlock` has to undo.
    struct Undo: usize {
        const OWNERSHIP = 1;
        const INTERRUPT_MASK = 2;
    }
}

/// Masks interrupts, and takes the line unless this CPU has it.
pub(crate) fn lock() -> usize {
    let mut undo = Undo::empty();
    undo.set(Undo::INTERRUPT_MASK, mask() & IF != 0);

    let cpu = percpu::current().index();
    if OWNER.load(Relaxed) != cpu {
        while OWNER
            .compare_exchange_weak(NOBODY, cpu, Acquire, Relaxed)
            .is_err()
        {
            This::relax();
        }
        undo |= Undo::OWNERSHIP;
    }
    undo.bits()
}

/// # Safety
/// `token` is from this CPU's latest [`lock`] that has not been undone.
pub(crate) unsafe fn unlock(token: usize) {
    let undo = Undo::from_bits_retain(token);
    if undo.contains(Undo::OWNERSHIP) {
        OWNER.store(NOBODY, Release);
    }
    if undo.contains(Undo::INTERRUPT_MASK) {
        restore(IF);
    }
}
