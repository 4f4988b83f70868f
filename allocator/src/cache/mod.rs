//! A short stack of free blocks for each size class: the fast path is one push or one pop.
//!
//! ```text
//! | header | top, end | top, end | ... | null | block | block | . | . | null | block | . | ...
//!            class 0    class 1                                 ^top    ^end
//! ```
//!
//! The stacks are arrays of pointers, not lists, so the blocks themselves are never touched: they
//! may be cold, or in another CPU's cache. The whole table is one block of the heap, and goes back
//! when memory is short.
//!
//! # Invariants
//! - **Stacked**: each stack's slots follow a null. Those below `top` hold blocks that nothing else
//!   uses, each as long as the class.

mod shape;

use core::mem::{self, MaybeUninit};
use core::ptr::{self, NonNull};
use core::slice;

pub(crate) use self::shape::Shape;
use crate::class::{SMALL_CLASSES, SizeClass};
use crate::error::{Corruption, ensure};
use crate::units::{GRANULE, charge, cold};

/// The most frees that count toward padding later blocks.
const MAX_CREDIT: usize = 256;

/// Blocks of a stack that a request looks at for one with its alignment.
const ALIGNED_DEPTH: usize = 32;

type Slot = Option<NonNull<u8>>;

#[repr(C)]
struct Header {
    /// The longest small block that has a stack.
    longest_small: usize,
    shape: Shape,
    /// The size of heap that the shape was chosen for.
    made_for: usize,
    /// The fewest live bytes that the heap has been seen with since the stacks were last emptied.
    low_water: usize,
    /// Medium blocks lately freed that the cache could not take, less those padded since.
    credit: usize,
}

#[repr(C)]
struct Ends {
    top: *mut Slot,
    end: *mut Slot,
}

/// The table of a cache that serves no class. It is never written.
static NO_TABLE: Header = Header {
    longest_small: 0,
    shape: Shape::NONE,
    made_for: Shape::MIN_HEAP / 2,
    low_water: 0,
    credit: 0,
};

const _: () = assert!(size_of::<Ends>() == GRANULE);

/// Sole owner of a table of stacks. It points past the header, which saves the fast path an addition.
pub(crate) struct Cache(NonNull<Ends>);

/// The stack of one class, borrowed from its cache.
pub(crate) struct Stack<'a> {
    ends: &'a mut Ends,
    base: *mut Slot,
}

impl Cache {
    pub(crate) const NONE: Self = {
        let end = ptr::from_ref(&NO_TABLE).wrapping_add(1);
        Self(NonNull::new(end.cast_mut().cast()).unwrap())
    };

    /// The bytes of a table of `shape`.
    pub(crate) fn table_len(shape: Shape) -> usize {
        let slots: usize = SizeClass::first(shape.classes)
            .map(|class| shape.depth(class) + 1)
            .sum();
        charge(size_of::<Header>() + shape.classes * size_of::<Ends>() + slots * size_of::<Slot>())
    }

    /// An empty cache.
    ///
    /// # Safety
    /// `table` must be a block of [`table_len`](Self::table_len) bytes, now the cache's alone.
    pub(crate) unsafe fn new(table: NonNull<u8>, shape: Shape, made_for: usize) -> Self {
        let longest_small = shape.classes.min(SMALL_CLASSES) * GRANULE;
        // SAFETY: `table_len` counted the header, the ends, and each stack with its null.
        unsafe {
            let cache = Self(table.cast::<Header>().add(1).cast());
            cache.header_ptr().write(Header {
                longest_small,
                shape,
                made_for,
                low_water: usize::MAX,
                credit: 0,
            });
            let mut slot = cache.0.as_ptr().add(shape.classes).cast::<Slot>();
            for class in SizeClass::first(shape.classes) {
                slot.write(None);
                let top = slot.add(1);
                slot = top.add(shape.depth(class));
                cache.ends(class).write(Ends { top, end: slot });
            }
            cache
        }
    }

    #[inline]
    fn header_ptr(&self) -> NonNull<Header> {
        // SAFETY: a cache points just past a header.
        unsafe { self.0.cast::<Header>().sub(1) }
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: it is `NO_TABLE`, or `new` wrote it; nothing writes it while it is borrowed.
        unsafe { self.header_ptr().as_ref() }
    }

    /// # Safety
    /// The cache must serve the class.
    #[inline]
    unsafe fn ends(&self, class: SizeClass) -> *mut Ends {
        // SAFETY: the header is followed by an `Ends`, which is a granule, for each class.
        unsafe { self.0.as_ptr().byte_add(class.offset()) }
    }

    /// The table's block and its length, unless this is [`NONE`](Self::NONE).
    pub(crate) fn table(&self) -> Option<(NonNull<u8>, usize)> {
        let last = self.classes().checked_sub(1)?;
        // SAFETY: the cache serves the class.
        let end = unsafe { (*self.ends(SizeClass::at(last))).end };
        let start = self.header_ptr().cast::<u8>();
        Some((start, charge(end.addr() - start.addr().get())))
    }

