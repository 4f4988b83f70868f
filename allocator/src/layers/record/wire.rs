//! The recorder's bytes, which the runner reads. They never change within a [`VERSION`].
//!
//! ```text
//! START head number… check END
//! ```
//!
//! The markers and the escape are those of the runner's other frames. `head` is `0b10`, three bits of
//! an [`Op`], and three more: a [`Note`], the count of an `Extra`, or the low bits of the alignment's
//! logarithm. There are up to four numbers, in LEB128, and zeros at their end are left out. `check` is
//! the top seven bits of a hash of every head and number since the last [`Note::Sync`] began, so a
//! frame that is missing is noticed too.
//!
//! | Frame | Numbers |
//! |---|---|
//! | A call | The block's distance in words from the last call's, zigzag; the size; the address's bytes past a word, plus 8 times the rest of the logarithm; for `Resize`, the old address XOR the new |
//! | `Extra` | Return addresses for the call that follows, each XOR the one before in its frame; or a mark's name, four bytes a number |
//! | `Sync` | The version; the bytes in a word; the events so far, lost ones too, which wraps; their [`seal`]. The next distance is from zero. |
//! | `Region` | Its start and its length |
//!
//! A call that was refused has `Refused` for its operation, and the address that it was to resize, or
//! zero. An event is a call, a mark or a region.

/// The format.
pub const VERSION: usize = 1;
/// Opens a frame.
pub const START: u8 = 0xfe;
/// Closes it.
pub const END: u8 = 0xff;
/// Sets the top bit of the next byte.
pub const ESCAPE: u8 = 0xfd;
/// The most numbers in a frame.
pub const MAX_NUMBERS: usize = 4;
/// The most numbers that the `Extra` frames of one event have.
pub const MAX_EXTRA: usize = 16;
/// The events from one `Sync` to the next, unless some are lost.
pub const SYNC_EVERY: usize = 64;

/// What a frame says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the module's table has them")]
pub enum Op {
    Alloc,
    Zeroed,
    Free,
    Resize,
    Refused,
    Extra,
    Note,
}

/// What is no call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the module's table has them")]
pub enum Note {
    Sync,
    Mark,
    Region,
}

/// The byte after [`START`]. `low` is below 8.
#[inline]
pub const fn head(op: Op, low: u8) -> u8 {
    0x80 | (op as u8) << 3 | low
}

/// The hash after one more byte. It starts at zero.
#[inline]
pub const fn hash(hash: u32, byte: u8) -> u32 {
    (hash ^ byte as u32).wrapping_mul(0x9e37_79b1)
}

/// 14 more bits of check for a `Sync`, which has no frames before it to vouch for it. Every version
/// has it.
#[inline]
pub const fn seal(version: usize, word: usize, events: usize) -> usize {
    hash(events as u32, 0) as usize >> 18 ^ version << 4 ^ word
}

/// The byte before [`END`].
#[inline]
pub const fn check(hash: u32) -> u8 {
    (hash >> 25) as u8
}
