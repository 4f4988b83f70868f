//! Memory on its way into a heap.

use crate::base::RegionError;
use crate::memory::chunk::{MAX_LEN, Origin};
use crate::platform::Grant;

/// Sole owner of memory that is to become a chunk.
pub(crate) struct Region {
    pub(super) start: *mut u8,
    pub(super) len: usize,
    pub(super) zeroed: bool,
    pub(super) origin: Origin,
    pub(super) lengthens: bool,
}

impl Region {
    /// # Safety
    /// Unless the heap that it is added to refuses them, the bytes must be valid to read and write,
    /// governed by its advice, and its alone for as long as it or any of its blocks is in use. They
    /// must be zero if `zeroed`.
    #[inline]
    pub(crate) unsafe fn new(start: *mut u8, len: usize, zeroed: bool) -> Self {
        let (origin, lengthens) = (Origin::Added, false);
        Self {
            start,
            len,
            zeroed,
            origin,
            lengthens,
        }
    }

    /// Its start, its length, and whether it is zero.
    #[cfg(any(feature = "critical-section", feature = "replay"))]
    #[inline]
    pub(crate) fn into_raw(self) -> (*mut u8, usize, bool) {
        (self.start, self.len, self.zeroed)
    }

    /// The same, but as a chunk of its own even if it could lengthen another.
    pub(crate) fn apart(mut self) -> Self {
        self.lengthens = false;
        self
    }

    /// Its last address, unless no heap could take it.
    #[inline]
    pub(crate) fn last(&self) -> Result<usize, RegionError> {
        let last = self.len.checked_sub(1).ok_or(RegionError::TooSmall)?;
        let last = self
            .start
            .addr()
            .checked_add(last)
            .ok_or(RegionError::Wraps)?;
        (self.len <= MAX_LEN)
            .then_some(last)
            .ok_or(RegionError::TooLarge)
    }

    /// # Safety
    /// The source of the heap that it is added to must have just granted it.
    pub(crate) unsafe fn granted(grant: Grant, goes_back: bool) -> Self {
        let (start, len) = (grant.bytes.cast().as_ptr(), grant.bytes.len());
        // SAFETY: the source's contract.
        let mut region = unsafe { Self::new(start, len, grant.zeroed) };
        region.origin = if goes_back {
            Origin::Sourced
        } else {
            Origin::Kept
        };
        region.lengthens = grant.lengthens;
        region
    }
}

/// Whether a heap that hands empty chunks back keeps one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Spare {
    Keep,
    Release,
}
