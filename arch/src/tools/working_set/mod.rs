//! How much memory a kernel really uses: the cache lines or pages that it touches, over time, and
//! whose they are.
//!
//! ```text
//!  loads and stores ──hooks──────┐                    ┌─▶ level 0  ▂▃▂▇▇▂▁▁▃▃▂▂▅▅▂▁
//!                                ├─▶ shadow ─snapshot─┼─▶ level 1  ▇   ▇   ▄   ▆
//!  Accessed and Dirty bits ─scan─┘   a byte a unit    └─▶ …
//!                                       │
//!  tagged blocks ──▶ owners ────────────┴─▶ bytes held and touched, by origin
//! ```
//!
//! A *unit* is a 64-byte line or a 4 KiB page, as the [`Mode`] says. A [`Probe`] owns the tool's
//! memory and starts [`Measurement`]s, and each of those ends in a [`Report`]. The tool never uses
//! the heap, so it can start before there is one.
//!
//! # How it works
//! The *shadow* is the tool's map of what has been touched. It has one byte for each unit, which
//! holds the lowest level whose open step has seen that unit. A snapshot visits only the pages of
//! shadow that exist.
//!
//! **Cache lines.** The runner adds LLVM's coverage pass to the build, which calls a hook before each
//! load and store, and has the linker wrap `memcpy`, `memmove`, `memset` and `memcmp`. The hooks mark
//! the shadow, which spans 4 TiB from `0xffff_f000_0000_0000`. Its pages are mapped on demand, by a
//! handler that the first measurement puts in front of the kernel's page-fault gate. Any fault that
//! is not a hook's goes on to the kernel's handler. The hooks and the handler are assembly, in
//! `hooks.s`, and take no lock, so they work inside the heap, in other handlers and before the heap
//! exists.
//!
//! **Pages.** The first measurement splits the large pages in its range, and they stay split. Each
//! snapshot walks the page tables in the range, moves their Accessed and Dirty bits into the shadow,
//! and flushes every CPU's TLB. Its time grows with the memory that is mapped.
//!
//! Neither mode counts the probe's own memory.

mod arena;
#[cfg(feature = "boot")]
mod boot;
mod config;
#[cfg(runheap_working_set)]
mod hooks;
mod levels;
mod machine;
mod owners;
mod pages;
mod probe;
mod report;
mod session;
mod shadow;
#[cfg(feature = "boot")]
mod ticker;
mod tree;

pub use self::config::{Config, Error, Mode, Snapshots};
pub use self::levels::{KEPT_STEPS, LEVELS};
pub use self::machine::Machine;
pub use self::owners::{Holding, Watched};
pub use self::probe::{Measurement, Probe};
pub use self::report::{Level, Report};
pub use self::session::snapshot;
