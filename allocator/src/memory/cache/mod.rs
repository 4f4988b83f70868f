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

use core::mem::MaybeUninit;

pub(crate) use self::shape::Shape;
use super::block::{Batch, Block};
use crate::base::*;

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
    history: History,
}

/// What a heap remembers of how its cache has fared. It is here so that a tiny heap needs no room.
pub(crate) struct History {
    /// The fewest live bytes that the heap has been seen with since the stacks were last emptied.
    pub(crate) low_water: usize,
    /// Medium blocks lately freed that the cache could not take, less those padded since.
    pub(crate) credit: usize,
}

const NO_HISTORY: History = History {
    low_water: usize::MAX,
    credit: 0,
};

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
    history: NO_HISTORY,
};

const _: () = assert!(size_of::<Ends>() == GRANULE);

/// Sole owner of a table of stacks. It points past the header, which saves the fast path an addition.
pub(crate) struct Cache(NonNull<Ends>);

// SAFETY: the table and its blocks are the cache's alone, or it is never written.
unsafe impl Send for Cache {}

/// The stack of one class, borrowed from its cache.
pub(crate) struct Stack<'a> {
    ends: &'a mut Ends,
    base: *mut Slot,
    class: SizeClass,
}

impl Cache {
    pub(crate) const NONE: Self = {
        let end = ptr::from_ref(&NO_TABLE).wrapping_add(1);
        Self(NonNull::new(end.cast_mut().cast()).unwrap())
    };

    /// The bytes of a table of `shape`.
    fn len_for(shape: Shape) -> usize {
        let slots: usize = SizeClass::first(shape.classes)
            .map(|class| shape.depth(class) + 1)
            .sum();
        charge(size_of::<Header>() + shape.classes * size_of::<Ends>() + slots * size_of::<Slot>())
    }

