//! Changing the size of a live block.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::{Cpus, SHARDS, SmpHeap, rounded};
use crate::advice::Advice;
use crate::class::THRIFTY_MAX;
use crate::copy::copy_bytes;
use crate::error::AllocError;
use crate::shared;
use crate::source::Source;
use crate::units::charge;

impl<C: Cpus, A: Advice + Send, S: Source + Sync> SmpHeap<C, A, S> {
    /// Between cached sizes a copy costs less than a lock, so only longer blocks try to stay put.
    ///
    /// # Safety
    /// `block` must be a live block of this heap, of layout `old`.
    #[inline(never)]
    pub(super) unsafe fn reallocate(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new_size: usize,
    ) -> Result<NonNull<u8>, AllocError> {
        let new = Layout::from_size_align(new_size, old.align()).map_err(|_| AllocError::NoRoom)?;
        // SAFETY: the caller's promise. A new block is apart from the old, and holds what is kept.
        unsafe {
            if charge(rounded(old).size()) == charge(rounded(new).size())
                || (old.size().max(new_size) > THRIFTY_MAX
                    && self.resize_in_place(block, old, new, false))
            {
                return Ok(block);
            }
            let moved = match self
                .allocate_cached(new)
                .map_or_else(|| self.allocate_quickly(new), Ok)
            {
                Ok(moved) => moved,
                Err(error) => return self.reallocate_when_full(block, old, new, error),
            };
            let kept = charge(old.size().min(new_size));
            copy_bytes(block.as_ptr(), moved.as_ptr(), kept);
            self.deallocate(block, old);
            Ok(moved)
        }
    }

    /// [`Heap::resize_in_place`](crate::Heap::resize_in_place), in the shared heap that owns `block`.
    ///
    /// # Safety
    /// As for [`reallocate`](Self::reallocate).
    #[inline(never)]
    unsafe fn resize_in_place(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
        insist: bool,
    ) -> bool {
        let resized = self.with_local(|local| {
            (usize::from(local.owner)..).take(SHARDS).find_map(|index| {
                self.shard(index).with(&self.cpus, |shard| {
                    let heap = &mut shard.heap;
                    // SAFETY: the caller's promise, and by *Rounded* these are the heap's layouts.
                    heap.owns(block).then(|| unsafe {
                        heap.resize_in_place(block, rounded(old), rounded(new), insist)
                    })
                })
            })
        });
        resized == Some(true)
    }

    /// # Safety
    /// As for [`reallocate`](Self::reallocate).
    #[cold]
    unsafe fn reallocate_when_full(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
        error: AllocError,
    ) -> Result<NonNull<u8>, AllocError> {
        // SAFETY: the caller's promise, and by *Rounded* these are the shared heaps' layouts. A
        // block from a heap that does not own the old one is apart from it.
        unsafe {
            if self.resize_in_place(block, old, new, true) {
                return Ok(block);
            }
            let (from, to) = (rounded(old), rounded(new));
            let (moved, is_empty) =
                shared::relieve(self, to, error, |heap, effort| match heap.owns(block) {
                    true => Ok((heap.reallocate_with(block, from, to.size(), effort)?, false)),
                    false => Ok((heap.allocate_with(to, effort)?, true)),
                })?;
            if moved != block {
                self.count_allocation();
            }
            if is_empty {
                moved.copy_from_nonoverlapping(block, old.size().min(new.size()));
                self.deallocate(block, old);
            }
            Ok(moved)
        }
    }
}
