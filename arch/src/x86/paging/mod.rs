//! Page advice and growth on x86_64 page tables, for any kernel that is built on the `x86_64`
//! crate's `Mapper` and `FrameAllocator`. [`PagedMemory`] is the place to start.
//!
//! A page is *volatile* when the heap has given it up, so that its frame may be taken at any time.
//! The page tables are the only record of a page's state:
//!
//! ```text
//!            grow, or make non-volatile            make volatile, or release
//!   absent ----------------------------> in use <---------------------------> volatile
//!     ^     takes a frame                          the frame stays             |    | report
//!     |                                                                        |    v
//!     +------------------------------------------------------------------------+- reported
//!                  the frame allocator has run out, and takes the frame
//! ```
//!
//! A reported page is a volatile one whose frame the host has been told about, through a
//! [`Balloon`]. In strict mode neither kind is present, so a touch faults.

mod addresses;
mod balloon;
mod batch;
mod cpus;
mod fault;
mod free_frames;
mod memory;
mod pci;
mod tables;

pub use self::balloon::{Balloon, BalloonError};
pub use self::cpus::flush_this_cpu;
pub use self::fault::is_use_after_free;
pub use self::free_frames::report_free_frames;
pub use self::memory::{FrameReporter, PagedMemory};

const PAGE_BYTES: u64 = 4096;

/// The size that a [`FrameReporter`] is taken to mean when it names `bytes` as its host's page.
fn host_page(bytes: usize) -> u64 {
    (bytes as u64)
        .clamp(PAGE_BYTES, 2 << 20)
        .next_power_of_two()
}
