//! How much memory a heap trades for speed, by its size and how full it is.
//!
//! | Heap | Has |
//! |---|---|
//! | under 512 granules, or over 7/8 full | runs alone |
//! | from there up | a cache of small blocks |
//! | *roomy*: 8 MiB or more, and at most half full | slabs and padded medium blocks too |

use super::Heap;
use crate::advice::Advice;
use crate::cache::{Cache, Shape};
use crate::class::{MEDIUM_MAX, SMALL_CLASSES, THRIFTY_MAX};
use crate::units::{COMPACT, GRANULE};

/// A heap that is not roomy empties its cache each time that it fills by this part of what is left.
const FILL_STEPS: usize = 8;

impl<A: Advice> Heap<A> {
    /// The size that policy goes by. A heap that has a source is not as full as it looks.
    #[inline]
    pub(crate) fn nominal_size(&self) -> usize {
        if self.runs.is_elastic() {
            self.size().saturating_mul(4)
        } else {
            self.size()
        }
    }

    #[inline]
    pub(super) fn is_roomy(&self) -> bool {
        !COMPACT && self.cache.classes() > SMALL_CLASSES && self.used() <= self.nominal_size() / 2
    }

    #[inline]
    pub(crate) fn is_nearly_full(&self) -> bool {
        self.used() >= self.nominal_size() / 8 * 7
    }

    #[inline]
    fn longest_cached(&self) -> usize {
        let is_thrifty = self.runs.is_elastic() || A::IS_TAKEN;
        if is_thrifty { THRIFTY_MAX } else { MEDIUM_MAX }
    }

    /// Whether the cache is missing, outgrown or stale, as a request for `len` bytes finds it.
    ///
    /// Cached blocks part free runs, and new blocks would be fitted round them for good. So a heap
    /// that is filling up empties its cache now and then.
    #[inline]
    pub(super) fn cache_needs_tending(&mut self, len: usize) -> bool {
        let size = self.nominal_size();
        if size / 2 >= self.cache.made_for() {
            // A request that no cache could serve is no reason to make one.
            len <= self.longest_cached().min(size / 32) && !self.is_nearly_full()
        } else {
            !self.is_roomy() && self.cache.rise_to(self.used()) > self.free() / FILL_STEPS
        }
    }

    #[cold]
    pub(super) fn tend_cache(&mut self) {
        if self.is_nearly_full() {
            self.flush();
        } else if self.nominal_size() / 2 >= self.cache.made_for() {
            self.refit_cache();
        } else {
            self.empty_cache();
            self.cache.forget_low_water();
        }
    }

    /// Replaces the cache, which is missing or outgrown.
    fn refit_cache(&mut self) {
        self.flush();
        let size = self.nominal_size();
        let size = 1 << (usize::BITS - 1 - (size | 1).leading_zeros());
        let shape = Shape::for_heap(size, self.longest_cached());
        if let Ok(table) = self.runs.allocate(Cache::table_len(shape), GRANULE) {
            let made_for = if size >= Shape::FULL_HEAP {
                usize::MAX
            } else {
                size
            };
            // SAFETY: the block is new, and of the length asked for.
            self.cache = unsafe { Cache::new(table, shape, made_for) };
            if !COMPACT && size >= Shape::ROOMY_HEAP {
                self.slabs.open(&mut self.runs);
            }
        }
    }
}
