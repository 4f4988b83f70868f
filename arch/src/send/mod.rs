//! Turns what a heap or a tool has found into the runner's records.

mod calls;
#[cfg(any(kernel_isa, cortex_m))]
mod failing;
mod heap_map;
#[cfg(all(feature = "profiler", target_arch = "x86_64"))]
mod profile;
#[cfg(target_has_atomic = "ptr")]
pub mod tags;

pub use self::calls::*;
#[cfg(any(kernel_isa, cortex_m))]
pub use self::failing::fail_each_allocation;
pub use self::heap_map::send_heap_map;
