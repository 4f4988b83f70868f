//! The kernel's end of the `runheap` runner: defmt logs, crash reports, a verdict, and tests.
//!
//! It works with any allocator, or none, and on any board. A kernel names its `Platform` with
//! `platform!`: `Pc` on x86_64, or one of its own. The boot code in `runheap-arch` has done so already.
//!
//! All of that exists on bare-metal targets only, and all but defmt's logger under UEFI too. On the
//! host, this crate is just the wire format, which the runner shares.

#![no_std]

#[doc(hidden)]
pub mod marks;
#[doc(hidden)]
pub mod records;
#[doc(hidden)]
pub mod wire;

#[cfg(any(target_os = "none", target_os = "uefi"))]
mod crash;
#[cfg(any(target_os = "none", target_os = "uefi"))]
#[doc(hidden)]
pub mod harness;
#[cfg(all(target_os = "none", feature = "logger"))]
mod logger;
#[cfg(all(target_arch = "x86_64", any(target_os = "none", target_os = "uefi")))]
mod pc;
#[cfg(any(target_os = "none", target_os = "uefi"))]
mod platform;
#[cfg(any(target_os = "none", target_os = "uefi"))]
mod sender;

#[cfg(all(target_arch = "x86_64", any(target_os = "none", target_os = "uefi")))]
pub use pc::Pc;
#[cfg(any(target_os = "none", target_os = "uefi"))]
pub use {
    crash::{report_fault, report_panic},
    harness::run_tests,
    platform::{Platform, argument},
    runheap_guest_macros::test,
    sender::{exit, send, send_frame, with_line},
};
