//! The allocator that counts: the fast path.
//!
//! # Invariants
//! - **Trailed**: unless tags are off, the heap knows each block by its extended layout, and its
//!   trailer names the cell that counts it. But a block that is entered in `pages` has its cell there,
//!   and the heap knows it by its own layout.

use core::ops::Deref;
use core::sync::atomic::Ordering::Relaxed;

use super::labeller::{Labeller, vet};
use super::pages::{self, LEAF, Pages};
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
/// Each block is four bytes longer. Aligned pages are not: their tags are in a table, which takes 300
/// bytes of the heap for each 256 KiB that they span, for as long as any is live. `realloc` gives a block
/// the current scope's tag, whether it moves or not, and leaves the tag alone if it fails.
pub struct Tagged<'a, H, T> {
    heap: H,
    tags: &'a T,
    pub(super) failure: Failure,
    labeller: Labeller,
    pages: Pages,
}

impl<'a, H, C: Context, M: Mode> Tagged<'a, H, Tags<C, M>> {
    /// Counts the blocks of `heap` in `tags`, which several heaps may share.
    pub const fn new(heap: H, tags: &'a Tags<C, M>) -> Self {
        Self {
            heap,
            tags,
            failure: Failure::none(),
            labeller: Labeller::new(),
            pages: Pages::new(),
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
        let hold = pages::suits(layout).then(|| self.pages.hold()).flatten();
        let entry = hold.as_ref().and_then(|it| it.entry(block.addr().get()));
        // SAFETY: the caller's promise, and *Trailed*.
        let trailer = || unsafe { trailer::read(block, layout.size()) };
        let cell = entry.map_or_else(trailer, |entry| entry.load(Relaxed) - 1);
        if let Some(hold) = hold {
            hold.leave_standing();
        }
        self.tags.owner(table.key_of_cell(cell))
    }
}

impl<H: GlobalAlloc, C: Context, M: Mode> Tagged<'_, H, Tags<C, M>> {
    /// Gets a block from `obtain` and, unless tags are off, counts it. The heap hears whose it is only
    /// if the call `may_wait`.
    ///
    /// # Safety
    /// `obtain` must return a live block of the heap, of the layout that it is given, and `release`
    /// must free one.
    #[inline(always)]
    pub(super) unsafe fn counted(
        &self,
        layout: Layout,
        may_wait: bool,
        obtain: impl Fn(Layout) -> Tried<NonNull<u8>>,
        release: unsafe fn(&H, NonNull<u8>, Layout),
    ) -> Tried<NonNull<u8>> {
        let Some(table) = self.tags.mode.table() else {
            return obtain(layout);
        };
        // SAFETY: the caller's promise.
        unsafe {
            match pages::suits(layout) {
                true => self.counted_pages(table, layout, may_wait, &obtain, release),
                false => self.trailed(table, layout, may_wait, obtain),
            }
        }
    }

    /// Counts a block under the scope, and returns its cell.
    #[inline(always)]
    fn count(table: Table<'_>, size: usize) -> u32 {
        let key = table.key_of_word(C::scope_word());
        match table.has_sites() {
            true => add_at_site::<C>(table, key, size),
            false => table.add::<C>(key, size),
        }
    }

