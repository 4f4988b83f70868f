//! The counts that the fast path keeps.

use crate::base::*;

/// The live bytes are kept as their distance below the peak, so that one subtraction updates both
/// and its borrow says when the peak must rise.
pub(crate) struct Counters {
    headroom: usize,
    pub(crate) peak: usize,
    pub(crate) allocations: u64,
    pub(crate) deallocations: u64,
    pub(crate) failures: u32,
    /// Blocks that are sliding down, and have more bytes than they are counted with.
    pub(crate) widened: u32,
}

impl Counters {
    pub(super) const NEW: Self = Self {
        headroom: 0,
        peak: 0,
        allocations: 0,
        deallocations: 0,
        failures: 0,
        widened: 0,
    };

    /// A cache takes a block of a replaced heap unseen, so until it is emptied this may be too low,
    /// and even wrap. To the policy that is a full heap, whose cache is soon emptied.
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

    /// Counts so many new `blocks`, of `len` bytes each.
    #[inline]
    pub(super) fn allocated(&mut self, blocks: usize, len: usize) {
        self.allocations = self.allocations.wrapping_add(blocks as u64);
        self.grew(blocks * len);
    }

    #[inline]
    pub(super) fn freed(&mut self, blocks: usize, len: usize) {
        self.deallocations = self.deallocations.wrapping_add(blocks as u64);
        self.shrank(blocks * len);
    }

    /// Takes back the count of freed `blocks` that have turned out to be another heap's.
    #[cold]
    #[inline(never)]
    pub(super) fn strayed(&mut self, blocks: usize, len: usize) {
        self.deallocations = self.deallocations.wrapping_sub(blocks as u64);
        self.headroom = self.headroom.saturating_sub(blocks * len);
    }
}
