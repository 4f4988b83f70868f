//! What can go wrong, shaped by what the caller does next.
#![forbid(unsafe_code)]

use core::fmt;

/// Why a request was not met. Every live block is as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
// As wide as a pointer, so that a `Result` of the two comes back in registers. Through memory, its
// copy waits for every store before it, and those often miss the cache.
#[repr(usize)]
pub enum AllocError {
    /// No free run is long enough. A region of [`region_size_for`](crate::region_size_for) bytes
    /// would serve the request.
    NoRoom,
    /// There is room, but the platform would not give its pages back.
    PagesRefused,
    /// The heap was locked, and the request was one that does not wait.
    Busy,
}

/// What comes of a request.
pub(crate) type Tried<T> = Result<T, AllocError>;

impl fmt::Display for AllocError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoRoom => "the heap has no room for the block",
            Self::PagesRefused => "the platform refused the pages for the block",
            Self::Busy => "the heap is locked",
        })
    }
}

impl core::error::Error for AllocError {}

/// Why a region was not added. Nothing was written to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum RegionError {
    /// It cannot hold its own bookkeeping and one block. 100 bytes always can, or 150 under the feature
    /// `hardened`. A block with the guards of `checked` may need more.
    TooSmall,
    /// It is longer than 8 TiB, or than `isize::MAX`.
    TooLarge,
    /// It runs past the end of the address space.
    Wraps,
    /// It shares bytes with a region that the heap already has.
    Overlaps,
}

impl fmt::Display for RegionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TooSmall => "the region is too small to hold a block",
            Self::TooLarge => "the region is too large; add it in parts",
            Self::Wraps => "the region runs past the end of the address space",
            Self::Overlaps => "the region overlaps one that the heap already has",
        })
    }
}

impl core::error::Error for RegionError {}

/// A broken invariant, found by [`Heap::check`](crate::Heap::check).
///
/// The usual causes are a write past the end of a block, a write after free, and a double free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Corruption {
    /// The invariant's name, as in `docs/architecture.md`.
    pub invariant: &'static str,
    /// Where the damage shows, or zero if it is in a total.
    pub address: usize,
}

pub(crate) fn broken(invariant: &'static str, address: usize) -> Corruption {
    Corruption { invariant, address }
}

/// Fails with the invariant of that `name` unless it `holds`.
pub(crate) fn ensure(holds: bool, name: &'static str, address: usize) -> Result<(), Corruption> {
    holds.then_some(()).ok_or(broken(name, address))
}

impl fmt::Display for Corruption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the heap's invariant \"{}\" is broken", self.invariant)?;
        if self.address != 0 {
            write!(f, " at {:#x}", self.address)?;
        }
        Ok(())
    }
}

impl core::error::Error for Corruption {}
