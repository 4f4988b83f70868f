//! A shared heap with safe calls. Its blocks are written only when a test says so, so long ones
//! cost little.

use std::alloc::Layout;
use std::cell::Cell;
use std::ops::{Deref, Range};
use std::ptr::NonNull;

use runheap_model::{Platform, Region, Supplier, Terms, noise};

use crate::front::{AnyAdvice, AnySource, Front, Kind};
use crate::meter::MeteredAdvice;

pub(crate) const GIB: usize = 1 << 30;
pub(crate) const PAGE: usize = 4 << 10;

/// Terms with a budget that no test reaches.
pub(crate) const AMPLE: Terms = Terms {
    budget: 4 * GIB,
    ..Terms::LEAST
};

pub(crate) fn layout(size: usize) -> Layout {
    aligned(size, 8)
}

pub(crate) fn aligned(size: usize, align: usize) -> Layout {
    Layout::from_size_align(size, align).unwrap()
}

pub(crate) fn lazy_supplier(terms: Terms) -> Supplier {
    Supplier::new(terms, None, 0).lazy()
}

/// A live block. It goes back only to the rig that it came from.
#[derive(Debug)]
pub(crate) struct Block {
    pub(crate) start: NonNull<u8>,
    layout: Layout,
    /// So many of its first bytes hold the noise that begins at `phase`.
    written: usize,
    phase: usize,
}

impl Block {
    pub(crate) fn addr(&self) -> usize {
        self.start.addr().get()
    }

    pub(crate) fn size(&self) -> usize {
        self.layout.size()
    }

    /// Writes what has not been written yet.
    pub(crate) fn write(&mut self) {
        let (from, len) = (self.written, self.size() - self.written);
        // SAFETY: the block is live, and has these bytes.
        unsafe { noise::fill(self.start.as_ptr().add(from), len, self.phase + from) };
        self.written = self.size();
    }

    pub(crate) fn written(mut self) -> Self {
        self.write();
        self
    }

    #[track_caller]
    pub(crate) fn assert_intact(&self) {
        // SAFETY: the block is live, and these bytes were written.
        let is_intact = unsafe { noise::matches(self.start.as_ptr(), self.written, self.phase) };
        assert!(is_intact, "{self:?} has lost its contents");
    }

    #[track_caller]
    pub(crate) fn assert_zero(&self) {
        // SAFETY: the block is live, and all memory that a rig has is initialised.
        let is_zero = unsafe { noise::is_zero(self.start.as_ptr(), self.size()) };
        assert!(is_zero, "{self:?} is not zero");
    }
}

pub(crate) struct Rig<'a> {
    heap: Box<dyn Front + 'a>,
    region: Option<Region>,
    phase: Cell<usize>,
}

impl<'a> Deref for Rig<'a> {
    type Target = dyn Front + 'a;

    fn deref(&self) -> &Self::Target {
        &*self.heap
    }
}

impl<'a> Rig<'a> {
    /// A heap of one lazy region.
    pub(crate) fn fixed(kind: Kind, len: usize) -> Self {
        // SAFETY: there is no advice.
        unsafe { Self::new(kind, None, None, Some(Region::lazy(0, len, 0))) }
    }

    /// The same, with [`MeteredAdvice`].
    pub(crate) fn advised(kind: Kind, len: usize) -> Self {
        let region = Region::lazy(0, len, 0);
        // SAFETY: a lazy region is a private mapping.
        unsafe { Self::new(kind, Some(&MeteredAdvice), None, Some(region)) }
    }

    /// The same, with the advice of `platform`.
    pub(crate) fn governed(kind: Kind, len: usize, platform: &'a Platform) -> Self {
        let region = Region::lazy(0, len, 0);
        platform.govern(region.start(), len);
        // SAFETY: the platform now governs the region.
        unsafe { Self::new(kind, Some(platform), None, Some(region)) }
    }

