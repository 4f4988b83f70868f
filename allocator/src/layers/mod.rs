//! What works over any allocator.

pub(crate) mod pool;
#[cfg(target_has_atomic = "ptr")]
pub mod tags;
pub(crate) mod wrappers;
