//! The allocator that counts: the fast path.
//!
//! # Invariants
//! - **Trailed**: unless tags are off, the heap knows each block by its extended layout, and its
//!   trailer names the cell that counts it.

use core::ops::Deref;

use super::labeller::{Labeller, vet};
use super::table::{Table, UNATTRIBUTED};
use super::{Context, Key, Mode, Owner, Site, Tag, Tags, trailer};
use crate::base::*;
use crate::guard::CHECKED;
use crate::layers::wrappers::Failure;
use crate::memory::with_size;

/// A heap whose blocks are counted in a table of [`Tags`]: a `#[global_allocator]`.
///
/// `H` is a [`LockedHeap`](crate::LockedHeap), an [`SmpHeap`](crate::SmpHeap) or any other
/// `GlobalAlloc`. This dereferences to it, for `stats`, `add_region` and the rest. A block that is
/// taken from it directly has no tag, and must go back to [`heap`](Self::heap). So its own
/// `allocate` and the like are deprecated here: call `allocate_tagged` and its kin instead.
///
/// Each block is four bytes longer. `realloc` gives a block the current scope's tag, whether it
/// moves or not, and leaves the tag alone if it fails.
pub struct Tagged<'a, H, T> {
    heap: H,
    tags: &'a T,
    pub(super) failure: Failure,
    labeller: Labeller,
}

impl<'a, H, C: Context, M: Mode> Tagged<'a, H, Tags<C, M>> {
    /// Counts the blocks of `heap` in `tags`, which several heaps may share.
    pub const fn new(heap: H, tags: &'a Tags<C, M>) -> Self {
        Self {
            heap,
            tags,
            failure: Failure::none(),
            labeller: Labeller::new(),
        }
    }

    /// The heap underneath.
    pub const fn heap(&self) -> &H {
        &self.heap
    }

    /// The table.
    pub const fn tags(&self) -> &'a Tags<C, M> {
        self.tags
    }

    /// This heap as an allocator that gives all its blocks `tag`, whatever the scope is then. A
    /// pool on it shows under that tag.
    pub fn under(&self, tag: Tag) -> Under<'_, H, C, M> {
        Under {
            heap: self,
            key: self.tags.key(tag),
        }
    }

    /// Whose `block` is. `None` if tags are off, or it is unattributed.
    ///
    /// # Safety
    /// It must be a live block of this allocator, of `layout`.
    pub unsafe fn owner_of(&self, block: NonNull<u8>, layout: Layout) -> Option<Owner> {
        let table = self.tags.mode.table()?;
        // SAFETY: the caller's promise, and *Trailed*.
        let cell = unsafe { trailer::read(block, layout.size()) };
        self.tags.owner(table.key_of_cell(cell))
    }
}

impl<H: GlobalAlloc, C: Context, M: Mode> Tagged<'_, H, Tags<C, M>> {
    /// Gets a block from `obtain` and, unless tags are off, counts it. The heap hears whose it is only
    /// if the call `may_wait`.
    ///
    /// # Safety
    /// `obtain` must return a live block of the heap, of the layout that it is given.
    #[inline(always)]
    pub(super) unsafe fn counted(
        &self,
        layout: Layout,
        may_wait: bool,
        obtain: impl FnOnce(Layout) -> Result<NonNull<u8>, AllocError>,
    ) -> Result<NonNull<u8>, AllocError> {
        let Some(table) = self.tags.mode.table() else {
            return obtain(layout);
        };
        let (size, all) = (layout.size(), trailer::extend(layout));
        let obtained = all.map_or(Err(AllocError::NoRoom), |all| Ok((obtain(all)?, all)));
        let (mut block, all) = obtained.inspect_err(|_| self.failure.set(size, layout.align()))?;
        let key = table.key_of_word(C::scope_word());
        let cell = match table.has_sites() {
            true => add_at_site::<C>(table, key, size),
            false => table.add::<C>(key, size),
        };
        if may_wait && self.labeller.is_heard() {
            let owner = self.tags.owner(table.key_of_cell(cell));
            // SAFETY: the caller's promise.
            block = unsafe { self.labeller.label(&self.heap, block, all, owner) };
        }
        // SAFETY: the caller's promise.
        unsafe { trailer::write(block, size, cell) };
        C::allocated(block, size, table.key_of_cell(cell));
        Ok(block)
    }

    /// Stops counting a block, and returns it as the heap knows it.
    ///
    /// # Safety
    /// It must be a live block of this allocator, of `layout`, that is about to be freed.
    #[inline(always)]
    pub(super) unsafe fn uncounted(&self, block: NonNull<u8>, layout: Layout) -> Known {
        let Some(table) = self.tags.mode.table() else {
            return (block, layout);
        };
        // SAFETY: the caller's promise, and *Trailed*.
        let cell = unsafe { trailer::read(block, layout.size()) };
        C::freeing(block, layout.size(), table.key_of_cell(cell));
        table.remove::<C>(cell, layout.size());
        // SAFETY: likewise.
        (widened(block), unsafe { trailer::extended(layout) })
    }

    /// Where a block now lies, once a checked heap has found that its trailer may be read.
    ///
    /// # Safety
    /// As for `GlobalAlloc::realloc`.
    #[inline(always)]
    unsafe fn vetted(&self, block: *mut u8, layout: Layout) -> Option<NonNull<u8>> {
        // SAFETY: the caller's promise, and *Trailed*.
        unsafe {
            let block = NonNull::new_unchecked(block);
            match self.tags.mode.table().is_some() && self.labeller.is_heard() {
                true => vet(&self.heap, widened(block), trailer::extended(layout)),
                false => Some(block),
            }
        }
    }
}

