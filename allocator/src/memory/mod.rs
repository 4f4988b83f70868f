//! The unsafe floor: everything that touches a heap's memory, behind an API that is safe.
//!
//! ```text
//! Cache    stacks of Blocks, by size class
//! Engine   slabs, which are runs cut into equal blocks; and the Place of a block that comes back
//! Runs     stretches of a chunk, split and merged; the guard's hooks are called here
//! pages    which idle pages the platform has
//! chunk    contiguous memory, and its maps
//!
//! Tlsf     a small heap of its own, in constant time, for firmware
//! ```
//!
//! Memory enters as a [`Region`], and a caller's pointer as a [`Block`]. Making either is all the
//! `unsafe` that the layers above need. Handles that can go stale, such as a chunk's, stay in here.

mod block;

mod chunk;

mod pages;

mod runs;

mod cache;

mod engine;

#[cfg(any(feature = "critical-section", feature = "replay"))]
#[cfg_attr(not(feature = "critical-section"), allow(dead_code))]
pub(crate) mod tlsf;

#[cfg(target_has_atomic = "ptr")]
pub(crate) mod deferred;
pub(crate) mod purgeable;

pub(crate) use self::block::{Batch, Block, Unwiped, with_size};
#[cfg(target_has_atomic = "ptr")]
pub(crate) use self::cache::of_cpu::{Adopted, Orphans};
pub(crate) use self::cache::{Cache, History, Shape, Stack};
#[cfg(target_has_atomic = "ptr")]
pub(crate) use self::chunk::Atlas;
pub(crate) use self::engine::{Engine, Kind, Lost};
pub use self::pages::{Advice, PurgePolicy};
pub(crate) use self::pages::{Ledger, Sealed};
pub use self::purgeable::{Pinned, Purgeable};
pub(crate) use self::runs::{
    ChunkFacts, Look, Order, Region, Search, Spare, is_huge, region_len_for,
};
