//! A fast, frugal `no_std` heap for kernels and firmware, and a drop-in for `linked_list_allocator`.
//!
//! | Type | For |
//! |---|---|
//! | [`Heap`] | One owner, or a lock of your own |
//! | [`LockedHeap`] | A `#[global_allocator]` behind any `lock_api` mutex |
//! | [`SmpHeap`] | A `#[global_allocator]` with a cache for each CPU, safe in interrupt handlers |
//! | [`HeapCell`] | One thread, through a shared reference |
//! | `FirmwareHeap`, `static_heap!` | A `#[global_allocator]` in constant time and a critical section, with the feature `critical-section` |
//! | [`Aligned`], [`Chain`], [`Hooked`] | Whole cache lines, two heaps as one, and a hook and a report when a request fails |
//! | [`frames::FrameMap`], [`frames::SharedFrames`] | Physical frames, from a machine's memory map |
//! | [`record::Recorder`] | Sending each call to the host, which finds leaks and sizes the heap |
//! | `limits` | Budgets, a reserve, and requests that fail on purpose |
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
#![cfg_attr(core_allocator, feature(allocator_api))]
// What only `SmpHeap` uses is dead where there is no compare-and-swap.
#![cfg_attr(not(target_has_atomic = "ptr"), allow(dead_code, unused_imports))]

// Each layer uses only those before it. The blank lines keep rustfmt from sorting them.

mod base;

mod platform;

mod guard;

mod memory;

pub mod frames;

mod heap;

mod front;

mod layers;

mod interop;

pub use crate::base::{
    AllocError, Cause, ChunkReport, Corruption, Histogram, Inspect, PageState, PageStats,
    PageStretch, RegionError, Scale, ScaleError, Shortage, Stats, TryStats, align_down_size,
    align_up, align_up_size,
};
#[cfg(feature = "critical-section")]
pub use crate::front::firmware::{FirmwareHeap, LlffHeap, StaticHeap, TlsfHeap};
pub use crate::front::{HeapCell, LockedHeap, PressureHook};
#[cfg(feature = "hardened")]
pub use crate::guard::misuse::{
    Misuse, MisuseHandler, MisuseKind, abort_on_misuse, set_misuse_handler,
};
pub use crate::guard::{CHECKED, HARDENED};
pub use crate::heap::{Heap, region_size_for};
#[cfg(any(
    core_allocator,
    feature = "allocator-api2",
    feature = "allocator-api2-02",
    feature = "allocator-api2-03"
))]
pub use crate::interop::api2::{HeapRef, PoolRef};
#[cfg(any(target_has_atomic = "ptr", feature = "critical-section"))]
pub use crate::layers::limits;
pub use crate::layers::pool::{Pool, PoolSizes, PoolStats, SiteBytes, SiteTable, Trace, Untraced};
pub use crate::layers::record;
pub use crate::layers::wrappers::{Aligned, Chain, Hooked, Owns};
pub use crate::memory::{Advice, Pinned, PurgePolicy, Purgeable};
#[cfg(target_arch = "wasm32")]
pub use crate::platform::WasmMemory;
pub use crate::platform::{
    ChunkSource, Contents, Grant, NoAdvice, NoSource, PageAdvice, Refused, Source, Spin,
};
#[cfg(target_has_atomic = "ptr")]
pub use crate::{
    front::smp::SmpHeap,
    layers::tags,
    platform::{CpuSlot, Cpus},
};
