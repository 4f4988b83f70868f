//! What any x86_64 kernel can use, whoever booted it.

#[cfg(target_os = "none")]
pub(crate) mod callers;
#[cfg(target_os = "none")]
mod irq_spin;
#[cfg(target_os = "none")]
pub(crate) mod mask;
#[cfg(feature = "paging")]
pub mod paging;

#[cfg(target_os = "none")]
pub use self::{callers::callers, irq_spin::IrqSpin};

// With our boot code there may be other CPUs, and only it knows how to reach them.
#[cfg(all(feature = "boot", target_os = "none"))]
unsafe extern "Rust" {
    // Only `boards/pc/tlb.rs` defines these symbols, and it does so with these signatures.
    safe fn __runheap_relax();
    #[cfg(feature = "paging")]
    safe fn __runheap_shoot_down(pages: x86_64::structures::paging::page::PageRange);
}
