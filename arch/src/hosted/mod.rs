//! A Unix process as the platform: memory from `mmap`, and idle pages back to the system.

mod advice;
mod context;
mod exit;
mod gate;
mod heap;
mod os;
mod seats;
mod source;
mod threads;

pub use self::advice::{Madvise, Mprotect};
pub use self::context::ThreadContext;
pub use self::heap::HostedHeap;
pub use self::source::Mmap;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/hosted.md")]
struct Manual;
