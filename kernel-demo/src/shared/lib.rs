//! What the demo's three kernels share: the switch between allocators, and the scenes that more than
//! one of them plays.

#![no_std]
#![cfg(target_os = "none")]

extern crate alloc;

mod play;
pub mod recording;
// The scene `versus` and its switch need a spin lock.
#[cfg(target_has_atomic = "ptr")]
pub mod switch;
#[cfg(target_has_atomic = "ptr")]
pub mod versus;
#[cfg(target_arch = "x86_64")]
pub mod working_set;
pub mod workloads;

pub use self::play::{Scene, play};
