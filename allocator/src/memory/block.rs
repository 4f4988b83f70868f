//! Owned blocks.

use super::chunk::tombstone;
use crate::base::*;
use crate::guard::{Guard, Hooks, SEALED, WIPES};

/// Sole owner of a block of some heap. Dropping it leaks the block.
///
/// Holding one does not prove which heap that is: an engine frees only what lies in its own chunks.
///
/// # Invariants
/// - **Unique**: nothing else uses its bytes, and `start` has its region's provenance.
/// - **Measured**: its heap gave it [`len`](Self::len) bytes, in a slab, as a run or in a
///   chunk of its own. If that run is
///   marked as padded, it has all the bytes of its class.
#[must_use]
pub(crate) struct Block {
    pub(super) start: NonNull<u8>,
    pub(super) size: usize,
    pub(super) alignment: <Guard as Hooks>::Alignment,
}

// SAFETY: it is *Unique*, and any CPU may use a heap's memory.
unsafe impl Send for Block {}

impl Block {
    /// Takes back a block that was handed out as a pointer.
    ///
    /// # Safety
    /// `start` must be the address of a live block that a heap allocated, or last resized, for
    /// `layout`. Nothing else may use the block until it has been handed out again, or this value
    /// has been dropped. If it lies in a chunk of the heap that it goes to, it must be that heap's.
    #[inline(always)]
    pub(crate) unsafe fn from_raw(start: NonNull<u8>, layout: Layout) -> Self {
        Self {
            start: widened(start),
            size: layout.size(),
            alignment: Guard::alignment(layout),
        }
    }

    /// # Safety
    /// The arguments must make a block that is *Unique* and *Measured*.
    #[inline(always)]
    pub(super) unsafe fn new(start: NonNull<u8>, size: usize) -> Self {
        debug_assert!(start.addr().get().is_multiple_of(GRANULE));
        Self {
            start,
            size,
            alignment: Default::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn into_raw(self) -> NonNull<u8> {
        self.start
    }

    #[inline(always)]
    pub(crate) fn addr(&self) -> usize {
        self.start.addr().get()
    }

    /// The size that it was asked for.
    #[inline(always)]
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// The bytes that it is charged.
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        charge(self.size)
    }

    /// Takes the size of `new`, if that needs nothing of the heap.
    #[inline(always)]
    pub(crate) fn absorbs(&mut self, new: Layout) -> bool {
        let is_same = Guard::CACHES && SizeClass::exact(new.size()) == SizeClass::exact(self.size);
        self.size = if is_same { new.size() } else { self.size };
        is_same
    }

    /// Moves the bytes `from` to the start, if they lie in the block.
    pub(crate) fn move_down(&mut self, from: Range<usize>) {
        if from.start <= from.end && from.end <= self.size {
            // SAFETY: both stretches lie in the block, which is *Unique*.
            unsafe { self.start.copy_from(self.start.add(from.start), from.len()) };
        }
    }

    /// Zeroes its bytes from `offset` on, if the build wipes what is freed.
    #[inline(always)]
    pub(crate) fn wipe_from(&mut self, offset: usize) {
        if WIPES && offset < self.size {
            // SAFETY: the bytes lie in the block, which is *Unique*.
            unsafe { self.start.add(offset).write_bytes(0, self.size - offset) };
        }
    }

    /// Leaves in it what a block holds that its user has done with.
    #[inline(always)]
    pub(crate) fn bury(&mut self) {
        self.wipe_from(0);
        self.leave_tombstone();
    }

    #[inline(always)]
    pub(crate) fn leave_tombstone(&mut self) {
        if SEALED {
            // SAFETY: the block is *Unique*, and at least a granule long.
            unsafe { self.start.cast().write(tombstone(self.addr())) };
        }
    }

    /// Takes as much of the contents of `from` as fits, and buries that.
    #[inline(always)]
    pub(crate) fn take_from(&mut self, from: &mut Self) {
        let size = self.size.min(from.size);
        // Whole granules copy faster, but a fence would be in the last one.
        let spare = (GRANULE - 1) * usize::from(Guard::CACHES && !COMPACT);
        let len = (size + spare) & !spare;
        // SAFETY: both blocks are *Unique*, so they are apart, and by *Measured* they are this long.
        unsafe { copy_bytes(from.start.as_ptr(), self.start.as_ptr(), len) };
        from.bury();
    }
}

/// `layout` with another `size`, if that makes one. Only the size needs a look.
#[inline(always)]
pub(crate) fn with_size(layout: Layout, size: usize) -> Option<Layout> {
    let is_valid = size <= (1 << (usize::BITS - 1)) - layout.align();
    // SAFETY: the alignment is a layout's, and the size rounds up to no more than `isize::MAX`.
    is_valid.then(|| unsafe { Layout::from_size_align_unchecked(size, layout.align()) })
}

/// Sole owner of some blocks that are each as long as one class, in a stack's spare slots.
#[must_use]
pub(crate) struct Batch<'a> {
    pub(super) starts: &'a mut [NonNull<u8>],
    pub(super) class: SizeClass,
}

