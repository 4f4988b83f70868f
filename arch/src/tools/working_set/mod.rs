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