    /// # Safety
    /// `obtain` must return a live block of the heap, of the layout that it is given.
    #[inline(always)]
    unsafe fn trailed(
        &self,
        table: Table<'_>,
        layout: Layout,
        may_wait: bool,
        obtain: impl FnOnce(Layout) -> Tried<NonNull<u8>>,
    ) -> Tried<NonNull<u8>> {
        let (size, all) = (layout.size(), trailer::extend(layout));
        let obtained = all.map_or(Err(AllocError::NoRoom), |all| Ok((obtain(all)?, all)));
        let (mut block, all) = obtained.inspect_err(|_| self.failure.set(size, layout.align()))?;
        let cell = Self::count(table, size);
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

    /// # Safety
    /// `obtain` must return a live block of the heap, of the layout that it is given, and `release`
    /// must free one.
    #[cold]
    #[inline(never)]
    unsafe fn counted_pages(
        &self,
        table: Table<'_>,
        layout: Layout,
        may_wait: bool,
        obtain: &dyn Fn(Layout) -> Tried<NonNull<u8>>,
        release: unsafe fn(&H, NonNull<u8>, Layout),
    ) -> Tried<NonNull<u8>> {
        let size = layout.size();
        let block = obtain(layout).inspect_err(|_| self.failure.set(size, layout.align()))?;
        // SAFETY: the caller's promise, and the tree has done with the leaf.
        let shed = |leaf| unsafe { release(&self.heap, leaf, LEAF) };
        if let Some(hold) = self.pages.hold() {
            // SAFETY: the caller's promise.
            match unsafe { hold.place(block.addr().get(), || obtain(LEAF).ok(), shed) } {
                Some(place) => {
                    let cell = Self::count(table, size);
                    place.store(cell + 1, Relaxed);
                    C::allocated(block, size, table.key_of_cell(cell));
                    // The hold is now the block's.
                    return Ok(block);
                }
                None => hold.leave(0, shed),
            }
        }
        // SAFETY: the caller's promise, and nobody has seen the block.
        unsafe {
            release(&self.heap, block, layout);
            self.trailed(table, layout, may_wait, obtain)
        }
    }

    /// Stops counting a block, and has `release` free it.
    ///
    /// # Safety
    /// It must be a live block of this allocator, of `layout`, that is unused from now on. `release`
    /// must free a block of the heap.
    #[inline(always)]
    pub(super) unsafe fn uncount(
        &self,
        block: NonNull<u8>,
        layout: Layout,
        release: unsafe fn(&H, NonNull<u8>, Layout),
    ) {
        // SAFETY: the caller's promise, and *Trailed*.
        unsafe {
            let Some(table) = self.tags.mode.table() else {
                return release(&self.heap, block, layout);
            };
            if pages::suits(layout) && self.uncount_pages(table, block, layout, release) {
                return;
            }
            Self::discount(table, block, layout, trailer::read(block, layout.size()));
            release(&self.heap, widened(block), trailer::extended(layout));
        }
    }

    #[inline(always)]
    fn discount(table: Table<'_>, block: NonNull<u8>, layout: Layout, cell: u32) {
        C::freeing(block, layout.size(), table.key_of_cell(cell));
        table.remove::<C>(cell, layout.size());
    }

    /// Does nothing, and returns false, if the block has a trailer.
    ///
    /// # Safety
    /// As for [`uncount`](Self::uncount).
    #[cold]
    #[inline(never)]
    unsafe fn uncount_pages(
        &self,
        table: Table<'_>,
        block: NonNull<u8>,
        layout: Layout,
        release: unsafe fn(&H, NonNull<u8>, Layout),
    ) -> bool {
        let Some(hold) = self.pages.hold() else {
            return false;
        };
        let cell = (hold.entry(block.addr().get())).map(|entry| entry.swap(0, Relaxed) - 1);
        if let Some(cell) = cell {
            Self::discount(table, block, layout, cell);
            // SAFETY: the caller's promise, and *Trailed*.
            unsafe { release(&self.heap, block, layout) };
        }
        // SAFETY: the caller's promise, and the tree has done with the leaf.
        let shed = |leaf| unsafe { release(&self.heap, leaf, LEAF) };
        hold.leave(cell.is_some().into(), shed);
        cell.is_some()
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

/// # Safety
/// `block` must be a live block of `heap`, of `layout`, that is unused from now on.
#[inline(always)]
pub(super) unsafe fn dealloc(heap: &impl GlobalAlloc, block: NonNull<u8>, layout: Layout) {
    // SAFETY: the caller's promise.
    unsafe { heap.dealloc(block.as_ptr(), layout) }
}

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
        unsafe { self.counted(layout, true, |all| or_error(self.heap.alloc(all)), dealloc) }
            .map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise, and the heap's.
        unsafe {
            self.counted(
                layout,
                true,
                |all| or_error(self.heap.alloc_zeroed(all)),
                dealloc,
            )
        }
        .map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(block) = self.vetted(block, layout) {
                self.uncount(block, layout, dealloc);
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
        if pages::suits(layout) || pages::suits(new) {
            // SAFETY: the caller's promise. The new block is apart, and holds what is kept.
            return unsafe {
                let moved = NonNull::new(self.alloc(new)).inspect(|moved| {
                    moved.copy_from_nonoverlapping(block, new_size.min(layout.size()));
                    self.uncount(block, layout, dealloc);
                });
                moved.map_or(ptr::null_mut(), NonNull::as_ptr)
            };
        }
        let (size, whole) = (layout.size(), widened(block).as_ptr());
        // SAFETY: the caller's promise, and *Trailed*.
        let (cell, old) = unsafe { (trailer::read(block, size), trailer::extended(layout)) };
        C::freeing(block, size, table.key_of_cell(cell));
        // SAFETY: the caller's promise, and the heap's.
        let moved = unsafe {
            self.trailed(table, new, true, |all| match CHECKED && all == old {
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
