//! What the test kernels share.

#![no_std]
#![cfg(target_os = "none")]

pub mod machine;
#[cfg(target_arch = "x86_64")]
pub mod mishaps;
