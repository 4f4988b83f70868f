//! A stack of free blocks for each size class: the fast path is one push or one pop.
//!
//! ```text
//! table   | header | top, end | top, end | ... |        exact classes, then medium ones
//!
//! slots   | null | block | block | . | . | tail |
//!                                ^top    ^end
//! ```
//!
//! The stacks are arrays of pointers, not lists, so the blocks themselves are never touched: they
//! may be cold, or in another CPU's cache. On a microcontroller the slots are *fixed*: they follow
//! the table, and have no tail. Elsewhere they are *loose*: each class's are a block of the heap, as
//! deep as that class has needed. All of it goes back when memory is short.
//!
//! # Invariants
//! - **Stacked**: each stack's slots follow a null. Those below `top` hold blocks that nothing else
//!   uses, each as long as the class.

mod ends;
#[cfg(target_has_atomic = "ptr")]
pub(crate) mod of_cpu;
mod shape;
mod stack;

use self::ends::{Ends, NO_SLOTS, SCALE};
pub(crate) use self::shape::Shape;
pub(crate) use self::stack::Stack;
use self::stack::Tail;
use super::block::Block;
use crate::base::*;
use crate::guard::{Guard, Hooks, SEALED};

type Slot = Option<NonNull<u8>>;

#[repr(C)]
struct Header {
    /// It comes first, as a CPU's cache has no use for it, and an orphan needs room for a link.
    history: History,
    /// The shape's own, or none once the cache is closed.
    longest_exact: usize,
    shape: Shape,
    /// The complement of each of those two.
    seals: [[usize; 2]; SEALED as usize],
}

/// What a heap remembers of how its cache has fared. It is here so that a tiny heap needs no room.
pub(crate) struct History {
    /// Bytes that may yet be cut from the runs before the heap takes stock.
    pub(crate) until_review: usize,
    /// The fewest live bytes that a review has seen since the stacks were last emptied.
    pub(crate) low_water: usize,
    /// Reviews that are to pass before the heap is taken to have memory to spare again.
    pub(crate) wariness: u16,
    /// Long blocks lately freed that the cache could not take, less those padded since.
    pub(crate) credit: u8,
    /// Reviews that are to pass before idle stacks are emptied again: the most while that goes on.
    /// Blocks that were wanted after all are then not cut again and again.
    pub(crate) truce: u8,
    /// Bytes of the cached blocks that are too long for a CPU's cache.
    pub(crate) long_bytes: usize,
    /// A bit for the classes that have missed, which share them in turn.
    missed: usize,
}

impl History {
    /// Notes that the stacks have been emptied, with `used` bytes live.
    #[inline]
    pub(crate) fn emptied(&mut self, used: usize) {
        self.low_water = used;
        if !COMPACT {
            self.truce = self.truce.min(u8::MAX - 1);
        }
    }

    /// Notes a miss of `class`, and returns whether it may have had one before.
    #[inline]
    pub(crate) fn has_missed(&mut self, class: SizeClass) -> bool {
        let (before, bit) = (self.missed, 1 << (class.index() % usize::BITS as usize));
        self.missed |= bit;
        before & bit != 0
    }
}

impl Header {
    const fn seals(longest_exact: usize, shape: Shape) -> [[usize; 2]; SEALED as usize] {
        [[!longest_exact, !shape.digest()]; SEALED as usize]
    }

    const fn new(shape: Shape) -> Self {
        Self {
            seals: Self::seals(shape.longest_exact, shape),
            longest_exact: shape.longest_exact,
            shape,
            history: History {
                until_review: 0,
                low_water: usize::MAX,
                wariness: 0,
                credit: 0,
                truce: 0,
                long_bytes: 0,
                missed: 0,
            },
        }
    }
}

/// The table of a cache that serves no class. It is never written.
static NO_TABLE: Header = Header::new(Shape::NONE);

const _: () = assert!(size_of::<Tail>() <= WORD);
const _: () = assert!(size_of::<History>() >= size_of::<Link>() + WORD);

