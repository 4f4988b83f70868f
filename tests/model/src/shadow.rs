//! The live blocks, as a heap's user knows them.

use std::alloc::Layout;
use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::NonNull;

use crate::{GRANULE, KIB, noise};

/// The bytes at each end of a block that a [hasty](Shadow::hasty) shadow fills.
const HASTY_END: usize = 16 * KIB;

/// The bytes that a block of `size` adds to `used()`.
pub(crate) fn charge(size: usize) -> usize {
    size.max(1).next_multiple_of(GRANULE)
}

/// A live block, which holds the noise that begins at `phase`.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    /// Its first byte.
    pub start: NonNull<u8>,
    /// What it was asked for with.
    pub layout: Layout,
    phase: usize,
    /// The bytes at each end that hold it.
    filled: usize,
}

impl Block {
    /// The offsets below `len` that hold noise.
    fn ends(&self, len: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let size = self.layout.size();
        let head = self.filled.min(size);
        let ends = [0..head, size.saturating_sub(self.filled).max(head)..size];
        let ends = ends.into_iter().map(move |end| end.start..end.end.min(len));
        ends.filter(|end| !end.is_empty())
    }

    /// The addresses that it is charged for.
    pub fn addresses(&self) -> Range<usize> {
        self.start.addr().get()..self.start.addr().get() + charge(self.layout.size())
    }

    /// Asserts that the first `len` bytes at `start` are what this block began with.
    ///
    /// # Safety
    /// They must be valid to read.
    pub unsafe fn assert_contents_at(&self, start: NonNull<u8>, len: usize) {
        // SAFETY: the caller's promise.
        let kept = self.ends(len).all(|end| unsafe {
            noise::matches(start.add(end.start).as_ptr(), end.len(), self.phase)
        });
        assert!(kept, "the contents of {self:?} are not at {start:?}");
    }

    fn assert_intact(&self) {
        // SAFETY: a block in the shadow is live.
        unsafe { self.assert_contents_at(self.start, self.layout.size()) };
    }
}

/// The live blocks of one heap.
#[derive(Default)]
pub struct Shadow {
    /// About oldest first.
    blocks: Vec<Block>,
    /// Each block's end, by its start.
    ends: BTreeMap<usize, usize>,
    live_bytes: usize,
    next_phase: usize,
    is_hasty: bool,
}

impl Shadow {
    /// One that fills and compares only the ends of a long block.
    pub fn hasty() -> Self {
        Self {
            is_hasty: true,
            ..Self::default()
        }
    }

    fn next_block(&self, start: NonNull<u8>, layout: Layout) -> Block {
        Block {
            start,
            layout,
            phase: self.next_phase,
            filled: if self.is_hasty { HASTY_END } else { usize::MAX },
        }
    }

    /// Whether a new block is zero wherever this would fill it.
    ///
    /// # Safety
    /// It must be valid to read.
    pub(crate) unsafe fn is_zero(&self, start: NonNull<u8>, layout: Layout) -> bool {
        let mut ends = self.next_block(start, layout).ends(layout.size());
        // SAFETY: the caller's promise.
        ends.all(|end| unsafe { noise::is_zero(start.add(end.start).as_ptr(), end.len()) })
    }

    /// Asserts that a new block is aligned and overlaps no other, then fills it and keeps it.
    ///
    /// # Safety
    /// The block must be valid to read and write until it is removed.
    pub unsafe fn insert(&mut self, start: NonNull<u8>, layout: Layout) {
        self.next_phase += 7919;
        let block = self.next_block(start, layout);
        let at = block.addresses();
        assert!(
            at.start.is_multiple_of(layout.align()),
            "{block:?} is misaligned"
        );
        if let Some((&below, &end)) = self.ends.range(..at.end).next_back() {
            assert!(end <= at.start, "{block:?} overlaps {:#x?}", below..end);
        }
        for end in block.ends(layout.size()) {
            // SAFETY: the caller's promise, and no other block has these bytes.
            unsafe { noise::fill(start.add(end.start).as_ptr(), end.len(), block.phase) };
        }
        self.ends.insert(at.start, at.end);
        self.live_bytes += at.len();
        self.blocks.push(block);
    }

    /// The block that is about `age` from the newest.
    pub fn get(&self, age: usize) -> Option<Block> {
        self.index(age).map(|index| self.blocks[index])
    }

    /// Asserts that a block is intact, and forgets it.
    pub fn remove(&mut self, age: usize) -> Option<Block> {
        let block = self.blocks.swap_remove(self.index(age)?);
        block.assert_intact();
        self.ends.remove(&block.addresses().start);
        self.live_bytes -= block.addresses().len();
        Some(block)
    }

    fn index(&self, age: usize) -> Option<usize> {
        Some(self.len().checked_sub(1)? - age % self.len())
    }

    /// How many blocks are live.
    pub fn len(&self) -> usize {
        self.blocks.len()
    }

    /// Whether no block is live.
    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    /// What the blocks should add to `used()`.
    pub fn live_bytes(&self) -> usize {
        self.live_bytes
    }

    /// Asserts that every block still has its contents.
    pub fn assert_intact(&self) {
        self.blocks.iter().for_each(Block::assert_intact);
    }

    /// The addresses of each block that begins in `region`, from the lowest up.
    pub(crate) fn blocks_in(&self, region: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        self.ends.range(region).map(|(&start, &end)| start..end)
    }
}
