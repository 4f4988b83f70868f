//! A fast, frugal `no_std` heap for kernels and firmware, and a drop-in for `linked_list_allocator`.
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
//! # Which heap to take
//!
//! | You have | Take | Feature |
//! |---|---|---|
//! | A kernel whose interrupt handlers never allocate | [`LockedHeap`] | |
//! | Handlers that allocate, on one CPU | `LockedHeap<IrqSpin>`, with that lock from `runheap-arch` | |
//! | Several CPUs, whose handlers may allocate | [`SmpHeap`] | |
//! | A microcontroller, or hard deadlines | `FirmwareHeap` or `static_heap!` | `critical-section` |
//! | One thread, or a lock of your own | [`Heap`], or [`HeapCell`] to share it by reference | |
//! | A Unix program | `HostedHeap`, from `runheap-arch` | That crate's `hosted` |
//!
//! All of them report on themselves through [`Inspect`] and [`TryStats`].
//!
//! # Features
//!
//! | Feature | Gives |
//! |---|---|
//! | `hardened` | Checks for double frees, stray pointers and damaged links, cheap enough to ship |
//! | `wipe` | The same, and each freed block is zeroed |
//! | `checked` | As `hardened`, and slow checks for overruns and writes after a free |
//! | `critical-section` (or `llff`, `tlsf`) | `FirmwareHeap`, also named `LlffHeap` and `TlsfHeap`; `init!`; `static_heap!` |
//! | `allocator-api2`, `allocator-api2-03`, `allocator-api2-02` | That crate's `Allocator`, for heaps, wrappers and pools: version 0.4, esp-alloc's 0.3, or hashbrown's 0.2 |
//! | `allocator_api` (or `alloc_ref`) | `core`'s own `Allocator`, on a nightly compiler. On a stable one it does nothing. |
//! | `malloc`, `newlib`, `picolibc` | C's `malloc` family, on bare-metal targets |
//! | `x86_64` | That crate's `FrameAllocator` and `FrameDeallocator`, for [`frames`] |
//! | `defmt` | `defmt::Format` for errors, statistics and the report on a failure |
//! | `large-heap` | For a 32-bit bare-metal target with many MiB, such as a zkVM guest: the deep cache and the slabs that heaps have on a PC, at a cost in code size |
//!
//! # Around a heap
//!
//! | Item | For |
//! |---|---|
//! | [`Aligned`], [`Chain`], [`Hooked`] | Whole cache lines, two heaps as one, and a hook and a report when a request fails |
//! | [`Pool`] | Bump allocation, for things that die together |
//! | `limits` | Budgets, a reserve, and requests that fail on purpose |
//! | [`tags`] | Counting who holds the memory |
//! | [`record`] | Sending each call to the host, which finds leaks and sizes the heap |
//! | [`frames`] | Physical frames, from a machine's memory map |
//!
//! # Words
//!
//! A *block* is the memory of one allocation, and is *live* until it is freed. A *region* is memory
//! that you give to a heap, and a *chunk* is a region with the heap's tables in it. A *free run* is
//! an unbroken stretch of free memory. A *slab* is a stretch that is cut into small blocks of one
//! size. A *granule* is two `usize`s, and every block's size is rounded up to whole granules.
//!
//! The crate knows no hardware. A platform can supply three things, each optional: its [`Cpus`], a
//! [`ChunkSource`] to grow from, and [`PageAdvice`] to take idle pages back. A page that the heap
//! has given back is *volatile*: the platform may take its memory, and its contents are then lost.
//! Advice *governs* the memory whose pages it is able to take away and bring back.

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