/// Sole owner of a table of stacks. It points past the header, which saves the fast path an addition.
pub(crate) struct Cache(NonNull<Ends>);

// SAFETY: the table and its blocks are the cache's alone, or it is never written.
unsafe impl Send for Cache {}

impl Cache {
    pub(crate) const NONE: Self = {
        let end = ptr::from_ref(&NO_TABLE).wrapping_add(1);
        Self(NonNull::new(end.cast_mut().cast()).unwrap())
    };

    /// The bytes of a table of `shape`.
    fn len_for(shape: Shape) -> usize {
        let fixed = shape.classes().filter(|_| COMPACT);
        let slots: usize = fixed.map(|class| shape.depth(class) + 1).sum();
        charge(size_of::<Header>() + SCALE * (shape.class_count() * GRANULE + slots * WORD))
    }

    /// An empty cache, in the block that `allocate` gives for the layout that it is given.
    pub(crate) fn new(
        shape: Shape,
        align: usize,
        allocate: impl FnOnce(Layout) -> Option<Block>,
    ) -> Option<Self> {
        let len = Self::len_for(shape);
        let table = allocate(Layout::from_size_align(len, align).ok()?)?;
        let table = (table.size() == len).then(|| table.into_raw())?;
        // SAFETY: the block is *Unique*, and `len_for` counted the header, the ends, and each fixed
        // stack with its null.
        unsafe {
            let cache = Self(table.cast::<Header>().add(1).cast());
            cache.header_ptr().write(Header::new(shape));
            let mut slot = cache.0.as_ptr().add(shape.class_count()).cast::<Slot>();
            for (at, class) in shape.classes().enumerate() {
                let (mut first, mut depth) = (NO_SLOTS, 0);
                if COMPACT {
                    slot.write(None);
                    (first, depth) = (slot.add(1), shape.depth(class));
                    slot = slot.add(SCALE * (1 + depth));
                }
                Ends::write(cache.0.as_ptr().add(at), first, depth);
            }
            Some(cache)
        }
    }

    #[inline]
    fn header_ptr(&self) -> NonNull<Header> {
        // SAFETY: a cache points just past a header.
        unsafe { self.0.cast::<Header>().sub(1) }
    }

    #[inline(always)]
    fn unvetted_header(&self) -> &Header {
        // SAFETY: it is `NO_TABLE`, or `new` wrote it; nothing writes it while it is borrowed.
        unsafe { self.header_ptr().as_ref() }
    }

    /// A table whose header is damaged counts as none, and so leaks once another takes its place.
    #[inline]
    fn header(&self) -> &Header {
        let header = self.unvetted_header();
        if SEALED && header.seals != Header::seals(header.longest_exact, header.shape) {
            Guard::alarm(self.header_ptr().addr().get());
            return &NO_TABLE;
        }
        header
    }

    #[inline]
    fn header_mut(&mut self) -> Option<&mut Header> {
        // SAFETY: the table is the cache's own.
        (self.has_table()).then(|| unsafe { self.header_ptr().as_mut() })
    }

    #[inline]
    pub(crate) fn has_table(&self) -> bool {
        self.shape().longest_exact > 0
    }

    #[inline]
    pub(crate) fn shape(&self) -> Shape {
        self.header().shape
    }

    /// The classes that have a stack.
    pub(crate) fn classes(&self) -> impl DoubleEndedIterator<Item = SizeClass> + use<> {
        self.shape().classes()
    }

    #[inline]
    pub(crate) fn is_wary(&self) -> bool {
        self.header().history.wariness > 0
    }

    #[inline]
    pub(crate) fn history(&mut self) -> Option<&mut History> {
        self.header_mut().map(|header| &mut header.history)
    }