    /// How many classes the cache serves.
    #[inline]
    pub(crate) fn classes(&self) -> usize {
        self.header().shape.classes
    }

    /// The size of heap that the cache suits, until it has doubled.
    #[inline]
    pub(crate) fn made_for(&self) -> usize {
        self.header().made_for
    }

    /// How far `live` bytes are above the fewest that this has been told of.
    #[inline]
    pub(crate) fn rise_to(&mut self, live: usize) -> usize {
        if live < self.header().low_water {
            self.update(|header| header.low_water = live);
        }
        if self.classes() == 0 {
            0
        } else {
            live - self.header().low_water
        }
    }

    pub(crate) fn forget_low_water(&mut self) {
        self.update(|header| header.low_water = usize::MAX);
    }

    #[inline]
    fn update(&mut self, f: impl FnOnce(&mut Header)) {
        if self.classes() > 0 {
            // SAFETY: a cache that serves a class has a table of its own.
            f(unsafe { self.header_ptr().as_mut() });
        }
    }

    /// Notes a medium block that was freed past the cache.
    #[inline]
    pub(crate) fn earn_credit(&mut self) {
        self.update(|header| header.credit = (header.credit + 1).min(MAX_CREDIT));
    }

    /// Whether frees have shown that one more medium block is worth padding.
    #[inline]
    pub(crate) fn spend_credit(&mut self) -> bool {
        let has_credit = self.header().credit > 0;
        self.update(|header| header.credit -= usize::from(has_credit));
        has_credit
    }

    #[inline]
    pub(crate) fn serves(&self, class: SizeClass) -> bool {
        class.index() < self.classes()
    }

    /// Whether `class`, which may come from any size, is a small class that the cache serves.
    #[inline]
    pub(crate) fn serves_small(&self, class: SizeClass) -> bool {
        class.offset() < self.header().longest_small
    }

    /// The latest block of `class`, if there is one and it has the alignment.
    ///
    /// # Safety
    /// The cache must serve the class.
    #[inline]
    pub(crate) unsafe fn pop(&mut self, class: SizeClass, align: usize) -> Option<NonNull<u8>> {
        // SAFETY: by *Stacked*, the slot below `top` is a block or the stack's null.
        unsafe {
            let ends = self.ends(class);
            let slot = (*ends).top.sub(1);
            let block = slot.read()?;
            if align > GRANULE {
                cold();
                if block.addr().get() & (align - 1) != 0 {
                    return None;
                }
            }
            (*ends).top = slot;
            Some(block)
        }
    }

    /// Keeps `block` if its stack has room, and returns whether it did.
    ///
    /// # Safety
    /// The cache must serve the class, and the block must be fit for it by *Stacked*.
    #[inline]
    pub(crate) unsafe fn push(&mut self, class: SizeClass, block: NonNull<u8>) -> bool {
        // SAFETY: a `top` that is not `end` is a slot of the stack.
        unsafe {
            let ends = self.ends(class);
            let top = (*ends).top;
            if top == (*ends).end {
                return false;
            }
            (*ends).top = top.add(1);
            top.write(Some(block));
            true
        }
    }

    /// The first slot of a class that the cache serves.
    fn base(&self, class: SizeClass) -> Option<*mut Slot> {
        self.serves(class)
            .then(|| match class.index().checked_sub(1) {
                // SAFETY: the cache serves the class below too, and the stacks follow each other.
                Some(below) => unsafe { (*self.ends(SizeClass::at(below))).end.add(1) },
                // SAFETY: the first stack follows the last `Ends` and a null.
                None => unsafe { self.0.as_ptr().add(self.classes()).cast::<Slot>().add(1) },
            })
    }

    /// The stack of `class`, if the cache serves it.
    #[inline]
    pub(crate) fn stack(&mut self, class: SizeClass) -> Option<Stack<'_>> {
        let base = self.base(class)?;
        // SAFETY: the cache serves the class, and is borrowed for as long as the stack.
        let ends = unsafe { &mut *self.ends(class) };
        Some(Stack { ends, base })
    }

    /// The blocks of `class`, once they are known to be neither null nor there twice.
    pub(crate) fn checked_blocks(&self, class: SizeClass) -> Result<&[NonNull<u8>], Corruption> {
        let slots = self.blocks(class);
        let is_sound = |slots: &[Slot]| {
            (0..slots.len()).all(|at| slots[at].is_some() && !slots[..at].contains(&slots[at]))
        };
        ensure(slots.is_some_and(is_sound), "Stacked", self.0.addr().get())?;
        let slots = slots.unwrap_or_default();
        // SAFETY: no slot is null, and one that is not has the layout of its pointer.
        Ok(unsafe { slice::from_raw_parts(slots.as_ptr().cast(), slots.len()) })
    }

    /// The blocks of `class`, or `None` if its stack is damaged.
    pub(crate) fn blocks(&self, class: SizeClass) -> Option<&[Slot]> {
        let Some(base) = self.base(class) else {
            return Some(&[]);
        };
        // SAFETY: the cache serves the class. The slots are read only once they are known to be
        // the stack's own.
        unsafe {
            let Ends { top, end } = self.ends(class).read();
            let depth = self.header().shape.depth(class);
            let in_place = base.wrapping_add(depth) == end && (base..=end).contains(&top);
            (in_place && top.is_aligned() && base.sub(1).read().is_none())
                .then(|| slice::from_raw_parts(base, top.offset_from_unsigned(base)))
        }
    }
}

