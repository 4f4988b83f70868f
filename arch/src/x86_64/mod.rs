//! A 64-bit PC, booted through the PVH entry point that `qemu-system-x86_64 -kernel` uses.
//!
//! # The address map
//!
//! ```text
//! 0x0000_0000_0000_0000  unmapped, so that null pointers fault
//! 0x0000_0000_0010_0000  code                   r-x  ┐
//!                        constants              r--  │
//!                        statics                rw-  │ the kernel's image, in 4 KiB pages,
//!                        guard                  ---  │ at its physical address
//!                        stack, 256 KiB         rw-  │
//!                        guard, stack, 32 KiB   rw-  ┘ twice: double fault, machine check
//!                        unmapped, and the kernel's to use
//! 0xffff_8000_0000_0000  physical memory        rw-    the first 4 GiB and all RAM above them;
//!                                                      code and constants are r-- here too
//! 0xffff_f000_0000_0000  shadow, 4 TiB          rw-    only once the working-set tool counts lines
//! 0xffff_fe00_0000_0000  stacks, 128 GiB        rw-    for each `tasks::Stack`, 2 MiB apart
//! 0xffff_ff00_0000_0000  stacks, 64 MiB         rw-    for each other CPU, 1 MiB apart, as in the image
//! ```
//!
//! No page is both writable and executable, and no frame is either.

#[cfg(feature = "profiler")]
pub mod profiling;

#[doc(hidden)]
pub use crate::boards::pc::serial::wait_for_runner;
pub use crate::boards::pc::{cpu, interrupts, tasks, timer, tlb};
