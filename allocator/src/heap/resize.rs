//! Changing the size of a live block.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::{Effort, Heap};
use crate::advice::Advice;
use crate::class::{SMALL_MAX, SizeClass, is_medium};
use crate::copy::copy_bytes;
use crate::error::AllocError;
use crate::units::{COMPACT, charge};

/// Copying this many bytes between cached blocks costs less than the splits and merges of a padded
/// block that changes its length and leaves the cache's care.
const CHEAP_COPY: usize = 2 * SMALL_MAX;

impl<A: Advice> Heap<A> {
    /// The fast path of [`reallocate`](Self::reallocate). Where there are slabs, a small block can
    /// seldom change its length in place, so it moves to a cached one with no look at the maps.
    ///
    /// # Safety
    /// As for `reallocate`.
    #[inline]
    pub(crate) unsafe fn reallocate_cached(
        &mut self,
        block: NonNull<u8>,
        old: Layout,
        new_size: usize,
    ) -> Option<NonNull<u8>> {
        let (from, to) = (SizeClass::small(old.size()), SizeClass::small(new_size));
        if !(self.slabs.is_open() && self.cache.serves_small(from) && self.cache.serves_small(to)) {
            return None;
        }
        if from == to {
            return Some(block);
        }
        // SAFETY: the cache serves the class, and the caller's promise. A new block is apart from
        // the old, and by *Charged* both are as long as their classes.
        unsafe {
            let moved = self.cache.pop(to, old.align())?;
            self.counters.allocated(to.small_len());
            let len = from.small_len().min(to.small_len());
            copy_bytes(block.as_ptr(), moved.as_ptr(), len);
            self.deallocate(block, old);
            Some(moved)
        }
    }

    /// # Safety
    /// As for [`reallocate`](Self::reallocate).
    #[inline(never)]
    pub(crate) unsafe fn reallocate_with(
        &mut self,
        block: NonNull<u8>,
        old: Layout,
        new_size: usize,
        effort: Effort,
    ) -> Result<NonNull<u8>, AllocError> {
        let Ok(new) = Layout::from_size_align(new_size, old.align()) else {
            self.count_failure();
            return Err(AllocError::NoRoom);
        };
        // SAFETY: the caller's promise. A new block is apart from the old, and holds what is kept.
        unsafe {
            if self.resize_in_place(block, old, new, false) {
                return Ok(block);
            }
            let moved = match self.allocate_cached(new) {
                Some(moved) => moved,
                None => match self.allocate_with(new, effort.bounded()) {
                    Ok(moved) => moved,
                    Err(error) => return self.reallocate_when_full(block, old, new, error, effort),
                },
            };
            Ok(self.move_block(block, old, moved, new_size))
        }
    }

    /// # Safety
    /// `from` must be a live block of layout `old`, and `to` another one of `new_size`.
    #[cfg_attr(target_pointer_width = "64", inline)]
    #[cfg_attr(not(target_pointer_width = "64"), inline(never))]
    unsafe fn move_block(
        &mut self,
        from: NonNull<u8>,
        old: Layout,
        to: NonNull<u8>,
        new_size: usize,
    ) -> NonNull<u8> {
        // SAFETY: the caller's promise.
        unsafe {
            to.copy_from_nonoverlapping(from, old.size().min(new_size));
            self.deallocate(from, old);
        }
        to
    }

    /// Gives `block` the layout `new` where it lies, if it can. A block that is cheap to move
    /// would rather do that, unless told to `insist`: then its slab, if it has one, dissolves.
    ///
    /// # Safety
    /// It must be a live block of layout `old`.
    #[inline]
    pub(crate) unsafe fn resize_in_place(
        &mut self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
        insist: bool,
    ) -> bool {
        let (addr, old_len, new_len) = (block.addr().get(), charge(old.size()), charge(new.size()));
        if old_len == new_len {
            return true;
        }
        // SAFETY: by *Charged*, outside a slab the block is `held` long, and it
        // is left exactly `new_len` long unless it stays padded.
        unsafe {
            let Some(chunk) = self.runs.chunks().find(addr) else {
                return false;
            };
            if old_len <= SMALL_MAX && self.slabs.holds(chunk, addr) {
                if !insist {
                    return false;
                }
                self.slabs.dissolve_at(&mut self.runs, chunk, addr);
            }
            let (held, padded) = Self::true_len(chunk, addr, old_len);
            if !(padded && is_medium(new_len) && SizeClass::medium(new_len).len() == held) {
                if padded && old_len.min(new_len) <= CHEAP_COPY && !insist {
                    return false;
                }
                if new_len > held && !self.runs.grow_up(chunk, addr + held, new_len - held) {
                    return false;
                }
                if padded {
                    self.unmark(chunk, addr);
                }
                if new_len < held {
                    self.runs
                        .release_block(chunk.at(addr + new_len), held - new_len);
                }
            }
        }
        self.counters.shrank(old_len);
        self.counters.grew(new_len);
        true
    }

    /// Reallocates when there is no second block to be had in the usual way.
    ///
    /// # Safety
    /// `block` must be a live block of layout `old`.
    #[cold]
    unsafe fn reallocate_when_full(
        &mut self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
        error: AllocError,
        effort: Effort,
    ) -> Result<NonNull<u8>, AllocError> {
        // SAFETY: the caller's promise.
        unsafe {
            if new.size() > old.size() {
                if effort.is_bounded() {
                    return Err(error);
                }
                self.flush();
            }
            if self.resize_in_place(block, old, new, true) {
                return Ok(block);
            }
            if !COMPACT && let Some(moved) = self.grow_down(block, old, new) {
                return Ok(moved);
            }
            let moved = self.allocate_with(new, effort)?;
            Ok(self.move_block(block, old, moved, new.size()))
        }
    }

    /// Grows a block into the free runs on both sides of it, and moves its contents down.
    ///
    /// # Safety
    /// It must be a live block of layout `old`, too short for `new` even with any padding.
    unsafe fn grow_down(
        &mut self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<u8>> {
        let (addr, old_len, new_len) = (block.addr().get(), charge(old.size()), charge(new.size()));
        // SAFETY: by *Charged*, outside a slab the block is `held` long. The grown block
        // covers it, and only what lies past `new_len` is freed, once the contents have moved.
        unsafe {
            let chunk = self.runs.chunks().find(addr)?;
            self.slabs.dissolve_at(&mut self.runs, chunk, addr);
            let (held, padded) = Self::true_len(chunk, addr, old_len);
            let grown = self
                .runs
                .grow_down(chunk, addr..addr + held, new_len, new.align())?;
            if padded {
                self.unmark(chunk, addr);
            }
            let moved = chunk.at(grown.start);
            moved.copy_from(chunk.at(addr), old.size());
            if grown.len() > new_len {
                self.runs
                    .release_block(moved.add(new_len), grown.len() - new_len);
            }
            self.counters.freed(old_len);
            self.counters.allocated(new_len);
            Some(moved)
        }
    }
}
