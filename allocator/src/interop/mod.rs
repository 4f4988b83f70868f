//! Other crates' and other languages' ways to allocate.

#[cfg(any(
    core_allocator,
    feature = "allocator-api2",
    feature = "allocator-api2-02",
    feature = "allocator-api2-03"
))]
pub(crate) mod api2;
#[cfg(all(feature = "malloc", target_os = "none"))]
mod malloc;
