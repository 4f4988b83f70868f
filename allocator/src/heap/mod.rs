//! The heap: a cache in front of slabs and runs.
//!
//! This file is the public face and the fast path. All else is one call away, in `supply` and
//! `release`.
//!
//! # Invariants
//! - **Charged**: a block is charged its size in whole granules, whatever the heap's state. It is
//!   exactly that long, unless it is marked as padded, and then it is as long as its class.
//!
//! Safe code can replace the heap inside a `LockedHeap` while its blocks live. So a block that is
//! freed here may lie in no chunk, and then it is leaked.

mod batch;
mod check;
#[cfg(feature = "checked")]
mod checked;
mod chunks;
mod compat;
mod counters;
mod padded;
mod page_map;
mod pages;
mod policy;
mod release;
mod resize;
mod sourced;
mod supply;

use core::alloc::Layout;
use core::fmt;
use core::ptr::NonNull;

pub use self::chunks::ChunkReport;
use self::counters::Counters;
pub(crate) use self::page_map::PageScan;
pub(crate) use self::supply::Effort;
use crate::advice::{Advice, Ledger, NoAdvice};
use crate::cache::Cache;
use crate::chunk::Origin;
use crate::class::SizeClass;
use crate::error::{AllocError, RegionError};
use crate::runs::Runs;
use crate::slabs::Slabs;
use crate::stats::Stats;

/// A heap for one owner. Put it behind [`LockedHeap`](crate::LockedHeap) to share it.
///
/// The value is small and may be moved at any time: its tables live in its regions.
///
/// ```
/// use core::alloc::Layout;
/// use runheap::Heap;
///
/// let mut heap = Heap::from_slice(Box::leak(Box::new_uninit_slice(4096)));
/// let layout = Layout::new::<[u64; 10]>();
/// let block = heap.allocate(layout)?;
/// assert_eq!(heap.stats().live_bytes, 80);
/// // SAFETY: the block came from this heap, with this layout.
/// unsafe { heap.deallocate(block, layout) };
/// assert_eq!(heap.check(), Ok(()));
/// # Ok::<(), runheap::AllocError>(())
/// ```
pub struct Heap<A: Advice = NoAdvice> {
    cache: Cache,
    counters: Counters,
    slabs: Slabs,
    runs: Runs<A>,
    #[cfg(feature = "checked")]
    watch: crate::checked::Watch,
}

const _: () = assert!(size_of::<Heap>() <= 128 || cfg!(feature = "checked"));

// SAFETY: the pointers lead only into regions that the heap owns, and to tables never written.
unsafe impl<A: Advice + Send> Send for Heap<A> {}

/// A length of region that can serve `layout`, wherever it lies and whatever the heap holds.
/// `None` if no region can be that long.
pub fn region_size_for(layout: Layout) -> Option<usize> {
    when_checked!(crate::checked::region_size_for(layout));
    crate::runs::region_len_for(layout)
}

impl Default for Heap {
    fn default() -> Self {
        Self::empty()
    }
}

impl<A: Advice> Heap<A> {
    /// A heap with no memory yet, that gives the idle pages of all its regions to `advice`.
    pub const fn with_advice(advice: A) -> Self {
        Self {
            cache: Cache::NONE,
            counters: Counters::NEW,
            slabs: Slabs::NONE,
            runs: Runs::new(advice),
            #[cfg(feature = "checked")]
            watch: crate::checked::Watch::NEW,
        }
    }

    /// Gives the heap another region, of any alignment. Blocks never span two regions.
    ///
    /// # Errors
    /// If the region is too small or too large, wraps, or overlaps one that the heap has.
    ///
    /// # Safety
    /// Unless this fails, the bytes must be valid to read and write, and the heap's alone, for as
    /// long as it or any of its blocks is in use. They need not be initialised. The heap's advice,
    /// if it takes any, must govern them.
    pub unsafe fn add_region(&mut self, start: *mut u8, len: usize) -> Result<(), RegionError> {
        #[cfg(feature = "checked")]
        self.vet_lists();
        // SAFETY: the caller's promise.
        unsafe { self.runs.add_chunk(start, len, Origin::Added, false) }
    }

    /// As [`add_region`](Self::add_region), for memory that is all zero. Zeroed requests then
    /// leave its unused pages untouched.
    ///
    /// # Errors
    /// As for `add_region`.
    ///
    /// # Safety
    /// As for `add_region`, and every byte must be zero.
    pub unsafe fn add_zeroed_region(
        &mut self,
        start: *mut u8,
        len: usize,
    ) -> Result<(), RegionError> {
        #[cfg(feature = "checked")]
        self.vet_lists();
        // SAFETY: the caller's promise.
        unsafe { self.runs.add_chunk(start, len, Origin::Added, true) }
    }

    /// Whether [`add_region`](Self::add_region) could take these bytes, if they are enough.
    pub(crate) fn admits(&self, start: *mut u8, len: usize) -> Result<(), RegionError> {
        self.runs.admits(start, len)
    }

