//! A fast, frugal `no_std` heap for kernels and firmware.

#![cfg_attr(not(test), no_std)]

mod advice;
mod align;
mod cache;
mod chunk;
mod class;
mod error;
mod heap;
mod locked;
mod runs;
mod shared;
mod slabs;
#[cfg(target_has_atomic = "ptr")]
mod smp;
mod spin;
mod stats;
mod units;

pub use crate::advice::{Advice, Contents, NoAdvice, PageAdvice, PurgePolicy, Refused};
pub use crate::align::{align_down_size, align_up, align_up_size};
pub use crate::error::{AllocError, Corruption, RegionError};
pub use crate::heap::{Heap, region_size_for};
pub use crate::locked::LockedHeap;
pub use crate::shared::{ChunkSource, Grant, NoSource, Pinned, PressureHook, Purgeable, Source};
#[cfg(target_has_atomic = "ptr")]
pub use crate::smp::{CpuSlot, Cpus, SmpHeap};
pub use crate::spin::Spin;
pub use crate::stats::{PageStats, Stats};
