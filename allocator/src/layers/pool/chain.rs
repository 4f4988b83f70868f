//! The blocks that a pool has from its heap.
//!
//! # Invariants
//! - **Chained**: each block is in one of the two lists, and is freed only through `&mut`. Those
//!   after `current` are unused.

use core::cell::Cell;

use super::{PoolSizes, UNIT, rounded};
use crate::base::*;

/// What a reset fills blocks with, under the feature `checked`.
const POISON: u8 = 0x2a;

#[repr(C, align(8))]
struct Header {
    next: Cell<Option<Block>>,
    len: usize,
}

const HEADER_BYTES: usize = size_of::<Header>();
const _: () = assert!(align_of::<Header>() == UNIT);

/// A pointer to a live block of the heap, which begins with its header.
#[derive(Clone, Copy)]
struct Block(NonNull<Header>);

impl Block {
    fn header(&self) -> &Header {
        // SAFETY: by *Chained* the block is live, and only its cell is ever written.
        unsafe { self.0.as_ref() }
    }

    /// The first byte after the header, and how many there are.
    fn room(self) -> (NonNull<u8>, usize) {
        // SAFETY: a block is at least as long as its header.
        let start = unsafe { self.0.add(1) }.cast();
        (start, self.header().len - HEADER_BYTES)
    }

    /// The list that `first` leads. Each link is read before its block is given.
    fn list(first: Option<Self>) -> impl Iterator<Item = Self> {
        iter::successors(first, |block| block.header().next.get())
    }
}

/// What a reset does with the ordinary blocks after the first.
#[derive(PartialEq, Eq)]
pub(super) enum Spares {
    Keep,
    Free,
}

/// Sole owner of a pool's blocks.
pub(super) struct Chain<'heap, H: GlobalAlloc + ?Sized> {
    heap: &'heap H,
    first: Block,
    current: Cell<Block>,
    /// The blocks that each have one big request.
    big: Cell<Option<Block>>,
    /// Bytes handed out from blocks other than the current one.
    used_bytes: Cell<usize>,
    max_len: usize,
}

/// A block of `len` bytes, a multiple of [`UNIT`] that has room for a header.
fn take(heap: &(impl GlobalAlloc + ?Sized), len: usize) -> Result<Block, AllocError> {
    let layout = Layout::from_size_align(len, UNIT).map_err(|_| AllocError::NoRoom)?;
    // SAFETY: the size is not zero.
    let block = NonNull::new(unsafe { heap.alloc(layout) }).ok_or(AllocError::NoRoom)?;
    let next = Cell::new(None);
    // SAFETY: the block is new, and long and aligned enough for a header.
    unsafe { block.cast().write(Header { next, len }) };
    Ok(Block(block.cast()))
}

impl<'heap, H: GlobalAlloc + ?Sized> Chain<'heap, H> {
    pub(super) fn new(heap: &'heap H, sizes: PoolSizes) -> Result<Self, AllocError> {
        let first = take(heap, sizes.first)?;
        Ok(Self {
            heap,
            first,
            current: Cell::new(first),
            big: Cell::new(None),
            used_bytes: Cell::new(0),
            max_len: sizes.max,
        })
    }

    /// The current block's first byte after its header, and the address of its end.
    #[inline]
    pub(super) fn current_room(&self) -> (NonNull<u8>, usize) {
        let (start, len) = self.current.get().room();
        (start, start.addr().get() + len)
    }

    /// Bytes handed out, if the current block is in use up to `cursor`.
    pub(super) fn used_up_to(&self, cursor: NonNull<u8>) -> usize {
        self.used_bytes.get() + (cursor.addr().get() - self.current_room().0.addr().get())
    }

    /// Whether `need` bytes are to have a block of their own.
    pub(super) fn is_big(&self, need: usize) -> bool {
        need >= self.max_len / 2
    }

    /// A block of their own for `need` bytes. It has no say in how the others grow.
    pub(super) fn add_big(&self, need: usize) -> Result<NonNull<u8>, AllocError> {
        let block = take(self.heap, need.saturating_add(HEADER_BYTES))?;
        block.header().next.set(self.big.replace(Some(block)));
        self.used_bytes.set(self.used_bytes.get() + need);
        Ok(block.room().0)
    }

    /// Leaves the current block, which is in use up to `cursor`, for an unused one that has room for
    /// `need` bytes. They must not be big.
    pub(super) fn advance(
        &self,
        need: usize,
        cursor: &Cell<NonNull<u8>>,
    ) -> Result<(), AllocError> {
        loop {
            let mut last = self.current.get();
            for spare in Block::list(last.header().next.get()) {
                if spare.room().1 >= need {
                    self.used_bytes.set(self.used_up_to(cursor.get()));
                    self.current.set(spare);
                    return Ok(());
                }
                last = spare;
            }
            let block = self.grow(last.header().len, need + HEADER_BYTES)?;
            // The heap may have run code that used this pool, so the end is looked for again.
            let last = Block::list(Some(last)).last().unwrap_or(last);
            last.header().next.set(Some(block));
        }
    }

    /// The block that follows one of `len`, and has at least `least` bytes, which is under the cap.
    fn grow(&self, mut len: usize, least: usize) -> Result<Block, AllocError> {
        loop {
            len = rounded((len + len / 2).min(self.max_len));
            if len >= least {
                // A heap that is nearly full may still have room for the request itself.
                let least = least.max(PoolSizes::MIN);
                return take(self.heap, len).or_else(|error| match least < len {
                    true => take(self.heap, least),
                    false => Err(error),
                });
            }
        }
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.all().map(|block| {
            let start = block.0.addr().get();
            start..start + block.header().len
        })
    }

    fn all(&self) -> impl Iterator<Item = Block> {
        Block::list(Some(self.first)).chain(Block::list(self.big.get()))
    }

    /// Makes the first block current, and all unused.
    #[inline]
    pub(super) fn reset(&mut self, spares: Spares) {
        if crate::guard::CHECKED {
            for (start, len) in self.all().map(Block::room) {
                // SAFETY: the pool is borrowed exclusively, so nothing in it is in use.
                unsafe { start.write_bytes(POISON, len) };
            }
        }
        self.current.set(self.first);
        self.used_bytes.set(0);
        // SAFETY: nothing in the pool is in use, and each list is cut off before it is freed.
        unsafe {
            self.free(self.big.take());
            if spares == Spares::Free {
                self.free(self.first.header().next.take());
            }
        }
    }

    /// # Safety
    /// No block of the list may be used again.
    unsafe fn free(&self, first: Option<Block>) {
        for block in Block::list(first) {
            // SAFETY: `take` allocated it with this layout, and its link has been read.
            unsafe {
                let layout = Layout::from_size_align_unchecked(block.header().len, UNIT);
                self.heap.dealloc(block.0.as_ptr().cast(), layout);
            }
        }
    }
}

impl<H: GlobalAlloc + ?Sized> Drop for Chain<'_, H> {
    fn drop(&mut self) {
        // SAFETY: the pool ends here.
        unsafe {
            self.free(self.big.get());
            self.free(Some(self.first));
        }
    }
}
