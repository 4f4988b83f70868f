//! What a heap says about itself.
#![forbid(unsafe_code)]

use core::alloc::Layout;

use super::{Corruption, Histogram, Scale, Shortage};

/// A heap's use of its memory. `total_bytes` is `live_bytes + free_bytes + metadata_bytes`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Stats {
    /// Bytes in all regions.
    pub total_bytes: usize,
    /// Bytes charged for live blocks: each one's size, rounded up to two words.
    pub live_bytes: usize,
    /// Bytes that are neither live nor metadata, those in caches and slabs included.
    pub free_bytes: usize,
    /// Bytes of maps, tables and headers, and the ends of regions that are too short to use.
    pub metadata_bytes: usize,
    /// The most that `live_bytes` has been.
    pub peak_live_bytes: usize,
    /// A size that will succeed at an alignment of up to two words, if the platform gives the
    /// pages. It is within one bin of the longest free run. Cached blocks may part runs that a
    /// request would find merged, so after a `purge` this can be higher.
    pub largest_free_bytes: usize,
    /// Regions in use, chunks from a source included.
    pub regions: usize,
    /// Chunks held from a source.
    pub source_chunks: usize,
    /// Blocks that have been allocated and not freed.
    pub live_blocks: u64,
    /// Blocks allocated so far. A `realloc` that moves its block counts as one, and as a free.
    pub allocations: u64,
    /// Blocks freed so far.
    pub deallocations: u64,
    /// Requests that were not met. The count stops at `u32::MAX`.
    pub failures: u64,
    /// The state of the pages: all zero in a heap that takes no advice.
    pub pages: PageStats,
}

/// What every heap can report, for code that works with any of them. No method allocates.
///
/// ```
/// use runheap::{Heap, HeapCell, Inspect, LockedHeap, Scale};
///
/// fn longest_run(heap: &impl Inspect) -> Option<usize> {
///     heap.check().ok()?;
///     heap.chunks(Scale::RUNS).map(|chunk| chunk.largest_free_bytes).max()
/// }
///
/// let heap = Heap::from_slice(Box::leak(Box::new_uninit_slice(4096)));
/// assert!(longest_run(&HeapCell::new(heap)) > Some(3000));
/// assert_eq!(longest_run(&LockedHeap::empty()), None);
/// ```
pub trait Inspect {
    /// The statistics: see [`Heap::stats`](crate::Heap::stats).
    fn stats(&self) -> Stats;

    /// Audits every invariant: see [`Heap::check`](crate::Heap::check).
    ///
    /// # Errors
    /// The first invariant that is found broken.
    fn check(&self) -> Result<(), Corruption>;

    /// A report on each chunk: see [`Heap::chunks`](crate::Heap::chunks).
    fn chunks(&self, scale: Scale) -> impl Iterator<Item = ChunkReport>
    where
        Self: Sized;

    /// The state of every page: see [`Heap::page_map`](crate::Heap::page_map).
    fn page_map(&self) -> impl Iterator<Item = PageStretch>
    where
        Self: Sized;
}

/// Implements [`Inspect`] for a type, by the methods of the same names on what a function makes of it.
macro_rules! inspect {
    ([$($generics:tt)*] $type:ty, $inner:expr) => {
        impl<$($generics)*> Inspect for $type {
            fn stats(&self) -> Stats {
                $inner(self).stats()
            }

            fn check(&self) -> Result<(), Corruption> {
                $inner(self).check()
            }

            fn chunks(&self, scale: Scale) -> impl Iterator<Item = ChunkReport> {
                $inner(self).chunks(scale)
            }

            fn page_map(&self) -> impl Iterator<Item = PageStretch> {
                $inner(self).page_map()
            }
        }
    };
}

pub(crate) use inspect;

/// A heap that can give its statistics where nothing may wait, as in a panic handler.
pub trait TryStats {
    /// The statistics, or `None` if a lock stays held. What CPUs have cached counts as live.
    fn try_stats(&self) -> Option<Stats>;

