//! Physical frames: a kernel hands over its memory map, and takes frames and runs of them.
//!
//! It needs no heap, and never touches the frames, so they need not be mapped.
//!
//! ```
//! use core::mem::MaybeUninit;
//! use runheap::frames::{FrameError, FrameMap, Request, map_bytes};
//!
//! let mut memory = [MaybeUninit::uninit(); map_bytes(1 << 30, 3)];
//! let mut frames = FrameMap::new(&mut memory);
//! // SAFETY: nothing else uses this RAM.
//! unsafe { frames.add_all([0x1_0000_0000..0x1_2000_0000, 0x1000..0x2000_0000])? };
//! frames.reserve(0x10_0000..0x30_0000)?;
//!
//! let frame = frames.allocate(Request::FRAME)?;
//! let ring = frames.allocate(Request::bytes(12_000).aligned(1 << 16).below(1 << 32))?;
//! assert!(frame >= 1 << 32 && ring < 1 << 32);
//! // SAFETY: nothing uses the frame.
//! unsafe {
//!     frames.free(frame, 1)?;
//!     assert_eq!(frames.free(frame, 1), Err(FrameError::AlreadyFree));
//! }
//! # Ok::<(), FrameError>(())
//! ```
//!
//! # How it works
//!
//! ```text
//! table      the ranges, in order, and the number of each section that they touch
//! sections   32 MiB each: 16 blocks of 2 MiB, each of 8 words, with a bit for each free frame
//! index      for each kind of room, the set of the sections that may have it
//! ```
//!
//! Each CPU *claims* a section, and takes frames there until the index has a better one. A claimed
//! section is out of the index, so most calls touch nothing but their own section.

mod audit;
mod index;
mod map;
mod ranges;
mod report;
mod request;
mod roam;
mod scan;
mod section;
mod shared;
mod store;
mod table;
#[cfg(all(feature = "x86_64", target_arch = "x86_64"))]
mod x86;

pub use self::audit::FrameStats;
pub use self::map::{FrameMap, map_bytes};
pub use self::request::{FRAME_BYTES, FrameError, Request};
pub use self::shared::SharedFrames;
