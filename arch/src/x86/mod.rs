//! What any x86_64 kernel can use, whoever booted it.

#[cfg(privileged)]
pub(crate) mod frame;
#[cfg(privileged)]
pub(crate) mod mask;
#[cfg(feature = "paging")]
pub mod paging;
#[cfg(privileged)]
pub(crate) mod probe;
#[cfg(target_os = "uefi")]
pub(crate) mod win64;

// With our boot code there may be other CPUs, and only it knows how to reach them.
#[cfg(all(feature = "boot", target_os = "none"))]
unsafe extern "Rust" {
    // Only `boards/pc/tlb.rs` defines these symbols, and it does so with these signatures.
    pub(crate) safe fn __runheap_relax();
    #[cfg(feature = "paging")]
    safe fn __runheap_shoot_down(pages: x86_64::structures::paging::page::PageRange);
}
