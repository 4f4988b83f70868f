//! How much memory a heap trades for speed, by its size and how full it is.
//!
//! | Heap | Has |
//! |---|---|
//! | under 512 granules, or over 7/8 full | runs alone |
//! | from there up | a cache of small blocks |
//! | *roomy*: 8 MiB or more, and at most half full | slabs and padded medium blocks too |

use crate::base::*;
use crate::guard::{Guard, Hooks};
use crate::memory::{History, Shape};

/// A heap that is not roomy empties its cache each time that it fills by this part of what is left.
const FILL_STEPS: usize = 8;

/// All that the choices go by.
#[derive(Clone, Copy)]
pub(crate) struct Policy {
    pub(super) size: usize,
    pub(super) used: usize,
    /// The size classes that the cache serves.
    pub(super) classes: usize,
    /// Whether the heap can expect more chunks from a source.
    pub(super) is_elastic: bool,
    pub(super) takes_advice: bool,
}

impl Policy {
    /// The size to go by. A heap that has a source is not as full as it looks.
    #[inline]
    pub(crate) fn nominal_size(self) -> usize {
        match self.is_elastic {
            true if usize::BITS > 32 => self.size << 2,
            true => self.size.saturating_mul(4),
            false => self.size,
        }
    }

    #[inline]
    pub(super) fn free(self) -> usize {
        self.size.saturating_sub(self.used)
    }

    #[inline]
    pub(super) fn is_roomy(self) -> bool {
        !COMPACT && self.classes > SMALL_CLASSES && self.used <= self.nominal_size() / 2
    }

    /// Whether there is memory to spare for a cache, the heap's own or a CPU's.
    #[inline]
    pub(crate) fn allows_cache(self) -> bool {
        Guard::CACHES && self.used < self.nominal_size() / 8 * 7
    }

    /// Where idle memory has other uses, long blocks are not cached.
    #[inline]
    fn longest_cached(self) -> usize {
        match self.is_elastic || self.takes_advice {
            true => THRIFTY_MAX,
            false => MEDIUM_MAX,
        }
    }

    /// Whether a cache that was made for a heap of that size is missing, or too small.
    #[inline]
    pub(super) fn has_outgrown(self, made_for: usize) -> bool {
        self.nominal_size() / 2 >= made_for
    }

    /// A request that no cache could serve is no reason to make one.
    #[inline]
    pub(super) fn wants_cache_for(self, len: usize) -> bool {
        len <= self.longest_cached().min(self.nominal_size() / 32) && self.allows_cache()
    }

    /// Whether to empty the cache, given how far the live bytes have risen since the last time.
    ///
    /// Cached blocks part free runs, and new blocks would be fitted round them for good. So a heap
    /// that is filling up empties its cache now and then.
    #[inline]
    pub(super) fn is_stale(self, history: &mut History) -> bool {
        history.low_water = history.low_water.min(self.used);
        self.used - history.low_water > self.free() / FILL_STEPS
    }

    /// The shape of a new cache, the size of heap that it suits, and whether slabs go with it.
    pub(super) fn new_cache(self) -> (Shape, usize, bool) {
        let size = 1 << (usize::BITS - 1 - (self.nominal_size() | 1).leading_zeros());
        let made_for = if size >= Shape::FULL_HEAP {
            usize::MAX
        } else {
            size
        };
        let shape = Shape::for_heap(size, self.longest_cached());
        (shape, made_for, !COMPACT && size >= Shape::ROOMY_HEAP)
    }
}