    /// Allocates a block. A size of zero gets a real block, which must be freed like any other.
    ///
    /// # Errors
    /// If there is no room even after cached blocks have gone back, or the platform refuses pages.
    #[inline]
    pub fn allocate(&mut self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
        when_checked!(crate::checked::allocate(self, layout, false));
        match self.allocate_cached(layout) {
            Some(block) => Ok(block),
            None => self.allocate_with(layout, Effort::Last),
        }
    }

    /// The fast path of [`allocate`](Self::allocate).
    #[cfg_attr(target_pointer_width = "64", inline)]
    #[cfg_attr(not(target_pointer_width = "64"), inline(never))]
    pub(crate) fn allocate_cached(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        let class = SizeClass::small(layout.size());
        if !self.cache.serves_small(class) {
            return None;
        }
        // SAFETY: the cache serves the class.
        let block = unsafe { self.cache.pop(class, layout.align()) }?;
        self.counters.allocated(class.small_len());
        Some(block)
    }

    /// Allocates a block of zeros. Pages that are known to be zero are not touched.
    ///
    /// # Errors
    /// As for [`allocate`](Self::allocate).
    #[inline]
    pub fn allocate_zeroed(&mut self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
        when_checked!(crate::checked::allocate(self, layout, true));
        let block = self.allocate_unwiped(layout, Effort::Last)?;
        // SAFETY: the block was allocated for this size.
        Ok(unsafe { block.wipe(layout.size()) })
    }

    /// Frees a block.
    ///
    /// # Safety
    /// `block` must be a pointer that this heap returned and that has not been freed, and `layout`
    /// the one that it was allocated with, or last reallocated to.
    #[cfg_attr(target_pointer_width = "64", inline)]
    #[cfg_attr(not(target_pointer_width = "64"), inline(never))]
    pub unsafe fn deallocate(&mut self, block: NonNull<u8>, layout: Layout) {
        when_checked!(
            // SAFETY: the caller's promise.
            unsafe { crate::checked::deallocate(self, block, layout) }
        );
        let class = SizeClass::small(layout.size());
        // SAFETY: the cache serves the class, and by *Charged* the block is long enough for it.
        if self.cache.serves_small(class) && unsafe { self.cache.push(class, block) } {
            self.counters.freed(class.small_len());
        } else {
            // SAFETY: the caller's promise.
            unsafe { self.deallocate_uncached(block, layout.size()) }
        }
    }

    /// Changes a block's size, in place if it can, and keeps its contents up to the lesser size.
    /// Shrinking never fails.
    ///
    /// # Errors
    /// As for [`allocate`](Self::allocate). The block is then unchanged, and still the caller's.
    ///
    /// # Safety
    /// As for [`deallocate`](Self::deallocate). On success, only the returned pointer may be used.
    #[inline]
    pub unsafe fn reallocate(
        &mut self,
        block: NonNull<u8>,
        old: Layout,
        new_size: usize,
    ) -> Result<NonNull<u8>, AllocError> {
        when_checked!(
            // SAFETY: the caller's promise.
            unsafe { crate::checked::reallocate(self, block, old, new_size) }
        );
        // SAFETY: the caller's promise.
        unsafe {
            match self.reallocate_cached(block, old, new_size) {
                Some(moved) => Ok(moved),
                None => self.reallocate_with(block, old, new_size, Effort::Last),
            }
        }
    }

    /// Whether `block` lies in one of the heap's regions.
    #[inline]
    pub fn owns(&self, block: NonNull<u8>) -> bool {
        self.runs.chunks().find(block.addr().get()).is_some()
    }

    #[cold]
    pub(crate) fn count_failure(&mut self) {
        self.counters.failures = self.counters.failures.saturating_add(1);
    }

    /// The heap's statistics. The time that this takes grows only with the number of regions.
    pub fn stats(&self) -> Stats {
        let mut stats = Stats {
            total_bytes: self.size(),
            live_bytes: self.used(),
            peak_live_bytes: self.counters.peak,
            live_blocks: self
                .counters
                .allocations
                .wrapping_sub(self.counters.deallocations),
            allocations: self.counters.allocations,
            deallocations: self.counters.deallocations,
            failures: self.counters.failures.into(),
            pages: self.runs.ledger().map(Ledger::stats).unwrap_or_default(),
            ..Stats::default()
        };
        let mut span = 0;
        for chunk in self.runs.chunks().iter() {
            span += chunk.span();
            stats.regions += 1;
            stats.source_chunks += usize::from(chunk.origin() == Origin::Sourced);
        }
        let tables = self.cache.table().map_or(0, |(_, len)| len) + self.slabs.metadata_bytes();
        stats.metadata_bytes = stats.total_bytes - span + tables;
        stats.free_bytes = (span - tables).saturating_sub(stats.live_bytes);
        when_checked!(self.with_guards(stats));
        stats.largest_free_bytes = self.runs.longest();
        stats
    }
}

impl<A: Advice> fmt::Debug for Heap<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Heap")
            .field("size", &self.size())
            .field("used", &self.used())
            .finish_non_exhaustive()
    }
}