    /// A heap that has only what `source` gives it.
    pub(crate) fn sourced(kind: Kind, source: AnySource<'a>) -> Self {
        // SAFETY: there is no advice.
        unsafe { Self::new(kind, None, Some(source), None) }
    }

    /// # Safety
    /// Any advice must govern the region, and all that the source grants.
    pub(crate) unsafe fn new(
        kind: Kind,
        advice: Option<AnyAdvice<'a>>,
        source: Option<AnySource<'a>>,
        region: Option<Region>,
    ) -> Self {
        // SAFETY: the caller's promise.
        let heap = unsafe { kind.heap(advice, source) };
        if let Some(region) = &region {
            // SAFETY: likewise, and the rig keeps the region for as long as the heap.
            unsafe { heap.add_region(region.start(), region.len()) };
        }
        let phase = Cell::new(0);
        Self {
            heap,
            region,
            phase,
        }
    }

    /// The addresses of its region, if it has one.
    pub(crate) fn addresses(&self) -> Option<Range<usize>> {
        self.region.as_ref().map(Region::addresses)
    }

    fn block(&self, start: *mut u8, layout: Layout) -> Option<Block> {
        assert!(start.addr().is_multiple_of(layout.align()));
        Some(Block {
            start: NonNull::new(start)?,
            layout,
            written: 0,
            phase: self.phase.replace(self.phase.get() + 7919),
        })
    }

    pub(crate) fn try_take(&self, layout: Layout) -> Option<Block> {
        assert!(layout.size() > 0);
        // SAFETY: the layout is not empty.
        self.block(unsafe { self.alloc(layout) }, layout)
    }

    pub(crate) fn try_take_zeroed(&self, layout: Layout) -> Option<Block> {
        assert!(layout.size() > 0);
        // SAFETY: the layout is not empty.
        self.block(unsafe { self.alloc_zeroed(layout) }, layout)
    }

    #[track_caller]
    pub(crate) fn take(&self, size: usize) -> Block {
        self.try_take(layout(size)).expect("a request was refused")
    }

    #[track_caller]
    pub(crate) fn take_zeroed(&self, size: usize) -> Block {
        (self.try_take_zeroed(layout(size))).expect("a zeroed request was refused")
    }

    /// Takes the heap past the allocations with which a program sets up. It then has its caches, so
    /// none will come between two blocks.
    pub(crate) fn settle(&self) {
        (0..2000).for_each(|_| self.free(self.take(16)));
    }

    /// Takes every byte that is left.
    pub(crate) fn exhaust(&self) -> Vec<Block> {
        let next = || self.try_take(layout(self.stats().largest_free_bytes.max(1)));
        std::iter::from_fn(next).collect()
    }

    #[track_caller]
    pub(crate) fn free(&self, block: Block) {
        block.assert_intact();
        // SAFETY: a `Block` is live, and is given up here.
        unsafe { self.dealloc(block.start.as_ptr(), block.layout) };
    }

    pub(crate) fn free_all(&self, blocks: impl IntoIterator<Item = Block>) {
        blocks.into_iter().for_each(|block| self.free(block));
    }

    /// Reallocates, and returns whether that moved the block, unless it was refused.
    pub(crate) fn try_resize(&self, block: &mut Block, size: usize) -> Option<bool> {
        let new = aligned(size, block.layout.align());
        assert!(size > 0);
        // SAFETY: a `Block` is live, and the size makes a layout that is not empty.
        let start =
            NonNull::new(unsafe { self.realloc(block.start.as_ptr(), block.layout, size) })?;
        assert!(start.addr().get().is_multiple_of(new.align()));
        (block.layout, block.written) = (new, block.written.min(size));
        Some(std::mem::replace(&mut block.start, start) != start)
    }

    #[track_caller]
    pub(crate) fn resize(&self, block: &mut Block, size: usize) -> bool {
        (self.try_resize(block, size)).expect("a reallocation was refused")
    }

    #[track_caller]
    pub(crate) fn assert_sound(&self) {
        assert_eq!(self.check(), Ok(()));
    }
}
