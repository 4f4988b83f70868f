//! The heap for one owner. This file and `compat` are its entries, where a caller's pointers become
//! owned values; `arena` makes the choices, and `report` says what came of them.

mod arena;
mod compat;
pub(crate) mod report;

pub(crate) use self::arena::{
    Access, Arena, Attempt, Decay, Effort, Path, Purge, Second, reallocate,
};
use crate::base::*;
use crate::guard::{Guard, HARDENED, Hooks, SEALED};
use crate::memory::{self, Advice, Block, PurgePolicy, Region, Unwiped, with_size};
use crate::platform::NoAdvice;

/// A heap for one owner. Put it behind [`LockedHeap`](crate::LockedHeap) to share it.
///
/// The value is small and may be moved at any time: its tables live in its regions.
///
/// ```
/// use core::alloc::Layout;
/// use runheap::Heap;
///
/// let mut heap = Heap::from_slice(Box::leak(Box::new_uninit_slice(4096)));
/// let layout = Layout::new::<[u64; 10]>();
/// let block = heap.allocate(layout)?;
/// assert_eq!(heap.stats().live_bytes, 80);
/// // SAFETY: the block came from this heap, with this layout.
/// unsafe { heap.deallocate(block, layout) };
/// assert_eq!(heap.check(), Ok(()));
/// # Ok::<(), runheap::AllocError>(())
/// ```
pub struct Heap<A: Advice = NoAdvice> {
    pub(crate) arena: Arena<A>,
}

const _: () = assert!(size_of::<Heap>() <= 112 || HARDENED);

/// A length of region that can serve `layout`, wherever it lies and whatever the heap holds.
/// `None` if no region can be that long.
pub fn region_size_for(layout: Layout) -> Option<usize> {
    memory::region_len_for(layout)
}

impl Default for Heap {
    fn default() -> Self {
        Self::empty()
    }
}

impl<A: Advice> Heap<A> {
    /// A heap with no memory yet, that gives the idle pages of all its regions to `advice`.
    pub const fn with_advice(advice: A) -> Self {
        Self {
            arena: Arena::new(advice),
        }
    }

    /// Gives the heap another region, of any alignment. Blocks never span two regions.
    ///
    /// # Errors
    /// If the region is too small or too large, wraps, or overlaps one that the heap has.
    ///
    /// # Safety
    /// Unless this fails, the bytes must be valid to read and write, and the heap's alone, for as
    /// long as it or any of its blocks is in use. They need not be initialised. The heap's advice,
    /// if it takes any, must [govern](crate::PageAdvice#words) them.
    pub unsafe fn add_region(&mut self, start: *mut u8, len: usize) -> Result<(), RegionError> {
        // SAFETY: the caller's promise.
        let region = unsafe { Region::new(start, len, false) };
        self.arena.engine.add(region)
    }

    /// As [`add_region`](Self::add_region), for memory that is all zero. Zeroed requests then
    /// leave its unused pages untouched.
    ///
    /// # Errors
    /// As for `add_region`.
    ///
    /// # Safety
    /// As for `add_region`, and every byte must be zero.
    pub unsafe fn add_zeroed_region(
        &mut self,
        start: *mut u8,
        len: usize,
    ) -> Result<(), RegionError> {
        // SAFETY: the caller's promise.
        let region = unsafe { Region::new(start, len, true) };
        self.arena.engine.add(region)
    }

    /// Ends a call: reports any misuse that it came across.
    #[inline(always)]
    fn finish(&mut self, result: Tried<Block>) -> Result<NonNull<u8>, AllocError> {
        if let Ok(block) = &result {
            self.arena.engine.mark(block.addr());
        }
        Guard::report(self.arena.engine.take_finding());
        result.map(Block::into_raw)
    }

    /// Whether a live block starts at `block`, as far as the build can tell. It is then unmarked.
    #[inline(always)]
    fn admit(&mut self, block: NonNull<u8>) -> bool {
        let unmarked = self.arena.engine.unmark(block.addr().get());
        Guard::report(unmarked.err());
        unmarked.is_ok()
    }

    /// Allocates a block. A size of zero gets a real block, which must be freed like any other.
    ///
    /// # Errors
    /// If no free run fits even after cached blocks have gone back, or the platform refuses pages.
    #[inline]
    pub fn allocate(&mut self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
        if let Some(block) = self.arena.allocate_cached(layout) {
            self.arena.engine.mark(block.addr());
            return Ok(block.into_raw());
        }
        let result = self.arena.allocate_slow(layout, Effort::Last);
        self.finish(result)
    }

    /// Allocates a block of zeros. Pages that are known to be zero are not touched.
    ///
    /// # Errors
    /// As for [`allocate`](Self::allocate).
    #[inline]
    pub fn allocate_zeroed(&mut self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
        let result = self.arena.allocate_unwiped(layout, Effort::Last);
        self.finish(result.map(Unwiped::wipe))
    }

    /// Allocates from what is at hand: it makes no advice call, and gives nothing back. This is
    /// for code that the platform's own paging depends on.
    ///
    /// # Errors
    /// If no cached block, and no free run with resident pages, fits.
    pub fn allocate_resident(&mut self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
        let result = (self.arena.allocate_resident(layout)).ok_or(AllocError::NoRoom);
        let result = result.inspect_err(|_| self.arena.count_failure());
        self.finish(result)
    }