    /// An empty cache, in the block that `allocate` gives for the layout that it is given.
    pub(crate) fn new(
        shape: Shape,
        (made_for, align): (usize, usize),
        allocate: impl FnOnce(Layout) -> Option<Block>,
    ) -> Option<Self> {
        let len = Self::len_for(shape);
        let table = allocate(Layout::from_size_align(len, align).ok()?)?;
        let table = (table.size() == len).then(|| table.into_raw())?;
        let longest_small = shape.classes.min(SMALL_CLASSES) * GRANULE;
        // SAFETY: the block is *Unique*, and `len_for` counted the header, the ends, and each stack
        // with its null.
        unsafe {
            let cache = Self(table.cast::<Header>().add(1).cast());
            cache.header_ptr().write(Header {
                longest_small,
                shape,
                made_for,
                history: NO_HISTORY,
            });
            let mut slot = cache.0.as_ptr().add(shape.classes).cast::<Slot>();
            for class in SizeClass::first(shape.classes) {
                slot.write(None);
                let top = slot.add(1);
                slot = top.add(shape.depth(class));
                cache.ends(class).write(Ends { top, end: slot });
            }
            Some(cache)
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

    /// The bytes of the table, which is none for [`NONE`](Self::NONE).
    pub(crate) fn table_len(&self) -> usize {
        self.classes().checked_sub(1).map_or(0, |last| {
            // SAFETY: the cache serves the class.
            let end = unsafe { (*self.ends(SizeClass::at(last))).end };
            charge(end.addr() - self.header_ptr().addr().get())
        })
    }

    /// The table's block, unless this is [`NONE`](Self::NONE). Blocks that are still in it leak.
    pub(crate) fn into_table(self) -> Option<Block> {
        let len = Some(self.table_len()).filter(|&len| len > 0)?;
        // SAFETY: `new` was given this block, and the cache ends here.
        Some(unsafe { Block::new(self.header_ptr().cast(), len) })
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

    #[inline]
    pub(crate) fn history(&mut self) -> Option<&mut History> {
        // SAFETY: a cache that serves a class has a table of its own.
        (self.classes() > 0).then(|| unsafe { &mut self.header_ptr().as_mut().history })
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

    /// The latest small block for `layout`, if there is one and it has the alignment.
    #[inline]
    pub(crate) fn pop_small(&mut self, layout: Layout) -> Option<Block> {
        let class = SizeClass::small(layout.size());
        // SAFETY: the cache serves the class, which is the layout's.
        let pop = |cache: &mut Self| unsafe { cache.pop(class, layout.size(), layout.align()) };
        self.serves_small(class).then(|| pop(self))?
    }

    /// The same for a medium block.
    #[inline]
    pub(crate) fn pop_medium(&mut self, layout: Layout) -> Option<Block> {
        let class = is_medium(layout.size()).then(|| SizeClass::medium(layout.size()))?;
        // SAFETY: the cache serves the class, which is the layout's.
        (self.serves(class)).then(|| unsafe { self.pop(class, layout.size(), layout.align()) })?
    }

    /// The latest block of `class`.
    #[inline]
    pub(crate) fn pop_any(&mut self, class: SizeClass) -> Option<Block> {
        let len = match COMPACT {
            true => class.small_len(),
            false => class.len(),
        };
        // SAFETY: the cache serves the class. That of a microcontroller serves only small ones.
        (self.serves(class)).then(|| unsafe { self.pop(class, len, 1) })?
    }

    /// # Safety
    /// The cache must serve the class, and that must be the class of `size`.
    #[inline(always)]
    unsafe fn pop(&mut self, class: SizeClass, size: usize, align: usize) -> Option<Block> {
        // SAFETY: by *Stacked*, the slot below `top` is the stack's null, or a block of the class.
        unsafe {
            let ends = self.ends(class);
            let slot = (*ends).top.sub(1);
            let start = slot.read()?;
            if align > GRANULE {
                cold();
                if start.addr().get() & (align - 1) != 0 {
                    return None;
                }
            }
            (*ends).top = slot;
            Some(Block::new(start, size))
        }
    }

    /// The latest block for `layout` that has the alignment, among the few on top of its stack.
    #[inline]
    pub(crate) fn take(&mut self, layout: Layout) -> Option<Block> {
        let stack = self.stack(SizeClass::of(layout.size())?)?;
        let (depth, top) = (stack.len().min(ALIGNED_DEPTH), stack.ends.top);
        // SAFETY: by *Stacked*, the slots below `top` hold blocks.
        let latest = unsafe { slice::from_raw_parts_mut(top.sub(depth).cast(), depth) };
        let last: NonNull<u8> = *latest.last()?;
        let is_aligned = |start: &&mut NonNull<u8>| start.addr().get() & (layout.align() - 1) == 0;
        let start = mem::replace(latest.iter_mut().rfind(is_aligned)?, last);
        stack.ends.top = top.wrapping_sub(1);
        // SAFETY: the block is as long as the layout's class, and the last one has filled its slot.
        Some(unsafe { Block::new(start, layout.size()) })
    }

    /// Keeps `block` if it is small and its stack has room. Otherwise it comes back.
    #[inline]
    pub(crate) fn push_small(&mut self, block: Block) -> Result<(), Block> {
        let class = SizeClass::small(block.size());
        match self.serves_small(class) {
            // SAFETY: the cache serves the class, and by *Measured* the block is as long as it.
            true => unsafe { self.push_to(class, block) },
            false => Err(block),
        }
    }

    /// Keeps `block` if it is as long as its class and that stack has room.
    #[inline]
    pub(crate) fn push(&mut self, block: Block) -> Result<(), Block> {
        let size = block.size();
        let is_whole = |_: &_| size <= SMALL_MAX || medium_len(size) == size;
        match SizeClass::of(size).filter(is_whole) {
            // SAFETY: the cache serves the class, and by *Measured* the block is as long as it.
            Some(class) if self.serves(class) => unsafe { self.push_to(class, block) },
            _ => Err(block),
        }
    }

    /// # Safety
    /// The cache must serve the class, and the block must be as long as it.
    #[inline(always)]
    pub(super) unsafe fn push_to(&mut self, class: SizeClass, block: Block) -> Result<(), Block> {
        // SAFETY: a `top` that is not `end` is a slot of the stack. The caller keeps *Stacked*.
        unsafe {
            let ends = self.ends(class);
            let top = (*ends).top;
            if top == (*ends).end {
                return Err(block);
            }
            (*ends).top = top.add(1);
            top.write(Some(block.into_raw()));
        }
        Ok(())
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
        Some(Stack { ends, base, class })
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
    pub(crate) fn class(&self) -> SizeClass {
        self.class
    }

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
    pub(super) unsafe fn fill(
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

    /// Keeps all of `batch` if it is of this class and there is room. Otherwise it comes back.
    #[inline]
    pub(crate) fn push_all<'b>(&mut self, batch: Batch<'b>) -> Result<(), Batch<'b>> {
        let (Ends { top, end }, count) = (&mut *self.ends, batch.count());
        // SAFETY: by *Stacked*, `top` is in the stack that `end` ends.
        if batch.class != self.class || count > unsafe { end.offset_from_unsigned(*top) } {
            return Err(batch);
        }
        // SAFETY: the slots from `top` are the stack's, and the batch owns blocks of its class.
        unsafe { ptr::copy_nonoverlapping(batch.starts.as_ptr(), top.cast(), count) };
        *top = top.wrapping_add(count);
        Ok(())
    }

    /// Keeps `block`, which leaks unless it is as long as the class and there is room.
    pub(crate) fn push(&mut self, block: Block) {
        let (class, is_fit) = (self.class, block.len() == self.class.len());
        let starts = &mut [block.into_raw()];
        let is_kept = is_fit && self.push_all(Batch { starts, class }).is_ok();
        debug_assert!(is_kept);
    }

    /// Takes out up to `count` of the latest blocks.
    #[inline]
    pub(crate) fn drain(&mut self, count: usize) -> Batch<'_> {
        let (count, class) = (count.min(self.len()), self.class);
        self.ends.top = self.ends.top.wrapping_sub(count);
        // SAFETY: by *Stacked*, these slots hold blocks. The stack is borrowed for as long as they.
        let starts = unsafe { slice::from_raw_parts_mut(self.ends.top.cast(), count) };
        Batch { starts, class }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::MEDIUM_MAX;

    #[test]
    fn every_stack_of_every_shape_moves_a_block_or_more_at_once() {
        for total in (Shape::MIN_HEAP.ilog2()..30).map(|log2| 1 << log2) {
            let shape = Shape::for_heap(total, MEDIUM_MAX);
            let mut table = vec![0u128; Cache::len_for(shape).div_ceil(16)];
            let start = NonNull::from(&mut *table).cast();
            // SAFETY: the table is long enough, outlives the cache, and goes to no heap.
            let block = |layout: Layout| Some(unsafe { Block::new(start, layout.size()) });
            let mut cache = Cache::new(shape, (total, 1), block).unwrap();
            for class in SizeClass::first(shape.classes) {
                let stack = cache.stack(class).unwrap();
                assert!((1..=stack.batch()).contains(&stack.slab_batch()));
            }
        }
    }
}
