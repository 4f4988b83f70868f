//! The counts that the fast path keeps.
#![forbid(unsafe_code)]

use crate::units::cold;

/// The live bytes are kept as their distance below the peak, so that one subtraction updates both
/// and its borrow says when the peak must rise.
pub(super) struct Counters {
    headroom: usize,
    pub(super) peak: usize,
    pub(super) allocations: u64,
    pub(super) deallocations: u64,
    pub(super) failures: u32,
    /// Blocks, live or cached, that are padded to their class.
    pub(super) padded: u32,
}

impl Counters {
    pub(super) const NEW: Self = Self {
        headroom: 0,
        peak: 0,
        allocations: 0,
        deallocations: 0,
        failures: 0,
        padded: 0,
    };

    #[inline]
    pub(super) fn live(&self) -> usize {
        self.peak.wrapping_sub(self.headroom)
    }

    #[inline]
    pub(super) fn grew(&mut self, bytes: usize) {
        let (headroom, borrowed) = self.headroom.overflowing_sub(bytes);
        self.headroom = headroom;
        if borrowed {
            cold();
            self.peak = self.peak.wrapping_sub(headroom);
            self.headroom = 0;
        }
    }

    #[inline]
    pub(super) fn shrank(&mut self, bytes: usize) {
        self.headroom = self.headroom.wrapping_add(bytes);
    }

    #[inline]
    pub(super) fn allocated(&mut self, bytes: usize) {
        self.allocations = self.allocations.wrapping_add(1);
        self.grew(bytes);
    }

    #[inline]
    pub(super) fn freed(&mut self, bytes: usize) {
        self.deallocations = self.deallocations.wrapping_add(1);
        self.shrank(bytes);
    }
}
