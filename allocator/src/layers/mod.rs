//! What works over any allocator.

#[cfg(any(target_has_atomic = "ptr", feature = "critical-section"))]
pub mod limits;
pub(crate) mod pool;
pub mod record;
#[cfg(target_has_atomic = "ptr")]
pub mod tags;
pub(crate) mod wrappers;
