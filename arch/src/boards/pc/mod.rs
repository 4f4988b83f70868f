//! The boot code of a 64-bit PC. [`crate::x86_64`] is its public face, and draws its address map.

pub(crate) mod apic;
pub(crate) mod boot;
pub(crate) mod clock;
mod exceptions;
mod frames;
mod gdt;
pub mod interrupts;
pub(crate) mod layout;
pub(crate) mod machine;
mod madt;
#[cfg(feature = "profiler")]
pub(crate) mod nmi_timer;
mod paging;
mod pvh;
pub(crate) mod serial;
mod startup;
pub mod tasks;
pub mod timer;
pub mod tlb;

pub(crate) use super::smp::calls;
pub use super::smp::cpu;
use super::smp::percpu;
