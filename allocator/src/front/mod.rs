//! The front ends: each is a way to share one or more arenas, and a `GlobalAlloc`.
//!
//! | Type | Arenas | Shared by |
//! |---|--:|---|
//! | `HeapCell` | 1 | a `RefCell` |
//! | `FirmwareHeap` | none: a `Tlsf` | a critical section |
//! | `LockedHeap` | 1 | any mutex |
//! | `SmpHeap` | 8 | a lock each, behind a cache for each CPU |
//!
//! The last two can grow and reclaim, and `shared` is what they have in common for that.

mod methods;

mod shared;

mod cell;
#[cfg(feature = "critical-section")]
pub(crate) mod firmware;
mod locked;
#[cfg(target_has_atomic = "ptr")]
pub(crate) mod smp;

pub(crate) use self::shared::pressure::{HOOK_CALLS, call_hook};
pub use self::{cell::HeapCell, locked::LockedHeap, shared::PressureHook};