impl Batch<'_> {
    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.starts.len()
    }

    #[inline]
    pub(crate) fn class(&self) -> SizeClass {
        self.class
    }

    /// Takes out the first `count` blocks, or all.
    #[inline]
    pub(super) fn split_off(&mut self, count: usize) -> Self {
        let count = count.min(self.count());
        let (starts, rest) = mem::take(&mut self.starts).split_at_mut(count);
        self.starts = rest;
        Self { starts, ..*self }
    }

    /// Takes out the first block.
    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Block> {
        let &start = self.split_off(1).starts.first()?;
        // SAFETY: the batch owned the block, which is as long as the class.
        Some(unsafe { Block::new(start, self.class.len()) })
    }
}

/// A new block that is to be zeroed, with no lock held, but for some stretches that it *spares*.
///
/// The first of those is named here. Each later one is named in the two words after the one before.
#[must_use]
pub(crate) struct Unwiped {
    pub(super) block: Block,
    first: Range<usize>,
    /// Where the last of them ends.
    end: usize,
}

impl Unwiped {
    /// A block of which nothing is known.
    #[inline]
    pub(crate) fn whole(block: Block) -> Self {
        let (first, end) = (0..0, 0);
        Self { block, first, end }
    }

    /// The bytes that it is charged.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.block.len()
    }

    /// # Safety
    /// `bytes` must lie in the block, at least a granule past all that it spares so far, unless they
    /// are empty.
    pub(super) unsafe fn spare(&mut self, bytes: Range<usize>) {
        if bytes.is_empty() {
            return;
        }
        debug_assert!(self.end == 0 || bytes.start >= self.end + GRANULE);
        match mem::replace(&mut self.end, bytes.end) {
            0 => self.first = bytes,
            // SAFETY: the granule lies in the block, which is *Unique*, and is to be wiped.
            end => unsafe { self.block.start.add(end).cast().write_unaligned(bytes) },
        }
    }

    #[inline]
    pub(crate) fn wipe(self) -> Block {
        let (Block { start, size, .. }, mut spared, mut from) = (&self.block, self.first, 0);
        loop {
            // SAFETY: the stretch lies in the block, which is *Unique*.
            (spared.start > from)
                .then(|| unsafe { start.add(from).write_bytes(0, spared.start - from) });
            from = spared.end;
            if from == self.end {
                break;
            }
            // SAFETY: `spare` named the next stretch here.
            spared = unsafe { start.add(from).cast().read_unaligned() };
        }
        // SAFETY: the rest lies in the block too.
        (from < *size).then(|| unsafe { start.add(from).write_bytes(0, size - from) });
        self.block
    }
}

/// The block as it is, for a request that needs no zeros.
impl From<Unwiped> for Block {
    #[inline]
    fn from(unwiped: Unwiped) -> Self {
        unwiped.block
    }
}
