//! All the memory of one heap.

use super::tree::Tree;
use super::{Chunk, Marks, Origin};
use crate::base::*;
use crate::guard::HARDENED;

/// The `init` region, and a tree of the other chunks.
pub(crate) struct Chunks {
    /// The `init` chunk. Its map is null while the region is too small to be one.
    init: Chunk,
    /// Bytes from `init.start` that were handed over, including any not yet part of the chunk.
    init_len: usize,
    tree: Tree,
    /// Bytes in all regions.
    total: usize,
    /// The marks that were last used. They are not stale.
    recent: [Marks; HARDENED as usize],
}

impl Chunks {
    pub(crate) const EMPTY: Self = Self {
        init: Chunk {
            start: ptr::null_mut(),
            map: ptr::null_mut(),
        },
        init_len: 0,
        tree: Tree::EMPTY,
        total: 0,
        recent: [Marks::NONE; HARDENED as usize],
    };

    #[inline]
    pub(crate) fn total(&self) -> usize {
        self.total
    }

    /// The start and the length of the `init` region. The length is zero if there is none.
    pub(crate) fn init_region(&self) -> (*mut u8, usize) {
        (self.init.start, self.init_len)
    }

    /// Records the `init` region, or its new length. Its size counts in whole words.
    pub(crate) fn set_init_region(&mut self, start: *mut u8, len: usize) {
        self.total += (len & !(WORD - 1)) - (self.init_len & !(WORD - 1));
        self.init.start = start;
        self.init_len = len;
    }

    pub(crate) fn init_chunk(&self) -> Option<Chunk> {
        (!self.init.map.is_null()).then_some(self.init)
    }

    /// The chunk that covers `addr`.
    #[cfg_attr(target_pointer_width = "64", inline)]
    #[cfg_attr(not(target_pointer_width = "64"), inline(never))]
    pub(crate) fn find(&self, addr: usize) -> Option<Chunk> {
        if self.init.covers(addr) {
            Some(self.init)
        } else {
            self.tree.find(addr)
        }
    }

    /// The chunk of a block or a free run.
    ///
    /// # Safety
    /// `addr` must lie in the runs of one of these chunks.
    #[inline]
    pub(crate) unsafe fn of(&self, addr: usize) -> Chunk {
        // SAFETY: a chunk covers its runs, and by *Ordered* the search finds it.
        unsafe { self.find(addr).unwrap_unchecked() }
    }

    /// Marks or unmarks `addr`, and returns whether it was marked. No atlas may have these chunks.
    #[inline(always)]
    pub(crate) fn set_mark(&mut self, addr: usize, is_live: bool) -> bool {
        // SAFETY: the marks are not stale, and the chunks are borrowed.
        let known = (self.recent.first()).and_then(|marks| unsafe { marks.set(addr, is_live) });
        known.unwrap_or_else(|| self.set_other_mark(addr, is_live))
    }

    #[cold]
    #[inline(never)]
    fn set_other_mark(&mut self, addr: usize, is_live: bool) -> bool {
        self.find(addr).is_some_and(|chunk| {
            self.recent = [chunk.marks(); HARDENED as usize];
            // SAFETY: the marks are new, and the chunks are borrowed.
            unsafe { chunk.marks().set(addr, is_live) == Some(true) }
        })
    }

    /// For when a chunk's marks go stale.
    #[inline]
    pub(crate) fn forget_marks(&mut self) {
        self.recent = [Marks::NONE; HARDENED as usize];
    }

    /// The added or sourced chunk that starts nearest at or below `addr`.
    pub(crate) fn added_below(&self, addr: usize) -> Option<Chunk> {
        self.tree.around(addr).0
    }

    /// The chunk that starts nearest above `addr`.
    pub(crate) fn above(&self, addr: usize) -> Option<Chunk> {
        let init = self.init_chunk().filter(|init| init.start.addr() > addr);
        let candidates = init.into_iter().chain(self.tree.around(addr).1);
        candidates.min_by_key(|chunk| chunk.start)
    }

    /// Every chunk, from the lowest up.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Chunk> {
        let lowest = self.find(0).or_else(|| self.above(0));
        iter::successors(lowest, |chunk| self.above(chunk.start.addr()))
    }

    /// Whether any region has a byte in `first..=last`.
    pub(crate) fn overlaps(&self, first: usize, last: usize) -> bool {
        let meets = |start: *mut u8, len: usize| {
            len > 0 && start.addr() <= last && first <= start.addr() + (len - 1)
        };
        meets(self.init.start, self.init_len)
            || self
                .added_below(last)
                .is_some_and(|chunk| meets(chunk.start, chunk.len()))
    }

    /// # Safety
    /// `chunk` must overlap none of these chunks. An `init` chunk must lie in the `init` region.
    pub(crate) unsafe fn insert(&mut self, chunk: Chunk) {
        if chunk.origin() == Origin::Init {
            self.init = chunk;
        } else {
            self.total += chunk.len();
            // SAFETY: a chunk of any other origin was planned with a node.
            unsafe { self.tree.insert(chunk) };
        }
    }

    /// # Safety
    /// `chunk` must be one of these chunks.
    pub(crate) unsafe fn remove(&mut self, chunk: Chunk) {
        self.forget_marks();
        if chunk.origin() == Origin::Init {
            self.init.map = ptr::null_mut();
        } else {
            self.total -= chunk.len();
            // SAFETY: `insert` put it in the tree.
            unsafe { self.tree.remove(chunk) };
        }
    }
}
