//! A Unix process as the platform: memory from `mmap`, and idle pages back to the system.

mod advice;
mod heap;
mod os;
mod source;

pub use self::advice::{Madvise, Mprotect};
pub use self::heap::HostedHeap;
pub use self::source::Mmap;
