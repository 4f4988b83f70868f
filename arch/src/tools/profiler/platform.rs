//! What the profiler needs from a kernel.

#![forbid(unsafe_code)]

use crate::tools::pmu::Machine;

/// The registers of the code that an NMI interrupted.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Interrupted {
    /// The instruction pointer.
    pub ip: usize,
    /// The stack pointer.
    pub sp: usize,
    /// The frame pointer.
    pub fp: usize,
}

impl Interrupted {
    /// From the instruction pointer, the stack pointer and the frame pointer.
    pub const fn new(ip: usize, sp: usize, fp: usize) -> Self {
        Self { ip, sp, fp }
    }
}

/// A kernel that can be profiled.
///
/// An NMI handler calls `is_code` and `read_word`, so they must take no lock.
pub trait Platform: Machine {
    /// Whether the address is in code that has symbols.
    fn is_code(&self, address: usize) -> bool;

    /// The word of stack or code at an aligned address, which may be any at all. It must not fault.
    fn read_word(&self, address: usize) -> Option<usize>;

    /// Whether the timer can tick at this rate. A kernel that has no timer says no.
    fn has_timer(&self, hertz: u32) -> bool;

    /// Starts NMIs on every online CPU, at a rate that `has_timer` has accepted. Set-up
    /// starts them once, for a few ticks, to see that they come.
    fn start_timer(&self, hertz: u32);

    /// Stops them.
    fn stop_timer(&self);
}
