//! Behind the fast path: where a freed block goes, and giving back what is cached.

use core::mem;
use core::ptr::NonNull;

use super::Heap;
use crate::advice::Advice;
use crate::cache::Cache;
use crate::class::{SMALL_CLASSES, SMALL_MAX, SizeClass, is_medium};
use crate::runs::Runs;
use crate::slabs::Slabs;
use crate::units::{COMPACT, charge};

impl<A: Advice> Heap<A> {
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
            if !COMPACT && is_medium(len) {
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
            stack.drain(stack.slab_batch(), |blocks| {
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
    pub(super) fn empty_cache(&mut self) {
        for class in SizeClass::first(self.cache.classes()) {
            // SAFETY: the cache serves the class. By *Stacked* its blocks are unused, and the
            // medium ones are all padded.
            unsafe {
                while let Some(block) = self.cache.pop(class, 1) {
                    if COMPACT || class.index() < SMALL_CLASSES {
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

    /// Dissolves the slabs that have a free block and at most `percent` of their blocks in use.
    pub(super) fn dissolve_slabs(&mut self, percent: usize) {
        self.slabs.dissolve_up_to(&mut self.runs, percent);
        if self.cache.classes() == 0 {
            self.slabs.close_if_unused(&mut self.runs);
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
    mut blocks: &[NonNull<u8>],
    len: usize,
) {
    while let Some(&block) = blocks.first() {
        let (addr, mut count) = (block.addr().get(), 1);
        // SAFETY: the caller's promise. By *Charged*, a small block outside a slab is `len` long.
        unsafe {
            if let Some(chunk) = runs.chunks().find(addr) {
                match slabs.give(runs, chunk, blocks) {
                    0 => runs.release_block(block, len),
                    given => count = given,
                }
            }
        }
        blocks = blocks.get(count..).unwrap_or_default();
    }
}
