//! A fast, frugal `no_std` heap for kernels and firmware, and a drop-in for `linked_list_allocator`.
//!
//! | Type | For |
//! |---|---|
//! | [`Heap`] | One owner, or a lock of your own |
//! | [`LockedHeap`] | A `#[global_allocator]` behind any `lock_api` mutex |
//! | [`SmpHeap`] | A `#[global_allocator]` with a cache for each CPU, safe in interrupt handlers |
//! | [`Pool`] | Things that die together, on top of any heap |
//!
//! ```
//! use core::alloc::Layout;
//! use runheap::LockedHeap;
//!
//! static HEAP: LockedHeap = LockedHeap::empty();
//!
//! HEAP.lock().init_from_slice(Box::leak(Box::new_uninit_slice(1 << 16)));
//! let block = HEAP.allocate(Layout::new::<[u8; 100]>())?;
//! assert_eq!(HEAP.stats().live_blocks, 1);
//! # Ok::<(), runheap::AllocError>(())
//! ```
//!
//! The crate knows no hardware. A platform can supply three things, each optional: [`PageAdvice`]
//! to take idle pages back, a [`ChunkSource`] to grow from, and its [`Cpus`].

#![cfg_attr(not(test), no_std)]
// What only `SmpHeap` uses is dead where there is no compare-and-swap.
#![cfg_attr(not(target_has_atomic = "ptr"), allow(dead_code))]

/// Under the feature `checked`, returns the value. Without the feature, it is not even compiled.
macro_rules! when_checked {
    ($value:expr) => {
        // The condition keeps what follows from being unreachable code.
        #[cfg(feature = "checked")]
        if true {
            return $value;
        }
    };
}

mod advice;
mod align;
#[cfg(any(feature = "allocator-api2", feature = "allocator-api2-02"))]
mod api2;
mod cache;
mod cell;
#[cfg(feature = "checked")]
mod checked;
mod chunk;
mod class;
mod copy;
mod error;
#[cfg(feature = "critical-section")]
mod firmware;
mod heap;
mod histogram;
mod locked;
#[cfg(all(feature = "malloc", target_os = "none"))]
mod malloc;
mod pool;
mod runs;
mod shared;
mod slabs;
#[cfg(target_has_atomic = "ptr")]
mod smp;
mod source;
mod spin;
mod stats;
#[cfg(target_has_atomic = "ptr")]
pub mod tags;
mod units;

pub use crate::advice::{Advice, Contents, NoAdvice, PageAdvice, PurgePolicy, Refused};
pub use crate::align::{align_down_size, align_up, align_up_size};
#[cfg(any(feature = "allocator-api2", feature = "allocator-api2-02"))]
pub use crate::api2::{HeapRef, PoolRef};
pub use crate::cell::HeapCell;
#[cfg(feature = "checked")]
pub use crate::checked::{Misuse, MisuseHandler, MisuseKind, set_misuse_handler};
pub use crate::error::{AllocError, Corruption, RegionError};
#[cfg(feature = "critical-section")]
pub use crate::firmware::{FirmwareHeap, LlffHeap, StaticHeap, TlsfHeap};
pub use crate::heap::{ChunkReport, Heap, region_size_for};
pub use crate::histogram::{Histogram, Scale, ScaleError};
pub use crate::locked::LockedHeap;
pub use crate::pool::{Pool, PoolSizes, PoolStats, SiteBytes, SiteTable, Trace, Untraced};
pub use crate::shared::{Pinned, PressureHook, Purgeable};
#[cfg(target_has_atomic = "ptr")]
pub use crate::smp::{CpuSlot, Cpus, SmpHeap};
pub use crate::source::{ChunkSource, Grant, NoSource, Source};
pub use crate::spin::Spin;
pub use crate::stats::{PageState, PageStats, PageStretch, Stats, TryStats};

/// Whether the feature `checked` is on. Any crate in a build can turn it on for all.
pub const CHECKED: bool = cfg!(feature = "checked");