    /// Takes and gives no more blocks but through [`stack`](Self::stack), so that it can be emptied
    /// in steps.
    pub(crate) fn close(&mut self) {
        if let Some(header) = self.header_mut() {
            (header.longest_exact, header.seals) = (0, Header::seals(0, header.shape));
        }
    }

    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.header().longest_exact > 0
    }

    /// The exact class of any `size`, if the cache serves it.
    #[inline]
    pub(crate) fn exact_class(&self, size: usize) -> Option<SizeClass> {
        let Header {
            longest_exact,
            seals,
            ..
        } = self.unvetted_header();
        let is_whole = || seals.iter().all(|it| it[0] == !longest_exact);
        Some(SizeClass::exact(size)).filter(|class| class.offset() < *longest_exact && is_whole())
    }

    /// The medium class of any `size`, if the cache serves it.
    #[inline]
    pub(crate) fn medium_class(&self, size: usize) -> Option<SizeClass> {
        let class = (!COMPACT && is_medium(size)).then(|| SizeClass::medium(size))?;
        let has_stack = class.index() - EXACT_MAX / GRANULE < self.shape().medium_classes.into();
        (has_stack && self.is_open()).then_some(class)
    }

    /// The class whose stack has blocks for `size`, if there is one.
    #[inline]
    pub(crate) fn class_of(&self, size: usize) -> Option<SizeClass> {
        (self.exact_class(size.max(1))).or_else(|| self.medium_class(size))
    }

    /// The place in the table of a class that is exact, or else medium.
    #[inline(always)]
    fn ends(&self, class: SizeClass, is_exact: bool) -> *mut Ends {
        let offset = match COMPACT || is_exact {
            true => class.offset(),
            false => class.offset() - EXACT_MAX + self.shape().longest_exact,
        };
        self.0.as_ptr().wrapping_byte_add(SCALE * offset)
    }

    /// The latest block of the exact class of `layout`, if there is one and it has the alignment.
    #[cfg_attr(target_pointer_width = "64", inline(always))]
    #[cfg_attr(not(target_pointer_width = "64"), inline)]
    pub(crate) fn pop_exact(&mut self, layout: Layout) -> Option<Block> {
        let ends = self.ends(self.exact_class(layout.size())?, true);
        // SAFETY: the cache serves the class, which is the layout's.
        unsafe { Self::pop(ends, layout.size(), layout.align()) }
    }

    /// The same for its medium class.
    #[inline]
    pub(crate) fn pop_medium(&mut self, layout: Layout) -> Option<Block> {
        let ends = self.ends(self.medium_class(layout.size())?, false);
        // SAFETY: the cache serves the class, which is the layout's.
        unsafe { Self::pop(ends, layout.size(), layout.align()) }
    }

    /// The latest block of `class`, even if the cache is closed.
    #[inline]
    pub(crate) fn pop_any(&mut self, class: SizeClass) -> Option<Block> {
        let ends = self.ends_of(class)?;
        let len = if COMPACT {
            class.exact_len()
        } else {
            class.len()
        };
        // SAFETY: the class has these ends. Firmware has only exact classes.
        unsafe { Self::pop(ends, len, 1) }
    }

    /// # Safety
    /// `ends` must be those of a class of `size`, and the caller must have their cache.
    #[inline(always)]
    unsafe fn pop(ends: *mut Ends, size: usize, align: usize) -> Option<Block> {
        // SAFETY: by *Stacked*, the slot below `top` is the stack's null, or a block of the class.
        unsafe {
            let ends = &mut *ends;
            ends.vet_seal().then_some(())?;
            let Some(start) = ends.top.sub(1).read() else {
                ends.vet_null();
                return None;
            };
            ends.vet_top(1).then_some(())?;
            if align > GRANULE {
                cold();
                if start.addr().get() & (align - 1) != 0 {
                    return None;
                }
            }
            ends.move_top(-1);
            Some(Block::new(start, size))
        }
    }

    /// The latest block for `layout` that has the alignment, among the few on top of its stack.
    #[inline]
    pub(crate) fn take(&mut self, layout: Layout) -> Option<Block> {
        let start = self.stack(self.class_of(layout.size())?)?.take(layout)?;
        // SAFETY: by *Stacked*, the block is as long as the layout's class.
        Some(unsafe { Block::new(start, layout.size()) })
    }

    /// Keeps `block` if its exact class has a stack with room. Otherwise it comes back.
    #[inline]
    pub(crate) fn push_exact(&mut self, block: Block) -> Result<(), Block> {
        match self.exact_class(block.size()) {
            // SAFETY: the cache serves the class, and by *Measured* the block is as long as it.
            Some(class) => unsafe { Self::push_to(self.ends(class, true), block) },
            None => Err(block),
        }
    }

    /// The same for its medium class.
    ///
    /// # Safety
    /// The block must be as long as that.
    #[inline(always)]
    pub(super) unsafe fn push_medium(&mut self, block: Block) -> Result<(), Block> {
        match self.medium_class(block.size()) {
            // SAFETY: the cache serves the class, and the caller's promise.
            Some(class) => unsafe { Self::push_to(self.ends(class, false), block) },
            None => Err(block),
        }
    }

    /// Keeps `block` if its size is the length of a class whose stack has room.
    #[inline]
    pub(crate) fn push(&mut self, block: Block) -> Result<(), Block> {
        match block.size() {
            // SAFETY: by *Measured*, the block is as long as its size.
            size if size > SMALL_MAX && medium_len(size) == size => unsafe {
                self.push_medium(block)
            },
            _ => self.push_exact(block),
        }
    }

    /// # Safety
    /// `ends` must be those of a class that the block is as long as, and the caller must have their
    /// cache.
    #[inline(always)]
    unsafe fn push_to(ends: *mut Ends, block: Block) -> Result<(), Block> {
        // SAFETY: a `top` that is not `end` is a slot of the stack. The caller keeps *Stacked*.
        unsafe {
            let ends = &mut *ends;
            if !ends.vet_seal() || ends.top == ends.end {
                return Err(block);
            }
            ends.push(block.into_raw());
        }
        Ok(())
    }

    /// The ends of the stack of `class`, if there is one.
    #[inline(always)]
    fn ends_of(&self, class: SizeClass) -> Option<*mut Ends> {
        let (shape, ends) = (self.shape(), self.ends(class, class.is_exact()));
        let at = (ends.addr() - self.0.addr().get()) / size_of::<Ends>();
        let is_served = match class.is_exact() {
            true => class.offset() < shape.longest_exact,
            false => !COMPACT && at < shape.class_count(),
        };
        is_served.then_some(ends)
    }

    /// The same, with its depth, unless it is damaged.
    #[inline(always)]
    fn find(&self, class: SizeClass) -> Option<(*mut Ends, usize)> {
        let place = self.ends_of(class)?;
        // SAFETY: the class has its ends.
        let ends = Some(unsafe { &*place }).filter(|ends| ends.is_whole())?;
        let depth = ends.depth().unwrap_or_else(|| match COMPACT {
            true => self.shape().depth(class),
            // SAFETY: loose slots are followed by their tail.
            false => unsafe { (*ends.end.cast::<Tail>()).depth.into() },
        });
        Some((place, depth))
    }

    /// The stack of `class`, if there is one.
    #[inline(always)]
    pub(crate) fn stack(&mut self, class: SizeClass) -> Option<Stack<'_>> {
        // SAFETY: the class has its ends, and the cache is borrowed.
        SEALED.then(|| self.ends_of(class).map(|ends| unsafe { (*ends).vet() }));
        let (ends, depth) = self.find(class)?;
        Some(Stack {
            // SAFETY: the class has its ends, and the cache is borrowed for as long as the stack.
            ends: unsafe { &mut *ends },
            depth,
            class,
        })
    }

    /// The bytes of the blocks in loose stacks, and how many of them are [idle](Stack::idle_bytes).
    #[inline]
    pub(crate) fn review(&mut self) -> (usize, usize) {
        let (shape, mut cached, mut idle) = (self.shape(), 0, 0usize);
        for at in 0..shape.class_count() * usize::from(!COMPACT) {
            // SAFETY: the table has the ends of so many classes.
            if unsafe { self.0.add(at).as_ref() }.end != NO_SLOTS
                && let Some(mut stack) = self.stack(shape.class_at(at))
            {
                cached += stack.len() * stack.class().len();
                idle = idle.saturating_add(stack.idle_bytes());
            }
        }
        (cached, idle)
    }

    /// The bytes of the table and of any loose slots.
    pub(crate) fn overhead(&self) -> usize {
        let loose = self.classes().filter(|_| !COMPACT);
        let depths = loose.filter_map(|class| Some(self.find(class)?.1));
        let table = self.has_table().then(|| Self::len_for(self.shape()));
        table.unwrap_or(0) + depths.map(stack::loose_len).sum::<usize>()
    }

    /// The table's block, unless this is [`NONE`](Self::NONE). All that it points at leaks.
    pub(crate) fn into_table(self) -> Option<Block> {
        let len = self.has_table().then(|| Self::len_for(self.shape()))?;
        // SAFETY: `new` was given this block, and the cache ends here.
        Some(unsafe { Block::new(self.header_ptr().cast(), len) })
    }

    /// Whether all loose slots lie where `is_held` says that there is memory. Until they are known
    /// to, an audit must not read them.
    pub(crate) fn is_anchored(&self, is_held: impl Fn(Range<usize>) -> bool) -> bool {
        let mut loose = self.classes().filter(|_| !COMPACT);
        loose.all(|class| {
            // SAFETY: the class has its ends.
            let end = unsafe { (*self.ends(class, class.is_exact())).end };
            let reaches = |depth: usize| {
                let null = end.addr().wrapping_sub((depth + 1) * WORD);
                end.is_aligned() && is_held(null..end.addr().wrapping_add(WORD))
            };
            end == NO_SLOTS || reaches(0) && self.find(class).is_some_and(|it| reaches(it.1))
        })
    }

    /// The blocks of `class`, once they are known to be neither null nor there twice.
    pub(crate) fn checked_blocks(&self, class: SizeClass) -> Result<&[NonNull<u8>], Corruption> {
        // A filter spares most blocks of a deep stack the comparison with all that are below them.
        let mut seen = [0u32; if COMPACT { 1 } else { 256 }];
        let is_sound = |slots: &[Slot]| {
            slots.iter().enumerate().all(|(at, slot)| {
                let hash = (slot.map_or(0, |it| it.addr().get()) as u32).wrapping_mul(0x9e37_79b9);
                let (word, bit) = ((hash >> 24) as usize % seen.len(), 1 << (hash >> 19 & 31));
                let is_new = seen[word] & bit == 0;
                seen[word] |= bit;
                slot.is_some() && (is_new || !slots[..at].contains(slot))
            })
        };
        let slots = self.blocks(class);
        ensure(slots.is_some_and(is_sound), "Stacked", self.0.addr().get())?;
        let slots = slots.unwrap_or_default();
        // SAFETY: no slot is null, and one that is not has the layout of its pointer.
        Ok(unsafe { slice::from_raw_parts(slots.as_ptr().cast(), slots.len()) })
    }

    /// The blocks of `class`, or `None` if its stack is damaged.
    pub(crate) fn blocks(&self, class: SizeClass) -> Option<&[Slot]> {
        let Some((ends, depth)) = self.find(class) else {
            return Some(&[]);
        };
        // SAFETY: the class has its ends. The slots are read only once they are known to be the
        // stack's own.
        unsafe {
            let Ends { top, end, .. } = *ends;
            let base = end.wrapping_sub(depth);
            let in_place = (base..=end).contains(&top);
            (in_place && top.is_aligned() && base.sub(1).read().is_none())
                .then(|| slice::from_raw_parts(base, top.offset_from_unsigned(base)))
        }
    }
}
