//! The boot code of a 64-bit PC. [`crate::x86_64`] is its public face, and draws its address map.

pub(crate) mod apic;
pub(crate) mod backtrace;
pub(crate) mod boot;
pub(crate) mod calls;
pub(crate) mod clock;
pub mod cpu;
#[cfg(feature = "critical-section")]
mod critical;
mod exceptions;
mod frames;
mod gdt;
mod handlers;
pub mod interrupts;
pub(crate) mod kernel_context;
pub(crate) mod kernel_cpus;
pub(crate) mod layout;
mod madt;
mod mailbox;
#[cfg(feature = "profiler")]
pub(crate) mod nmi_timer;
mod paging;
#[cfg(feature = "panic-handler")]
mod panic;
mod percpu;
mod pvh;
pub(crate) mod serial;
mod startup;
pub mod tasks;
pub mod timer;
pub mod tlb;