impl Stack<'_> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        // SAFETY: by *Stacked*, `top` is in the stack that begins at `base`.
        unsafe { self.ends.top.offset_from_unsigned(self.base) }
    }

    /// Half the stack's depth: how many blocks move under one lock, so that a run of pushes or of
    /// pops must be as long again before the next move.
    #[inline]
    pub(crate) fn batch(&self) -> usize {
        // SAFETY: by *Stacked*, `end` ends the stack that begins at `base`.
        unsafe { self.ends.end.offset_from_unsigned(self.base) / 2 }
    }

    /// How many blocks move to or from the slabs at once. There is no lock to spread over them, so
    /// more would gain little speed, and make the calls that move them slow.
    #[inline]
    pub(crate) fn slab_batch(&self) -> usize {
        self.batch().div_ceil(2).min(16)
    }

    /// Lets `supply` write blocks to the first of up to `count` free slots, and say how many.
    ///
    /// # Safety
    /// `supply` must write as many as it says, each fit for the class by *Stacked*.
    #[inline]
    pub(crate) unsafe fn fill(
        &mut self,
        count: usize,
        supply: impl FnOnce(&mut [MaybeUninit<NonNull<u8>>]) -> usize,
    ) {
        let top = self.ends.top;
        // SAFETY: the slots from `top` to `end` are the stack's, and the caller fills those that
        // `top` then passes.
        unsafe {
            let count = count.min(self.ends.end.offset_from_unsigned(top));
            self.ends.top = top.add(supply(slice::from_raw_parts_mut(top.cast(), count)));
        }
    }

    /// The latest block that has the alignment, among the few on top.
    #[inline]
    pub(crate) fn take_aligned(&mut self, align: usize) -> Option<NonNull<u8>> {
        // SAFETY: by *Stacked*, the slots below `top` hold blocks. The top one fills the gap.
        unsafe {
            let depth = self.len().min(ALIGNED_DEPTH);
            let latest =
                slice::from_raw_parts_mut(self.ends.top.sub(depth).cast::<NonNull<u8>>(), depth);
            let top = *latest.last()?;
            let slot = latest
                .iter_mut()
                .rfind(|block| block.addr().get() & (align - 1) == 0)?;
            self.ends.top = self.ends.top.sub(1);
            Some(mem::replace(slot, top))
        }
    }

    /// Moves the latest blocks to the first of `slots`, in their order, and returns how many.
    #[inline]
    pub(crate) fn pop_into(&mut self, slots: &mut [MaybeUninit<NonNull<u8>>]) -> usize {
        let count = slots.len().min(self.len());
        // SAFETY: by *Stacked*, the `count` slots below `top` hold blocks.
        unsafe {
            self.ends.top = self.ends.top.sub(count);
            ptr::copy_nonoverlapping(self.ends.top.cast(), slots.as_mut_ptr(), count);
        }
        count
    }

    /// Keeps all of `blocks` if there is room for them all, and returns whether it did.
    ///
    /// # Safety
    /// They must be fit for the class by *Stacked*.
    #[inline]
    pub(crate) unsafe fn push_all(&mut self, blocks: &[NonNull<u8>]) -> bool {
        // SAFETY: the slots from `top` to `end` are the stack's.
        unsafe {
            let fits = blocks.len() <= self.ends.end.offset_from_unsigned(self.ends.top);
            if fits {
                ptr::copy_nonoverlapping(blocks.as_ptr(), self.ends.top.cast(), blocks.len());
                self.ends.top = self.ends.top.add(blocks.len());
            }
            fits
        }
    }

    /// Hands up to `count` of the latest blocks to `take`, and forgets them.
    #[inline]
    pub(crate) fn drain(&mut self, count: usize, take: impl FnOnce(&mut [NonNull<u8>])) {
        let count = count.min(self.len());
        // SAFETY: by *Stacked*, the `count` slots below `top` hold blocks.
        unsafe {
            self.ends.top = self.ends.top.sub(count);
            take(slice::from_raw_parts_mut(self.ends.top.cast(), count));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::class::MEDIUM_MAX;

    #[test]
    fn every_stack_of_every_shape_moves_a_block_or_more_at_once() {
        for total in (Shape::MIN_HEAP.ilog2()..30).map(|log2| 1 << log2) {
            let shape = Shape::for_heap(total, MEDIUM_MAX);
            let mut table = vec![0usize; Cache::table_len(shape) / size_of::<usize>()];
            // SAFETY: the table is long enough, and outlives the cache.
            let mut cache = unsafe { Cache::new(NonNull::from(&mut *table).cast(), shape, total) };
            for class in SizeClass::first(shape.classes) {
                let stack = cache.stack(class).unwrap();
                assert!((1..=stack.batch()).contains(&stack.slab_batch()));
            }
        }
    }
}
