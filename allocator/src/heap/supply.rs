//! Behind the fast path: where a block comes from, and where it goes.
//!
//! A heap is *roomy* while it is large and at most half full. Only then does it make slabs and
//! pad medium blocks, which both buy speed with memory. Before a request fails, all that is cached
//! goes back.

use core::alloc::Layout;
use core::mem;
use core::ptr::NonNull;

use super::Heap;
use crate::advice::Advice;
use crate::cache::{Cache, Shape};
use crate::chunk::Chunk;
use crate::class::{MEDIUM_MAX, SMALL_CLASSES, SMALL_MAX, SizeClass, THRIFTY_MAX, is_medium};
use crate::error::AllocError;
use crate::runs::{Runs, Unwiped};
use crate::slabs::Slabs;
use crate::units::{GRANULE, PAGE, charge};

/// How hard to try before a request fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effort {
    /// Bounded time. This is enough for a heap that can grow instead.
    Usual,
    /// Also give back all that is cached, and all dirty pages if the platform is short of them.
    Utmost,
    /// The utmost, and then count a failure: nothing else will be tried.
    Last,
}

/// Whether the common misses get paths of their own. On smaller targets, flash matters more.
const TUNED: bool = usize::BITS >= 64;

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
        self.cache.classes() > SMALL_CLASSES && self.used() <= self.nominal_size() / 2
    }

    /// The class of a block of `len`, if it is a medium one that the heap now pads and caches.
    #[inline]
    fn padded_class(&self, len: usize) -> Option<SizeClass> {
        let class = is_medium(len).then(|| SizeClass::medium(len))?;
        (self.cache.serves(class) && self.is_roomy()).then_some(class)
    }

    #[inline]
    pub(crate) fn is_nearly_full(&self) -> bool {
        self.used() >= self.nominal_size() / 8 * 7
    }

    /// Allocates when the cache has missed.
    ///
    /// This only chooses, and each choice is a jump: the common ones then save no registers.
    #[inline(never)]
    pub(crate) fn allocate_with(
        &mut self,
        layout: Layout,
        effort: Effort,
    ) -> Result<NonNull<u8>, AllocError> {
        let (len, align) = (charge(layout.size()), layout.align());
        if !TUNED {
            return self.allocate_in_any_way(len, align, effort);
        }
        if let Some(class) = self.padded_class(len) {
            // SAFETY: the cache serves the class.
            if let Some(block) = unsafe { self.cache.pop(class, align) } {
                self.counters.allocated(len);
                return Ok(block);
            }
        } else if align <= GRANULE
            && (len > SMALL_MAX || !self.slabs.is_open())
            && !self.cache_needs_tending(len)
        {
            return self.allocate_plain(len, effort);
        }
        self.allocate_in_any_way(len, align, effort)
    }

    #[inline(never)]
    fn allocate_plain(&mut self, len: usize, effort: Effort) -> Result<NonNull<u8>, AllocError> {
        let Some(block) = self.runs.allocate_quickly(len) else {
            return self.allocate_in_any_way(len, GRANULE, effort);
        };
        self.counters.allocated(len);
        Ok(block)
    }

    #[inline(never)]
    fn allocate_in_any_way(
        &mut self,
        len: usize,
        align: usize,
        effort: Effort,
    ) -> Result<NonNull<u8>, AllocError> {
        let block = match self.obtain(len, align) {
            Ok(block) => block,
            Err(error) => self.rescue(len, align, error, effort)?,
        };
        self.counters.allocated(len);
        Ok(block)
    }

    /// Allocates a block that is to be zeroed.
    #[inline]
    pub(crate) fn allocate_unwiped(
        &mut self,
        layout: Layout,
        effort: Effort,
    ) -> Result<Unwiped, AllocError> {
        if let Some(block) = self.allocate_cached(layout) {
            return Ok(Unwiped::whole(block));
        }
        self.allocate_unwiped_uncached(layout, effort)
    }

    #[inline(never)]
    fn allocate_unwiped_uncached(
        &mut self,
        layout: Layout,
        effort: Effort,
    ) -> Result<Unwiped, AllocError> {
        let len = charge(layout.size());
        if len >= 2 * PAGE
            && let Ok(block) = self.runs.allocate_unwiped(len, layout.align())
        {
            self.counters.allocated(len);
            return Ok(block);
        }
        self.allocate_with(layout, effort).map(Unwiped::whole)
    }

    #[inline]
    pub(super) fn obtain(&mut self, len: usize, align: usize) -> Result<NonNull<u8>, AllocError> {
        if self.cache_needs_tending(len) {
            self.tend_cache();
        }
        let padded = self.padded_class(len);
        let class = padded.or((len <= SMALL_MAX).then(|| SizeClass::small(len)));
        if let Some(block) = class.and_then(|class| self.cache.stack(class)?.take_aligned(align)) {
            return Ok(block);
        }
        let found = match padded {
            Some(class) => self.obtain_padded(class, align),
            None if len <= SMALL_MAX && self.slabs.is_open() => self.obtain_from_slab(len, align),
            None => None,
        };
        found.map_or_else(|| self.runs.allocate(len, align), Ok)
    }

    /// Whether the cache is missing, outgrown or stale. Cached blocks part free runs, and new blocks would be
    /// fitted round them for good, so a heap that is filling up empties its cache now and then.
    #[inline]
    fn cache_needs_tending(&mut self, len: usize) -> bool {
        let size = self.nominal_size();
        if size / 2 >= self.cache.made_for() {
            // A request that no cache could serve is no reason to make one.
            len <= self.longest_cached().min(size / 32) && !self.is_nearly_full()
        } else {
            !self.is_roomy() && self.cache.rise_to(self.used()) > self.free() / FILL_STEPS
        }
    }

    #[inline]
    fn longest_cached(&self) -> usize {
        let is_thrifty = self.runs.is_elastic() || self.runs.ledger().is_some();
        if is_thrifty { THRIFTY_MAX } else { MEDIUM_MAX }
    }

    #[cold]
    fn tend_cache(&mut self) {
        if self.is_nearly_full() {
            self.flush();
        } else if self.nominal_size() / 2 >= self.cache.made_for() {
            self.refit_cache();
        } else {
            self.empty_cache();
            self.cache.forget_low_water();
        }
    }

    /// A small block from a slab, with a batch more for the cache.
    #[inline(never)]
    fn obtain_from_slab(&mut self, len: usize, align: usize) -> Option<NonNull<u8>> {
        // A slab's blocks are as aligned as their length, and no more.
        if len & (align - 1) != 0 {
            return None;
        }
        let class = SizeClass::small(len);
        let runs = self.is_roomy().then_some(&mut self.runs);
        match self.cache.stack(class) {
            // SAFETY: `take` says how many blocks of the class it wrote, and the cache serves it.
            Some(mut stack) if stack.len() == 0 => unsafe {
                stack.fill(stack.batch(), |slots| self.slabs.take(class, slots, runs));
                self.cache.pop(class, align)
            },
            _ => self.slabs.take_one(class),
        }
    }

    /// A medium block that is as long as its class, so that the cache can take it when it is freed.
    /// Padding is earned by frees, so a heap that only fills wastes nothing on it.
    #[inline]
    fn obtain_padded(&mut self, class: SizeClass, align: usize) -> Option<NonNull<u8>> {
        if !self.cache.spend_credit() {
            return None;
        }
        let block = self.runs.allocate(class.len(), align).ok()?;
        let addr = block.addr().get();
        // SAFETY: the block lies in a chunk, and is longer than a granule.
        unsafe { self.runs.chunks().of(addr).flip(addr + GRANULE) };
        self.counters.padded = self.counters.padded.wrapping_add(1);
        Some(block)
    }

    /// Whether the block at `addr`, which is charged `len`, is padded to its class.
    ///
    /// # Safety
    /// It must be a block of `chunk`.
    #[inline]
    pub(super) unsafe fn is_padded(chunk: Chunk, addr: usize, len: usize) -> bool {
        // SAFETY: a medium block is longer than a granule, and its pages are ready.
        is_medium(len) && unsafe { chunk.is_edge(addr + GRANULE) }
    }

    /// Clears the mark of a padded block.
    ///
    /// # Safety
    /// It must be one, at `addr` in `chunk`.
    #[inline]
    pub(super) unsafe fn unmark(&mut self, chunk: Chunk, addr: usize) {
        // SAFETY: the mark lies inside the block.
        unsafe { chunk.flip(addr + GRANULE) };
        self.counters.padded = self.counters.padded.wrapping_sub(1);
    }

    /// Tries what else `effort` allows, after [`obtain`](Self::obtain) failed with `error`.
    #[cold]
    pub(super) fn rescue(
        &mut self,
        len: usize,
        align: usize,
        mut error: AllocError,
        effort: Effort,
    ) -> Result<NonNull<u8>, AllocError> {
        // The first search comes before the flush, which could bury the one run that fits.
        for round in 0.. {
            if error == AllocError::NoRoom {
                match self.runs.allocate_anywhere(len, align) {
                    Ok(block) => return Ok(block),
                    Err(latest) => error = latest,
                }
            }
            if error == AllocError::PagesRefused
                && let Some(block) = self.runs.allocate_resident(len, align)
            {
                return Ok(block);
            }
            match round {
                _ if effort == Effort::Usual || len > self.free() => break,
                0 => self.flush(),
                1 if self.slabs.is_open() => self.dissolve_slabs(100),
                1 => {}
                // The platform may have the pages once it has those that lie idle.
                2 if error == AllocError::PagesRefused && self.purge() > 0 => {}
                _ => break,
            }
            match self.runs.allocate(len, align) {
                Ok(block) => return Ok(block),
                Err(latest) => error = latest,
            }
        }
        if effort == Effort::Last {
            self.count_failure();
        }
        Err(error)
    }

    /// Dissolves the slabs that have a free block and at most `percent` of their blocks in use.
    pub(super) fn dissolve_slabs(&mut self, percent: usize) {
        self.slabs.dissolve_up_to(&mut self.runs, percent);
        if self.cache.classes() == 0 {
            self.slabs.close_if_unused(&mut self.runs);
        }
    }

    /// Frees a block that the fast path could not.
    ///
    /// # Safety
    /// It must be a live block of this heap, allocated for `size`.
    #[inline(never)]
    pub(super) unsafe fn deallocate_uncached(&mut self, block: NonNull<u8>, size: usize) {
        let (addr, mut len) = (block.addr().get(), charge(size));
        self.counters.freed(len);
        // SAFETY: by *Charged* the block is `len` long, or as long as its class if it is padded, and
        // the cache serves a class that `padded_class` gives.
        unsafe {
            if len <= SMALL_MAX && self.slabs.is_open() {
                return self.deallocate_small(block, len);
            }
            let Some(chunk) = self.runs.chunks().find(addr) else {
                return;
            };
            if is_medium(len) {
                if Self::is_padded(chunk, addr, len) {
                    if self
                        .padded_class(len)
                        .is_some_and(|class| self.cache.push(class, block))
                    {
                        return;
                    }
                    self.unmark(chunk, addr);
                    len = SizeClass::medium(len).len();
                }
                self.cache.earn_credit();
            }
            self.runs.release(chunk, addr..addr + len);
        }
    }

    /// Frees a small block in a heap that has slabs. A full stack sheds a batch to make room.
    ///
    /// # Safety
    /// It must be a block of this heap that is charged `len`, and unused from now on.
    #[inline(never)]
    unsafe fn deallocate_small(&mut self, block: NonNull<u8>, len: usize) {
        let class = SizeClass::small(len);
        let (slabs, runs) = (&mut self.slabs, &mut self.runs);
        // SAFETY: the caller's promise, and by *Stacked* the same holds for the cached blocks.
        unsafe {
            let Some(mut stack) = self.cache.stack(class) else {
                return release_small(slabs, runs, &[block], len);
            };
            stack.drain(stack.batch(), |blocks| {
                release_small(slabs, runs, blocks, len)
            });
            self.cache.push(class, block);
        }
    }

    /// Gives back every cached block, the cache itself, and all that slabs no longer need.
    #[cold]
    pub(crate) fn flush(&mut self) {
        self.empty_cache();
        if let Some((table, len)) = mem::replace(&mut self.cache, Cache::NONE).table() {
            // SAFETY: `refit_cache` allocated it, and the cache is not used again.
            unsafe { self.runs.release_block(table, len) };
        }
        self.slabs.close_if_unused(&mut self.runs);
    }

    #[cold]
    fn empty_cache(&mut self) {
        for class in SizeClass::first(self.cache.classes()) {
            // SAFETY: the cache serves the class. By *Stacked* its blocks are unused, and the
            // medium ones are all padded.
            unsafe {
                while let Some(block) = self.cache.pop(class, 1) {
                    if class.index() < SMALL_CLASSES {
                        release_small(&mut self.slabs, &mut self.runs, &[block], class.len());
                    } else {
                        let addr = block.addr().get();
                        self.unmark(self.runs.chunks().of(addr), addr);
                        self.runs.release_block(block, class.len());
                    }
                }
            }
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
            if size >= Shape::ROOMY_HEAP {
                self.slabs.open(&mut self.runs);
            }
        }
    }
}

/// Frees small blocks, each to its slab or to the runs.
///
/// # Safety
/// They must be blocks of `runs` that are charged `len`, and unused from now on.
#[inline(never)]
pub(super) unsafe fn release_small(
    slabs: &mut Slabs,
    runs: &mut Runs<impl Advice>,
    blocks: &[NonNull<u8>],
    len: usize,
) {
    for &block in blocks {
        let addr = block.addr().get();
        // SAFETY: the caller's promise. By *Charged*, a small block outside a slab is `len` long.
        unsafe {
            if let Some(chunk) = runs.chunks().find(addr)
                && !slabs.give(runs, chunk, addr)
            {
                runs.release_block(block, len);
            }
        }
    }
}
