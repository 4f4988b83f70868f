//! Bytes by which the runner knows, from a kernel's file, what the kernel can do.
//!
//! A mark is linked in only with the function that names it. Unlike a symbol, it is still there in
//! a stripped file, and in a disk image.

/// The kernel calls `run_tests`.
pub const TESTS: &[u8] = b"\xf5runheap:tests";
/// The kernel can call `exit`, so it owes the runner a closing record.
pub const EXIT: &[u8] = b"\xf5runheap:exit";
/// The kernel's defmt logger is this crate's.
pub const LOGGER: &[u8] = b"\xf5runheap:logs";
/// The kernel says at what address these bytes are, so the runner knows how far it was moved.
pub static ORIGIN: [u8; 15] = *b"\xf5runheap:origin";

/// Puts `mark` in the file of any kernel that reaches this call.
#[cfg(any(target_os = "none", target_os = "uefi"))]
#[inline(always)]
pub(crate) fn leave(mark: &'static [u8]) {
    core::hint::black_box(mark.as_ptr());
}
