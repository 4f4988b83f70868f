//! What a platform supplies: page advice, chunks, CPUs and locks.

mod advice;
#[cfg(target_has_atomic = "ptr")]
mod cpus;
#[cfg(target_has_atomic = "ptr")]
mod lock;
mod source;
mod spin;
#[cfg(target_has_atomic = "ptr")]
mod sync;
#[cfg(target_arch = "wasm32")]
mod wasm;

#[cfg(target_has_atomic = "ptr")]
pub use self::cpus::{CpuSlot, Cpus};
#[cfg(target_arch = "wasm32")]
pub use self::wasm::WasmMemory;
pub use self::{advice::*, source::*, spin::*};
#[cfg(target_has_atomic = "ptr")]
pub(crate) use self::{cpus::SlotRoom, lock::Lock, sync::*};