    /// Frees a block.
    ///
    /// # Safety
    /// `block` must be a pointer that this heap returned and that has not been freed, and `layout`
    /// the one that it was allocated with, or last reallocated to.
    #[inline]
    pub unsafe fn deallocate(&mut self, block: NonNull<u8>, layout: Layout) {
        if !self.admit(block) {
            return;
        }
        // SAFETY: the caller's promise.
        let mut block = unsafe { Block::from_raw(block, layout) };
        block.bury();
        if self.arena.free(block) == Path::Slow {
            Guard::report(self.arena.engine.take_finding());
        }
    }

    /// Changes a block's size, and keeps its contents up to the lesser size. It stays in place if it
    /// can, unless it is short and a cached block is at hand. Shrinking never fails.
    ///
    /// # Errors
    /// As for [`allocate`](Self::allocate). The block is then unchanged, and still the caller's.
    ///
    /// # Safety
    /// `block` must be a pointer that this heap returned and that has not been freed, and `old` the
    /// layout that it was allocated with, or last reallocated to. On success, only the returned
    /// pointer may be used.
    #[inline]
    pub unsafe fn reallocate(
        &mut self,
        block: NonNull<u8>,
        old: Layout,
        new_size: usize,
    ) -> Result<NonNull<u8>, AllocError> {
        let Some(new) = with_size(old, new_size) else {
            self.arena.count_failure();
            return Err(AllocError::NoRoom);
        };
        if !self.admit(block) {
            return Err(AllocError::NoRoom);
        }
        // SAFETY: the caller's promise.
        let result = reallocate(&mut self.arena, unsafe { Block::from_raw(block, old) }, new);
        (SEALED && result.is_err()).then(|| self.arena.engine.mark(block.addr().get()));
        self.finish(result)
    }

    /// Gives back cached blocks, then makes every dirty page [volatile](crate::PageAdvice#words).
    /// Returns the bytes made volatile, which is zero in a heap that takes no advice.
    ///
    /// Its time grows with the heap. [`decay`](Self::decay) takes bounded steps.
    pub fn purge(&mut self) -> usize {
        self.arena.purge()
    }

    /// One bounded step of decay, for a timer to call about once a second. Returns the bytes made
    /// [volatile](crate::PageAdvice#words).
    ///
    /// Pages that have stayed dirty since the step before go back, and the threshold sinks toward
    /// what the heap has lately needed. If nothing was allocated since, cached blocks go back too.
    /// A step covers 512 MiB, so a larger heap takes several to go round.
    pub fn decay(&mut self) -> usize {
        self.arena.decay()
    }

    /// Sets when pages go back without being asked, from the next free on. It means nothing in a
    /// heap that takes no advice.
    pub fn set_purge_policy(&mut self, policy: PurgePolicy) {
        self.arena.set_purge_policy(policy);
    }

    /// The advice that the heap was made with.
    pub fn advice(&self) -> &A {
        self.arena.engine.advice()
    }

    /// Whether `block` lies in one of the heap's regions.
    #[inline]
    pub fn owns(&self, block: NonNull<u8>) -> bool {
        self.arena.engine.owns(block.addr().get())
    }

    /// The heap's statistics. The time that this takes grows only with the number of regions.
    pub fn stats(&self) -> Stats {
        report::stats(&self.arena)
    }

    /// Audits every invariant, in time that grows with the part of the heap that has been used.
    ///
    /// It reads no live block and no volatile page, and follows no link of a free run or a slab
    /// until it knows where that leads.
    ///
    /// # Errors
    /// The first invariant that is found broken.
    pub fn check(&self) -> Result<(), Corruption> {
        report::audit(&self.arena)
    }

    /// A report on each chunk, from the lowest up, with its free runs counted on `scale`, which is
    /// usually [`Scale::RUNS`]. Each takes time in proportion to the heap's free runs, or
    /// to its own size if it is one of many.
    pub fn chunks(&self, scale: Scale) -> impl Iterator<Item = ChunkReport> {
        report::chunks(&self.arena, scale)
    }

    /// The state of every page of every chunk, from the lowest address up. It allocates nothing.
    /// Each 2 MiB takes time in proportion to the heap's free runs.
    ///
    /// ```
    /// use core::alloc::Layout;
    /// use runheap::{Heap, PageState};
    ///
    /// let mut heap = Heap::from_slice(Box::leak(Box::new_uninit_slice(1 << 20)));
    /// heap.allocate(Layout::new::<[u8; 100_000]>())?;
    /// let used = heap.page_map().find(|stretch| stretch.state == PageState::Blocks);
    /// assert!(used.is_some_and(|stretch| stretch.pages >= 25));
    /// # Ok::<(), runheap::AllocError>(())
    /// ```
    pub fn page_map(&self) -> impl Iterator<Item = PageStretch> {
        report::page_map(&self.arena)
    }
}

inspect!([A: Advice] Heap<A>, identity);

impl<A: Advice> TryStats for Heap<A> {
    fn try_stats(&self) -> Option<Stats> {
        Some(self.stats())
    }
}

impl<A: Advice> fmt::Debug for Heap<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe(f, "Heap", Some([self.size(), self.used()]))
    }
}

/// The `Debug` form of a heap, which has no figures if it is locked.
pub(crate) fn describe(f: &mut fmt::Formatter, name: &str, of: Option<[usize; 2]>) -> fmt::Result {
    let mut out = f.debug_struct(name);
    if let Some([size, used]) = of {
        out.field("size", &size).field("used", &used);
    }
    out.finish_non_exhaustive()
}
