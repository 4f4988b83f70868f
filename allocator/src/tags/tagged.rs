//! The allocator that counts: the fast path.
//!
//! # Invariants
//! - **Trailed**: unless tags are off, the heap knows each block by its extended layout, and its
//!   trailer names the cell that counts it.

use core::alloc::{GlobalAlloc, Layout};
use core::fmt;
use core::ops::Deref;
use core::ptr::{self, NonNull};

use super::report::Failure;
use super::table::{Table, UNATTRIBUTED};
use super::{Context, Key, Mode, Owner, Site, Tag, Tags, trailer};

/// A heap whose blocks are counted in a table of [`Tags`]: a `#[global_allocator]`.
///
/// `H` is a [`LockedHeap`](crate::LockedHeap), an [`SmpHeap`](crate::SmpHeap) or any other
/// `GlobalAlloc`. This dereferences to it, for `stats`, `add_region` and the rest. A block that is
/// taken from it directly, as by its `allocate`, has no tag, and must go back to
/// [`heap`](Self::heap).
///
/// Each block is four bytes longer. `realloc` gives a block the current scope's tag, whether it
/// moves or not, and leaves the tag alone if it fails.
pub struct Tagged<'a, H, T> {
    heap: H,
    tags: &'a T,
    pub(super) failure: Failure,
    #[cfg(feature = "checked")]
    labeller: super::labeller::Labeller,
}

impl<'a, H, C: Context, M: Mode> Tagged<'a, H, Tags<C, M>> {
    /// Counts the blocks of `heap` in `tags`, which several heaps may share.
    pub const fn new(heap: H, tags: &'a Tags<C, M>) -> Self {
        Self {
            heap,
            tags,
            failure: Failure::none(),
            #[cfg(feature = "checked")]
            labeller: super::labeller::Labeller::new(),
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

    /// Gets a block for `size` and its trailer from `obtain`, and counts it.
    ///
    /// # Safety
    /// `obtain` must return null, or a live block of the layout that it is given.
    #[inline(always)]
    unsafe fn counted(
        &self,
        table: Table<'_>,
        size: usize,
        align: usize,
        obtain: impl FnOnce(Layout) -> *mut u8,
    ) -> *mut u8
    where
        H: GlobalAlloc,
    {
        let Some(block) = trailer::extend(size, align).and_then(|all| NonNull::new(obtain(all)))
        else {
            self.failure.set(size, align);
            return ptr::null_mut();
        };
        let key = table.key_of_word(C::scope_word());
        let cell = match table.has_sites() {
            true => add_at_site::<C>(table, key, size),
            false => table.add::<C>(key, size),
        };
        #[cfg(feature = "checked")]
        // SAFETY: the caller's promise.
        let block = unsafe {
            let owner = self.tags.owner(table.key_of_cell(cell));
            self.labeller.label(&self.heap, block, (size, align), owner)
        };
        // SAFETY: the caller's promise.
        unsafe { trailer::write(block, size, cell) };
        C::allocated(block, size, table.key_of_cell(cell));
        block.as_ptr()
    }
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
        unsafe {
            let obtain = |layout| self.heap.alloc(layout);
            match self.tags.mode.table() {
                Some(table) => self.counted(table, layout.size(), layout.align(), obtain),
                None => obtain(layout),
            }
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise, and the heap's.
        unsafe {
            let obtain = |layout| self.heap.alloc_zeroed(layout);
            match self.tags.mode.table() {
                Some(table) => self.counted(table, layout.size(), layout.align(), obtain),
                None => obtain(layout),
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise, and *Trailed*.
        unsafe {
            let Some(table) = self.tags.mode.table() else {
                return self.heap.dealloc(block, layout);
            };
            #[cfg(feature = "checked")]
            if !self.labeller.vet(&self.heap, block, layout) {
                return;
            }
            let (live, size) = (NonNull::new_unchecked(block), layout.size());
            let cell = trailer::read(live, size);
            C::freeing(live, size, table.key_of_cell(cell));
            table.remove::<C>(cell, size);
            self.heap.dealloc(block, trailer::extended(layout));
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller's promise, the heap's, and *Trailed*.
        unsafe {
            let Some(table) = self.tags.mode.table() else {
                return self.heap.realloc(block, layout, new_size);
            };
            #[cfg(feature = "checked")]
            if !self.labeller.vet(&self.heap, block, layout) {
                return ptr::null_mut();
            } else if new_size == layout.size() {
                // Its label is part of the fence, which an audit may be reading. So it moves.
                let moved = self.alloc(layout);
                if !moved.is_null() {
                    moved.copy_from_nonoverlapping(block, new_size);
                    self.dealloc(block, layout);
                }
                return moved;
            }
            let (live, size) = (NonNull::new_unchecked(block), layout.size());
            let cell = trailer::read(live, size);
            C::freeing(live, size, table.key_of_cell(cell));
            let moved = self.counted(table, new_size, layout.align(), |new| {
                self.heap
                    .realloc(block, trailer::extended(layout), new.size())
            });
            match moved.is_null() {
                true => C::allocated(live, size, table.key_of_cell(cell)),
                false => table.remove::<C>(cell, size),
            }
            moved
        }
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