    /// Says why `request` does not fit. It does not allocate, or wait.
    fn explain(&self, request: Layout) -> Shortage {
        Shortage::new(request, self.try_stats(), 2)
    }
}

/// Tries `attempt` for much longer than another CPU holds a lock. The caller may hold it itself.
pub(crate) fn briefly<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    (0..1 << 14).find_map(|_| {
        core::hint::spin_loop();
        attempt()
    })
}

/// The pages of a heap that takes advice, counted at the platform's size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct PageStats {
    /// Bytes in a page.
    pub page_size: usize,
    /// Pages that hold part of a block or a slab, or an end of a free run.
    pub active_pages: usize,
    /// Idle pages that have not been used.
    pub clean_pages: usize,
    /// Idle pages that have been used, and still have their memory.
    pub dirty_pages: usize,
    /// Idle pages whose memory the platform may take.
    pub volatile_pages: usize,
    /// Calls made to the platform, in either direction.
    pub advice_calls: u64,
    /// How many of those calls failed.
    pub advice_refusals: u64,
    /// Pages made volatile so far.
    pub purged_pages: u64,
    /// Volatile pages that were needed again.
    pub refaulted_pages: u64,
}

impl Stats {
    /// Adds the statistics of another heap.
    pub(crate) fn absorb(&mut self, other: Self) {
        macro_rules! add {
            ($($($field:ident).+),+) => { $(self.$($field).+ += other.$($field).+;)+ };
        }
        add! { total_bytes, live_bytes, free_bytes, metadata_bytes, regions, source_chunks }
        add! { live_blocks, allocations, deallocations, failures }
        add! { pages.active_pages, pages.clean_pages, pages.dirty_pages, pages.volatile_pages }
        add! { pages.advice_calls, pages.advice_refusals, pages.purged_pages, pages.refaulted_pages }
        self.peak_live_bytes = self.peak_live_bytes.saturating_add(other.peak_live_bytes);
        self.largest_free_bytes = self.largest_free_bytes.max(other.largest_free_bytes);
        self.pages.page_size = self.pages.page_size.max(other.pages.page_size);
    }
}

/// One chunk: a region, or a grant from a source. `total_bytes` is the sum of the other three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChunkReport {
    /// The address of its first byte.
    pub start: usize,
    /// Its size.
    pub total_bytes: usize,
    /// Bytes of blocks and slabs, cached ones included.
    pub used_bytes: usize,
    /// Bytes of free runs.
    pub free_bytes: usize,
    /// Bytes of its maps and its header.
    pub metadata_bytes: usize,
    /// The length of its longest free run.
    pub largest_free_bytes: usize,
    /// Its free runs, by length.
    pub free_runs: Histogram,
    /// Whether it came from a source, which takes it back when it is empty.
    pub is_sourced: bool,
    /// Whether some runs went unseen, and so count as used. A shared heap looks at no more than
    /// 16,384 runs of about one length, so as not to hold its lock for long.
    pub is_partial: bool,
}

/// What a page of 4 KiB is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PageState {
    /// It holds some part of a block, live or cached.
    Blocks,
    /// It is part of a slab.
    Slab,
    /// It is wholly free, and neither dirty nor volatile, as in any heap with no advice.
    Free,
    /// It is free, and still has the memory that it used.
    Dirty,
    /// It is free, and the platform may take its memory.
    Volatile,
    /// It is free, and lies above all that its chunk has used so far.
    Untouched,
    /// It holds only its chunk's maps.
    Metadata,
    /// It is `Blocks` or `Free`. A shared heap looks at no more than 16,384 free runs of a page or
    /// longer, so as not to hold its lock for long.
    Unknown,
}

/// Pages of one chunk that lie end to end and are in one state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PageStretch {
    /// The address of the first page, which a chunk that is not aligned has only a part of.
    pub start: usize,
    /// How many there are, of 4 KiB each, whatever the platform's page size.
    pub pages: usize,
    /// Their state.
    pub state: PageState,
}
