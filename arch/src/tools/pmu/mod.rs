//! The performance counters of x86 CPUs: counting, and sampling by NMI.
//!
//! ```text
//! Pmu        a static: all that the NMI handler can see
//! Counters   from set-up to shutdown; owns each online CPU's saved registers
//!   plan     which counter each event gets, and how to start, stop and re-arm it
//!   throttle doubles a period that leaves a CPU no time for its work
//!   models   what each CPU model has: P6, Pentium 4, Intel architectural, AMD
//! Machine    what the kernel supplies: MSRs, the local APIC, and a way onto each CPU
//! ```
//!
//! The drivers are tested against software models of the hardware. They have not run on real
//! counters.
//!
//! ```
//! use runheap_arch::pmu::{Error, Event, Machine, Pmu};
//!
//! fn instructions_per_cycle(pmu: &Pmu<impl Machine>, work: fn()) -> Result<f64, Error> {
//!     let mut counters = pmu.set_up()?;
//!     let events = [Event::Instructions.into(), Event::Cycles.into()];
//!     let ((), [instructions, cycles]) = counters.count(events, work)?;
//!     Ok(instructions as f64 / cycles as f64)
//! }
//! ```

mod counters;
mod cpu;
mod driver;
mod error;
mod event;
mod machine;
mod model;
mod models;
#[cfg(all(target_os = "none", target_arch = "x86_64"))]
mod native;
mod nmi;
mod plan;
pub(crate) mod slot;
mod throttle;

use alloc::vec::Vec;

pub use counters::Counters;
pub use cpu::Cpu;
pub use error::{Dead, Error};
pub use event::{Event, Modes, P4Event, P4Group, Request};
pub use machine::{Fault, Lvt, Machine, Msrs};
pub use model::Model;
#[cfg(all(target_os = "none", target_arch = "x86_64"))]
pub use native::NativeMsrs;
pub use nmi::Pmu;

/// An empty vector with room for exactly `len` items.
pub(crate) fn reserve<T>(len: usize) -> Result<Vec<T>, Error> {
    let mut items = Vec::new();
    items
        .try_reserve_exact(len)
        .map_err(|_| Error::OutOfMemory)?;
    Ok(items)
}

/// A vector of exactly `len` default items.
pub(crate) fn defaults<T: Default>(len: usize) -> Result<Vec<T>, Error> {
    let mut items = reserve(len)?;
    items.resize_with(len, T::default);
    Ok(items)
}
