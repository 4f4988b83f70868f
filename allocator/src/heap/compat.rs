//! The methods that `linked_list_allocator`'s `Heap` has, with its meanings.

use core::mem::MaybeUninit;

use super::Heap;
use crate::base::*;
use crate::memory::Advice;
use crate::platform::NoAdvice;

// Were these not `#[inline]`, this crate would compile a whole heap, and then its user would again.
// But a microcontroller's build for size shares this crate's copy, and is smaller for it.
impl Heap {
    /// A heap with no memory: every request fails until it is given some.
    pub const fn empty() -> Self {
        Self::with_advice(NoAdvice)
    }

    /// A heap over one region.
    ///
    /// # Panics
    /// As [`init`](Self::init) does.
    ///
    /// # Safety
    /// As for `init`.
    #[cfg_attr(target_pointer_width = "64", inline)]
    pub unsafe fn new(heap_bottom: *mut u8, heap_size: usize) -> Self {
        let mut heap = Self::empty();
        // SAFETY: the caller's promise.
        unsafe { heap.init(heap_bottom, heap_size) };
        heap
    }

    /// A heap over `mem`.
    ///
    /// # Panics
    /// As [`init`](Self::init) does.
    #[cfg_attr(target_pointer_width = "64", inline)]
    pub fn from_slice(mem: &'static mut [MaybeUninit<u8>]) -> Self {
        let mut heap = Self::empty();
        heap.init_from_slice(mem);
        heap
    }

    /// Gives the heap `mem` as its `init` region.
    ///
    /// # Panics
    /// If it has one already, and as [`init`](Self::init) does.
    #[cfg_attr(target_pointer_width = "64", inline)]
    pub fn init_from_slice(&mut self, mem: &'static mut [MaybeUninit<u8>]) {
        assert!(!self.has_init_region(), "the heap is already initialised");
        // SAFETY: the bytes are exclusive and live for ever, and there is no advice to govern them.
        unsafe { self.init(mem.as_mut_ptr().cast(), mem.len()) }
    }
}

impl<A: Advice> Heap<A> {
    fn has_init_region(&self) -> bool {
        self.arena.engine.init_region().1 > 0
    }

    /// Gives the heap its `init` region: the one that [`extend`](Self::extend) lengthens.
    ///
    /// It may have any alignment. 100 bytes can serve a block; fewer serve once they are extended.
    /// Only a few words at the bottom and the top are written. A second call makes the heap forget
    /// all its regions and blocks. Pages that are volatile stay so, and can't be given again.
    ///
    /// # Panics
    /// If fewer than two words are left once the start is aligned to one.
    ///
    /// # Safety
    /// The bytes must be valid to read and write, and the heap's alone, for as long as it or any of
    /// its blocks is in use. They need not be initialised. The heap's advice, if it takes any, must
    /// [govern](crate::PageAdvice#words) them.
    pub unsafe fn init(&mut self, heap_bottom: *mut u8, heap_size: usize) {
        let gap = gap_to(heap_bottom.addr(), WORD);
        assert!(
            heap_size >= gap + GRANULE,
            "a heap needs at least two aligned words"
        );
        if self.has_init_region() {
            self.arena.reset();
        }
        let (start, len) = (heap_bottom.wrapping_add(gap), heap_size - gap);
        // SAFETY: the caller's promise, and the heap now has no `init` region.
        unsafe { self.arena.engine.set_init_region(start, len) }
    }

    /// Lengthens the `init` region by the `by` bytes at [`top`](Self::top). They merge with the
    /// free bytes below them.
    ///
    /// A little of them goes to metadata. If `by` is [`region_size_for`](crate::region_size_for) a
    /// layout, that layout then fits.
    ///
    /// All calls together take time in proportion to the bytes that they add. Now and then one moves
    /// the region's maps, which are a 124th of the part that has been used.
    ///
    /// # Panics
    /// If the heap has no `init` region.
    ///
    /// # Safety
    /// As for [`init`](Self::init), and the pointer given there must be valid for these bytes too.
    pub unsafe fn extend(&mut self, by: usize) {
        assert!(self.has_init_region(), "tried to extend an empty heap");
        let (start, len) = self.arena.engine.init_region();
        // SAFETY: the caller's promise.
        unsafe { self.arena.engine.set_init_region(start, len + by) }
    }

    /// [`allocate`](Self::allocate), under the name that `linked_list_allocator` has for it. The
    /// block is a good fit, not the lowest one.
    ///
    /// # Errors
    /// When `allocate` fails.
    #[inline]
    #[allow(
        clippy::result_unit_err,
        reason = "the signature is linked_list_allocator's"
    )]
    pub fn allocate_first_fit(&mut self, layout: Layout) -> Result<NonNull<u8>, ()> {
        self.allocate(layout).map_err(drop)
    }

    /// The start of the `init` region, aligned to a word; null if there is none.
    pub fn bottom(&self) -> *mut u8 {
        self.arena.engine.init_region().0
    }

    /// The end of the `init` region, where the next [`extend`](Self::extend) begins.
    pub fn top(&self) -> *mut u8 {
        let (start, len) = self.arena.engine.init_region();
        start.wrapping_add(len)
    }

    /// Bytes in all regions, metadata included. The `init` region counts in whole words.
    #[inline]
    pub fn size(&self) -> usize {
        self.arena.engine.size()
    }

    /// Bytes charged for live blocks: each one's size, rounded up to two words.
    #[inline]
    pub fn used(&self) -> usize {
        self.arena.used()
    }

    /// `size() - used()`, less any headers and fences under `checked`. [`stats`](Self::stats) tells the
    /// metadata from the rest.
    pub fn free(&self) -> usize {
        self.arena.unused()
    }
}
