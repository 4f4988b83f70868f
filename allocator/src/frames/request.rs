//! What can be asked for, and why it may be refused.
#![forbid(unsafe_code)]

use super::section::BLOCK_FRAMES;
use crate::base::*;

/// The size of a frame.
pub const FRAME_BYTES: u64 = 4096;

/// Frames in a row, and where they may lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    // All three are counted in frames.
    pub(super) len: u64,
    /// A power of two, or 0 if what was given was none.
    pub(super) align: u64,
    pub(super) limit: u64,
}

impl Request {
    /// One frame.
    pub const FRAME: Self = Self::frames(1);
    /// 2 MiB, aligned to that.
    pub const LARGE: Self = Self::bytes(2 << 20).aligned(2 << 20);
    /// 1 GiB, aligned to that.
    pub const HUGE: Self = Self::bytes(1 << 30).aligned(1 << 30);

    /// So many frames, anywhere.
    pub const fn frames(count: u64) -> Self {
        Self {
            len: count,
            align: 1,
            limit: u64::MAX,
        }
    }

    /// As many frames as hold so many bytes.
    pub const fn bytes(bytes: u64) -> Self {
        Self::frames(bytes.div_ceil(FRAME_BYTES))
    }

    /// Makes the address a multiple of `bytes`, which must be a power of two.
    #[must_use]
    pub const fn aligned(mut self, bytes: u64) -> Self {
        self.align = match bytes.is_power_of_two() {
            true => bytes.div_ceil(FRAME_BYTES),
            false => 0,
        };
        self
    }

    /// Keeps every byte below `address`.
    #[must_use]
    pub const fn below(mut self, address: u64) -> Self {
        self.limit = address / FRAME_BYTES;
        self
    }

    /// How many frames it takes, which is the count that frees them all.
    pub const fn count(self) -> u64 {
        self.len
    }

    /// Its shape, if it fits in a block.
    #[inline]
    pub(super) fn small(self) -> Option<Shape> {
        let most = BLOCK_FRAMES as u64;
        (self.len.wrapping_sub(1) < most && self.align.wrapping_sub(1) < most).then_some(Shape {
            len: self.len as usize,
            align: self.align as usize,
        })
    }

    #[inline]
    pub(super) fn is_limited(self) -> bool {
        self.limit != u64::MAX
    }
}

/// The length and the alignment of a request that fits in a block.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) len: usize,
    pub(super) align: usize,
}

impl Shape {
    /// The least order that is sure to hold it. Room of order `k` is 2^`k` frames, aligned to that.
    #[inline]
    pub(super) fn order(self) -> u8 {
        (2 * self.len.max(self.align) - 1).ilog2() as u8
    }

    /// Whether it fits nowhere but in room of its order.
    pub(super) fn is_exact(self) -> bool {
        self.len == self.align
    }
}

/// Why a call was refused. Nothing has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
// As wide as an address, so that a `Result` of the two comes back in registers.
#[repr(u64)]
pub enum FrameError {
    /// No free frames fit the request.
    NoRoom,
    /// The count is 0, the alignment is not a power of two, or the address is not a frame's.
    Malformed,
    /// One of the frames was never added, or is reserved.
    NotOwned,
    /// One of the frames is free already.
    AlreadyFree,
    /// One of the frames is allocated.
    InUse,
    /// The map's memory has no room for that much RAM, or for that many ranges.
    MapFull,
}

impl fmt::Display for FrameError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoRoom => "no free frames fit the request",
            Self::Malformed => "the count, the alignment or the address is not valid",
            Self::NotOwned => "a frame was never added, or is reserved",
            Self::AlreadyFree => "a frame is free already",
            Self::InUse => "a frame is in use",
            Self::MapFull => "the map of frames has too little memory",
        })
    }
}

impl core::error::Error for FrameError {}
