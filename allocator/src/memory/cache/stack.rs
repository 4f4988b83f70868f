//! One class's stack, and the moves of many blocks at once.

use core::mem::MaybeUninit;

use super::Slot;
use super::ends::{Ends, NO_SLOTS, SCALE};
use crate::base::*;
use crate::memory::block::{Batch, Block};

/// Blocks of a stack that a request looks at for one with its alignment.
const ALIGNED_DEPTH: usize = 32;

/// What follows the slots of a stack that is a block of its own.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Tail {
    pub(super) depth: u16,
    /// The times that the stack has been found empty.
    misses: u8,
    /// The low bits of its length at the last review.
    seen: u8,
}

/// The stack of one class, borrowed from its cache.
pub(crate) struct Stack<'a> {
    pub(super) ends: &'a mut Ends,
    pub(super) depth: usize,
    pub(super) class: SizeClass,
}

/// The bytes of a block that holds `depth` slots, their null, their tail and any shadows.
#[inline]
pub(super) const fn loose_len(depth: usize) -> usize {
    if depth == 0 {
        0
    } else {
        charge(SCALE * (depth + 2) * WORD)
    }
}

impl Stack<'_> {
    /// The greatest depth.
    pub(crate) const DEEPEST: usize = 8190;

    #[inline]
    pub(crate) fn class(&self) -> SizeClass {
        self.class
    }

    /// The most blocks that it can hold now.
    #[inline]
    pub(crate) fn depth(&self) -> usize {
        self.depth
    }

    #[inline]
    fn room(&self) -> usize {
        // SAFETY: by *Stacked*, `top` is in the stack that `end` ends.
        unsafe { self.ends.end.offset_from_unsigned(self.ends.top) }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.depth - self.room()
    }

    /// Whether its top `count` blocks, which it has, may be used. If not, it now has no slots.
    #[inline(always)]
    fn vet_top(&mut self, count: usize) -> bool {
        // SAFETY: the ends were whole when the stack was borrowed, and each caller names blocks.
        let is_whole = unsafe { self.ends.vet_top(count) };
        self.depth *= usize::from(is_whole);
        is_whole
    }

    /// Takes in the `count` blocks that have been written above its top.
    ///
    /// # Safety
    /// Each must be fit for the class by *Stacked*.
    #[inline(always)]
    unsafe fn raise_top(&mut self, count: usize) {
        self.ends.move_top(count.cast_signed());
        // SAFETY: the caller's promise.
        unsafe { self.ends.seal_top(count) };
    }

    /// Half the stack's depth: how many blocks move under one lock, so that a run of pushes or of
    /// pops must be as long again before the next move.
    #[inline]
    pub(crate) fn batch(&self) -> usize {
        self.depth / 2
    }

    /// How many blocks move to or from the slabs at once. There is no lock to spread over them, so
    /// more would gain little speed, and make the calls that move them slow.
    #[inline]
    pub(crate) fn slab_batch(&self) -> usize {
        self.batch().div_ceil(2).min(16)
    }

    /// Counts a miss, and returns how many a loose stack has had since it got its first slots.
    #[inline]
    pub(crate) fn missed(&mut self) -> usize {
        self.tail().map_or(0, |tail| {
            tail.misses = tail.misses.saturating_add(1);
            tail.misses.into()
        })
    }

    /// The bytes of its blocks, if it is loose and as long as when this was last asked. Even a
    /// short block keeps two free runs apart, so each counts as at least 16 granules.
    #[inline]
    pub(crate) fn idle_bytes(&mut self) -> usize {
        let len = self.len();
        let is_same = |tail: &mut Tail| mem::replace(&mut tail.seen, len as u8) == len as u8;
        usize::from(self.tail().is_some_and(is_same)) * len * self.class.len().max(16 * GRANULE)
    }

    #[inline]
    fn tail(&mut self) -> Option<&mut Tail> {
        // SAFETY: loose slots are followed by their tail, in their own block.
        (!COMPACT && self.depth > 0).then(|| unsafe { &mut *self.ends.end.cast() })
    }

    /// Moves a loose stack to `depth` slots, in the block that `allocate` gives for the layout that
    /// it is given, or to none. Returns the block that it has left.
    pub(crate) fn set_depth(
        &mut self,
        depth: usize,
        allocate: impl FnOnce(Layout) -> Option<Block>,
    ) -> Option<Block> {
        let (len, old_len) = (self.len(), loose_len(self.depth));
        (!COMPACT && (len..=Self::DEEPEST).contains(&depth) && self.vet_top(len)).then_some(())?;
        let null = self.ends.end.wrapping_sub(self.depth + 1);
        // SAFETY: a loose stack has a tail.
        let mut tail = unsafe { self.ends.end.cast::<Tail>().read() };
        tail.depth = depth as u16;
        let first = match depth {
            0 => NO_SLOTS,
            _ => {
                let layout = Layout::from_size_align(loose_len(depth), 1).ok()?;
                let block = allocate(layout).filter(|block| block.size() == layout.size())?;
                let new = block.into_raw().cast::<Slot>().as_ptr();
                // SAFETY: the block is *Unique*, and has room for a null, the slots and a tail. The
                // old ones, even if there are none, follow a null, and hold `len` blocks.
                unsafe {
                    ptr::copy_nonoverlapping(null, new, 1 + len);
                    new.add(1 + depth).cast::<Tail>().write(tail);
                }
                new.wrapping_add(1)
            }
        };
        // SAFETY: the ends are borrowed, and the new slots begin with the old ones' blocks.
        unsafe {
            Ends::write(self.ends, first, depth);
            self.raise_top(len);
        }
        self.depth = depth;
        let old = NonNull::new(null.cast()).filter(|_| old_len > 0)?;
        // SAFETY: an earlier call was given this block, and nothing points into it now.
        Some(unsafe { Block::new(old, old_len) })
    }

    /// Whether its latest block has the alignment of `layout`.
    #[inline]
    pub(crate) fn has_aligned(&self, layout: Layout) -> bool {
        // SAFETY: by *Stacked*, the slot below `top` is a block, or the stack's null.
        let latest = unsafe { self.ends.top.sub(1).read() };
        latest.is_some_and(|start| start.addr().get() & (layout.align() - 1) == 0)
    }

    /// The latest block that has the alignment of `layout`, among the few on top, if the stack's
    /// class is that of its size.
    #[inline]
    pub(super) fn take(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        let (depth, top) = (self.len().min(ALIGNED_DEPTH), self.ends.top);
        self.vet_top(depth).then_some(())?;
        // SAFETY: by *Stacked*, the slots below `top` hold blocks.
        let latest = unsafe { slice::from_raw_parts_mut(top.sub(depth).cast(), depth) };
        let last: NonNull<u8> = *latest.last()?;
        let is_aligned = |start: &&mut NonNull<u8>| start.addr().get() & (layout.align() - 1) == 0;
        let start = mem::replace(latest.iter_mut().rfind(is_aligned)?, last);
        self.ends.move_top(-1);
        // SAFETY: so many slots are still in use, and one of them may have changed.
        unsafe { self.ends.seal_top(depth - 1) };
        Some(start)
    }

    /// Lets `supply` write blocks to the first of up to `count` free slots, and say how many.
    ///
    /// # Safety
    /// `supply` must write as many as it says, each fit for the class by *Stacked*.
    #[inline(always)]
    pub(in crate::memory) unsafe fn fill(
        &mut self,
        count: usize,
        supply: impl FnOnce(&mut [MaybeUninit<NonNull<u8>>]) -> usize,
    ) {
        let (top, count) = (self.ends.top, count.min(self.room()));
        // SAFETY: the slots from `top` to `end` are the stack's, and the caller fills those that
        // `top` then passes.
        unsafe { self.raise_top(supply(slice::from_raw_parts_mut(top.cast(), count))) };
    }

    /// Keeps all of `batch` if its blocks have this length and there is room. Otherwise it comes back.
    #[inline]
    pub(crate) fn push_all<'b>(&mut self, batch: Batch<'b>) -> Result<(), Batch<'b>> {
        let (top, count) = (self.ends.top, batch.count());
        let is_alike = batch.class == self.class || batch.class.len() == self.class.len();
        if !is_alike || count > self.room() {
            return Err(batch);
        }
        // SAFETY: the slots from `top` are the stack's, and the batch owns blocks of its length.
        unsafe {
            ptr::copy_nonoverlapping(batch.starts.as_ptr(), top.cast(), count);
            self.raise_top(count);
        }
        Ok(())
    }

    /// Keeps `block`, which leaks unless it is as long as the class and there is room.
    pub(crate) fn push(&mut self, block: Block) {
        let (class, is_fit) = (self.class, block.len() == self.class.len());
        let starts = &mut [block.into_raw()];
        let is_kept = is_fit && self.push_all(Batch { starts, class }).is_ok();
        // A stack that has just been given up has no room.
        debug_assert!(is_kept || self.depth == 0);
    }

    /// Takes out up to `count` of the latest blocks.
    #[inline]
    pub(crate) fn drain(&mut self, count: usize) -> Batch<'_> {
        let (count, class) = (count.min(self.len()), self.class);
        let count = if self.vet_top(count) { count } else { 0 };
        self.ends.move_top(-count.cast_signed());
        // SAFETY: by *Stacked*, these slots hold blocks. The stack is borrowed for as long as they.
        let starts = unsafe { slice::from_raw_parts_mut(self.ends.top.cast(), count) };
        Batch { starts, class }
    }
}
