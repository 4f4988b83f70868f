//! Real programs with known answers, to run on any global allocator.
//!
//! Each one makes up its input from a fixed seed, works on it with an ordinary crate, frees all
//! that it allocated, and returns a digest of its output. The digest is the same on 32- and 64-bit
//! targets, so a wrong one means that the heap lost or mixed up somebody's bytes.
//!
//! ```
//! let workload = &runheap_workloads::ALL[0];
//! assert_eq!((workload.run)(), workload.expected);
//! ```

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

#[cfg(target_has_atomic = "ptr")]
mod btree;
mod digest;
#[cfg(target_has_atomic = "ptr")]
mod json;
mod random;
#[cfg(all(target_has_atomic = "ptr", feature = "regex"))]
mod regex;
#[cfg(any(test, not(target_has_atomic = "ptr")))]
mod small;

/// A program, and the answer that it must give.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    /// A short name, for tables.
    pub name: &'static str,
    /// Runs the program on the global allocator, and returns a digest of its output.
    pub run: fn() -> u64,
    /// What `run` returns on a heap that works.
    pub expected: u64,
}

/// Every workload. Each makes 50,000 to 200,000 heap calls, and holds at most 4 MiB at once.
#[cfg(target_has_atomic = "ptr")]
pub const ALL: &[Workload] = &[
    json::WORKLOAD,
    #[cfg(feature = "regex")]
    regex::WORKLOAD,
    btree::WORKLOAD,
];

/// The workloads of a chip with no compare-and-swap, which regex needs. They fit a 4 KiB heap.
#[cfg(not(target_has_atomic = "ptr"))]
pub const ALL: &[Workload] = small::ALL;