/// A block as the heap underneath knows it.
type Known = (NonNull<u8>, Layout);

#[inline(always)]
fn or_error(block: *mut u8) -> Result<NonNull<u8>, AllocError> {
    NonNull::new(block).ok_or(AllocError::NoRoom)
}

/// A failed `realloc` must leave the caller's pointer valid, so there is no way on if vetting moved
/// the block. No heap that has taken an owner's name does that. This ABI aborts.
extern "C" fn insist_unmoved(is_unmoved: bool) {
    assert!(is_unmoved, "vetting moved a block that can't be resized");
}

/// Counts a block under `key` and the caller's stack, or under `key` alone if there is no room.
#[inline(always)]
fn add_at_site<C: Context>(table: Table<'_>, key: usize, size: usize) -> u32 {
    let mut site = Site::NONE;
    C::callers(&mut site.0);
    let is_known = key != UNATTRIBUTED && site != Site::NONE;
    let sited = is_known.then(|| table.intern_site(key, &site)).flatten();
    let cell = table.add::<C>(sited.unwrap_or(key), size);
    sited.inspect(|&key| table.unpin(key));
    cell
}

// SAFETY: each block is one of the heap's, with the same alignment and at least the size. The
// trailer lies past the caller's bytes, and a `realloc` writes the new one past the new size.
unsafe impl<H: GlobalAlloc, C: Context, M: Mode> GlobalAlloc for Tagged<'_, H, Tags<C, M>> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise, and the heap's.
        unsafe { self.counted(layout, true, |all| or_error(self.heap.alloc(all))) }
            .map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise, and the heap's.
        unsafe { self.counted(layout, true, |all| or_error(self.heap.alloc_zeroed(all))) }
            .map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(block) = self.vetted(block, layout) {
                let (block, all) = self.uncounted(block, layout);
                self.heap.dealloc(block.as_ptr(), all);
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, given: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let Some(table) = self.tags.mode.table() else {
            // SAFETY: the caller's promise.
            return unsafe { self.heap.realloc(given, layout, new_size) };
        };
        // SAFETY: the caller's promise.
        let block = unsafe { self.vetted(given, layout) };
        let Some((block, new)) = block.zip(with_size(layout, new_size)) else {
            return ptr::null_mut();
        };
        let (size, whole) = (layout.size(), widened(block).as_ptr());
        // SAFETY: the caller's promise, and *Trailed*.
        let (cell, old) = unsafe { (trailer::read(block, size), trailer::extended(layout)) };
        C::freeing(block, size, table.key_of_cell(cell));
        // SAFETY: the caller's promise, and the heap's.
        let moved = unsafe {
            self.counted(new, true, |all| match CHECKED && all == old {
                // A checked block that is given a new owner moves, so stale pointers are caught.
                true => or_error(self.heap.alloc(all)).inspect(|moved| {
                    moved.copy_from_nonoverlapping(block, size);
                    self.heap.dealloc(whole, old);
                }),
                false => or_error(self.heap.realloc(whole, old, all.size())),
            })
        };
        let Ok(moved) = moved else {
            if CHECKED {
                insist_unmoved(block.as_ptr() == given);
            }
            C::allocated(block, size, table.key_of_cell(cell));
            return ptr::null_mut();
        };
        table.remove::<C>(cell, size);
        moved.as_ptr()
    }
}

inspect!([H: Inspect, T] Tagged<'_, H, T>, Deref::deref);

impl<H: TryStats, T> TryStats for Tagged<'_, H, T> {
    fn try_stats(&self) -> Option<Stats> {
        self.heap.try_stats()
    }
}

impl<H, T> Deref for Tagged<'_, H, T> {
    type Target = H;

    fn deref(&self) -> &H {
        &self.heap
    }
}

impl<H: fmt::Debug, T> fmt::Debug for Tagged<'_, H, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tagged").field(&self.heap).finish()
    }
}

/// A [`Tagged`] heap with a fixed tag, from [`Tagged::under`]. Either may free the other's blocks.
pub struct Under<'a, H, C: Context, M: Mode> {
    heap: &'a Tagged<'a, H, Tags<C, M>>,
    key: Key<'a, C, M>,
}

// SAFETY: every call goes to the one `Tagged`.
unsafe impl<H: GlobalAlloc, C: Context, M: Mode> GlobalAlloc for Under<'_, H, C, M> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let _scope = self.key.enter();
        // SAFETY: the caller's promise.
        unsafe { self.heap.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let _scope = self.key.enter();
        // SAFETY: the caller's promise.
        unsafe { self.heap.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.heap.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let _scope = self.key.enter();
        // SAFETY: the caller's promise.
        unsafe { self.heap.realloc(block, layout, new_size) }
    }
}

impl<H, C: Context, M: Mode> fmt::Debug for Under<'_, H, C, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Under").field(&self.key).finish()
    }
}
