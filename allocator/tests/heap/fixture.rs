//! A heap that owns its memory, with safe calls for the tests that name their own blocks.

use std::alloc::Layout;
use std::ptr::NonNull;

use runheap::{Advice, AllocError, Heap, NoAdvice};
use runheap_model::{Region, noise};

pub(crate) fn layout(size: usize) -> Layout {
    aligned(size, 1)
}

pub(crate) fn aligned(size: usize, align: usize) -> Layout {
    Layout::from_size_align(size, align).unwrap()
}

/// A live block, full of noise. It goes back only to the fixture that it came from.
#[derive(Debug)]
pub(crate) struct Block {
    pub(crate) start: NonNull<u8>,
    layout: Layout,
}

impl Block {
    pub(crate) fn addr(&self) -> usize {
        self.start.addr().get()
    }

    pub(crate) fn size(&self) -> usize {
        self.layout.size()
    }

    #[track_caller]
    pub(crate) fn assert_intact(&self) {
        // SAFETY: the block is live, and was filled.
        assert!(unsafe { noise::matches(self.start.as_ptr(), self.size(), 0) });
    }
}

pub(crate) struct Fixture<A: Advice = NoAdvice> {
    pub(crate) heap: Heap<A>,
    pub(crate) region: Region,
}

impl Fixture {
    /// A heap of `len` bytes that begins on a page.
    pub(crate) fn new(len: usize) -> Self {
        Self::over(Region::new(0, len, 0), NoAdvice)
    }
}

impl<A: Advice> Fixture<A> {
    pub(crate) fn over(region: Region, advice: A) -> Self {
        let mut heap = Heap::with_advice(advice);
        // SAFETY: the fixture keeps the region for as long as the heap.
        unsafe { heap.init(region.start(), region.len()) };
        Self { heap, region }
    }

    pub(crate) fn try_take(&mut self, layout: Layout) -> Result<Block, AllocError> {
        let start = self.heap.allocate(layout)?;
        // SAFETY: the block is new.
        unsafe { noise::fill(start.as_ptr(), layout.size(), 0) };
        Ok(Block { start, layout })
    }

    #[track_caller]
    pub(crate) fn take(&mut self, size: usize) -> Block {
        self.try_take(layout(size)).unwrap()
    }

    /// Takes blocks of `size` until there is no room.
    pub(crate) fn fill(&mut self, size: usize) -> Vec<Block> {
        std::iter::from_fn(|| self.try_take(layout(size)).ok()).collect()
    }

    /// Takes every byte that is left.
    pub(crate) fn exhaust(&mut self) -> Vec<Block> {
        let next = || {
            self.try_take(layout(self.heap.stats().largest_free_bytes))
                .ok()
        };
        std::iter::from_fn(next).collect()
    }

    pub(crate) fn free(&mut self, block: Block) {
        block.assert_intact();
        // SAFETY: a `Block` is live, and is given up here.
        unsafe { self.heap.deallocate(block.start, block.layout) };
    }

    pub(crate) fn free_all(&mut self, blocks: impl IntoIterator<Item = Block>) {
        blocks.into_iter().for_each(|block| self.free(block));
    }

    /// Reallocates, and asserts that the contents are kept.
    pub(crate) fn resize(&mut self, block: &mut Block, size: usize) -> Result<(), AllocError> {
        // SAFETY: a `Block` is live, and is brought up to date before its bytes are used.
        unsafe {
            block.start = self.heap.reallocate(block.start, block.layout, size)?;
            assert!(noise::matches(
                block.start.as_ptr(),
                size.min(block.size()),
                0
            ));
            block.layout = aligned(size, block.layout.align());
            noise::fill(block.start.as_ptr(), size, 0);
        }
        Ok(())
    }

    pub(crate) fn extend(&mut self, by: usize) {
        self.region.lengthen(by);
        // SAFETY: the bytes follow the `init` region, in the same allocation.
        unsafe { self.heap.extend(by) };
    }

    #[track_caller]
    pub(crate) fn assert_sound(&self) {
        assert_eq!(self.heap.check(), Ok(()));
        self.region.assert_guards();
    }
}
