//! The shadow model: it applies [`Op`]s to a heap, and asserts all that the heap promises.
//!
//! After each step, a new block is aligned, inside one region, on resident pages and apart from
//! every other; contents are kept; zeroed blocks are zero; the statistics are exact; the guard bytes
//! round each region are whole; and `check()` passes. A request may fail only for a reason.
//! A [`trial`] that fails is shrunk to a few steps.
//!
//! The allocator's tests and the fuzz targets share it, the mock machine in [`tags`], and the
//! simulated [`cpus`], which the benchmark uses too.

pub mod cpus;
pub mod frames;
mod host;
mod model;
pub mod noise;
mod op;
mod platform;
mod region;
mod seeds;
mod shadow;
mod subject;
mod supplier;
pub mod tags;
mod trial;

pub use self::model::Model;
pub use self::op::{Mix, Op, Via, log_uniform};
pub use self::platform::{Platform, Tally, Temper};
pub use self::region::{MAX_PAGE, Region};
pub use self::seeds::for_seeds;
pub use self::shadow::{Block, Shadow};
pub use self::subject::Subject;
pub use self::supplier::{Resize, Supplier, Terms, Trade};
pub use self::trial::trial;

/// The bytes in a pointer.
pub const WORD: usize = size_of::<usize>();
/// What a heap rounds each block's size up to.
pub const GRANULE: usize = 2 * WORD;
/// The most that a block's header and fence add to its granules. Only a checked heap has any.
pub const GUARDS: usize = if runheap::CHECKED { 16 + 6 * WORD } else { 0 };
/// The length from which no region is refused as too small.
pub const LEAST_REGION: usize = if runheap::HARDENED { 150 } else { 100 };
/// A kibibyte.
pub const KIB: usize = 1 << 10;
/// A mebibyte.
pub const MIB: usize = 1 << 20;
