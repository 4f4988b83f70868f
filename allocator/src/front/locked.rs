//! One heap behind one lock.

use core::cell::UnsafeCell;
use core::ops::Deref;

use lock_api::{Mutex, MutexGuard, RawMutex};

use super::methods::{shared_methods, view_methods};
use super::shared::{self, Chores, Shared, State, is_long, or_null};
use crate::base::*;
use crate::guard::{Guard, Hooks, SEALED, WIPES};
use crate::heap::{Access, Arena, Attempt, Effort, Heap, Path, describe, reallocate, report};
use crate::memory::{Advice, Block, Order, Region, Unwiped, with_size};
use crate::platform::{ChunkSource, NoAdvice, NoSource, Source, Spin};

/// A longer block is copied with the lock released.
const LOCKED_COPY: usize = 4 * SMALL_MAX;

/// A [`Heap`] behind any `lock_api` mutex: a `#[global_allocator]`.
///
/// ```
/// use core::mem::MaybeUninit;
/// use runheap::LockedHeap;
///
/// # const _: &str = stringify! {
/// #[global_allocator]
/// # };
/// static HEAP: LockedHeap = LockedHeap::empty();
/// static mut MEMORY: [MaybeUninit<u8>; 1 << 16] = [MaybeUninit::uninit(); 1 << 16];
///
/// // SAFETY: this runs once, and nothing else uses `MEMORY`.
/// unsafe { HEAP.lock().init((&raw mut MEMORY).cast(), 1 << 16) };
/// assert_eq!(HEAP.lock().used(), 0);
/// ```
///
/// Without a source it dereferences to its mutex, so `lock()` gives the whole of `Heap`. With one
/// it does not, since a heap that was swapped out would take the source's chunks with it.
///
/// In a `#[global_allocator]`, `R` must not unwind: Rust does not allow that of an allocator.
///
/// If the heap is replaced through the lock, a block of the old one that is freed to the new one is
/// leaked or reused. Neither heap may lie in a block of the other: that corrupts the outer one.
// With the mutex first, the fast path needs one pointer for both the value and its guard.
#[repr(C)]
pub struct LockedHeap<R = Spin, A: Advice = NoAdvice, S = NoSource> {
    heap: Mutex<R, Heap<A>>,
    /// Guarded by the lock of `heap`.
    state: UnsafeCell<State>,
    source: S,
}

// SAFETY: `state` is `Send` and is used only under the lock, as the heap is.
unsafe impl<R: Sync + RawMutex, A: Advice + Send, S: Sync> Sync for LockedHeap<R, A, S> {}

#[cfg(target_has_atomic = "8")]
impl LockedHeap {
    /// A heap with no memory: every request fails until it is given some.
    pub const fn empty() -> Self {
        Self::with_advice(NoAdvice)
    }

    /// A heap over one region.
    ///
    /// # Panics
    /// As [`Heap::init`] does.
    ///
    /// # Safety
    /// As for `Heap::init`.
    #[cfg_attr(target_pointer_width = "64", inline)]
    pub unsafe fn new(heap_bottom: *mut u8, heap_size: usize) -> Self {
        let heap = Self::empty();
        // SAFETY: the caller's promise.
        unsafe { heap.lock().init(heap_bottom, heap_size) };
        heap
    }
}

impl<R: RawMutex> Default for LockedHeap<R> {
    fn default() -> Self {
        Self::with_lock()
    }
}

impl<R: RawMutex> LockedHeap<R> {
    /// A heap with no memory yet, behind a lock of the type `R`.
    pub const fn with_lock() -> Self {
        Self::with_advice(NoAdvice)
    }
}

impl<R: RawMutex, A: Advice> LockedHeap<R, A> {
    /// A heap with no memory yet, that gives the idle pages of its regions to `advice`.
    pub const fn with_advice(advice: A) -> Self {
        // SAFETY: there is no source to grant anything.
        unsafe { Self::with_parts(advice, NoSource) }
    }
}

impl<R: RawMutex, S: Source> LockedHeap<R, NoAdvice, S> {
    /// A heap with no memory yet, that grows from `source`. Dropping it releases no chunks.
    pub const fn with_source(source: S) -> Self {
        // SAFETY: there is no advice to give.
        unsafe { Self::with_parts(NoAdvice, source) }
    }
}

impl<R: RawMutex, A: Advice, S: Source> LockedHeap<R, A, S> {
    /// A heap with no memory yet, that gives idle pages to `advice` and grows from `source`.
    /// Dropping it releases no chunks.
    ///
    /// # Safety
    /// The advice must [govern](crate::PageAdvice#words) all memory that the source grants: it
    /// must be able to take those pages away and bring them back.
    pub const unsafe fn with_parts(advice: A, source: S) -> Self {
        Self {
            heap: Mutex::new(Heap::with_advice(advice)),
            state: UnsafeCell::new(State::new()),
            source,
        }
    }

    fn add(&self, region: Region) -> Result<(), RegionError> {
        self.with_home(|arena| arena.engine.add(region))
    }

    #[inline]
    fn allocate_block(&self, layout: Layout) -> Tried<Block> {
        let mut heap = self.heap.lock();
        let cached = heap.arena.allocate_cached(layout);
        cached.map_or_else(|| self.allocate_slow(heap, layout), Ok)
    }

    /// [`allocate_slow`](Self::allocate_slow) in the form that `alloc` can jump to.
    #[cfg_attr(target_pointer_width = "64", inline(never))]
    fn alloc_slow(&self, heap: Held<'_, R, A>, layout: Layout) -> *mut u8 {
        or_null(self, self.allocate_slow(heap, layout))
    }

    /// Unmarks the block at `addr`, and keeps the lock, unless that would hold it while a block of `size`
    /// is wiped or trimmed. `None` if there is no such block, which has been reported.
    #[inline(always)]
    fn admit(&self, addr: usize, size: usize) -> Option<Hold<'_, R, A>> {
        if !SEALED {
            return Some(None);
        }
        let mut heap = self.heap.lock();
        if let Err(finding) = heap.arena.engine.unmark(addr) {
            drop(heap);
            Guard::report(Some(finding));
            return None;
        }
        Some((!WIPES && !is_long(size)).then_some(heap))
    }

    #[inline]
    fn allocate_slow(&self, heap: Held<'_, R, A>, layout: Layout) -> Tried<Block> {
        if is_long(layout.size() | layout.align()) {
            drop(heap);
            return shared::allocate_long(self, Order::new(layout), true);
        }
        let attempt = |arena: &mut Arena<A>, effort| arena.allocate_slow(layout, effort);
        self.supply(heap, layout, attempt)
    }

    fn take_resident(&self, layout: Layout) -> Option<Block> {
        self.with_home(|arena| arena.allocate_resident(layout))
    }

    view_methods!(one arena);
    shared_methods!();

    /// Runs `f` under the lock that is held, and again after each way of making room.
    #[inline]
    fn supply<T: From<Unwiped>>(
        &self,
        mut heap: Held<R, A>,
        new: Layout,
        mut f: impl Attempt<A, T>,
    ) -> Tried<T> {
        let first = f(&mut heap.arena, Effort::Usual);
        self.unlock(heap);
        first.or_else(|error| shared::make_room(self, new, error, f))
    }

    #[inline]
    fn unlock(&self, mut heap: Held<'_, R, A>) {
        let mut chores = Chores::default();
        chores.collect(self, &mut heap.arena);
        drop(heap);
        chores.run(self);
    }
}

type Held<'a, R, A> = MutexGuard<'a, R, Heap<A>>;
type Hold<'a, R, A> = Option<Held<'a, R, A>>;

/// One `realloc`, which keeps the lock from step to step for as long as they are short.
struct Resizing<'a, R: RawMutex, A: Advice, S: Source>(&'a LockedHeap<R, A, S>, Hold<'a, R, A>);

impl<R: RawMutex, A: Advice, S: Source> Resizing<'_, R, A, S> {
    #[inline(always)]
    fn arena(&mut self) -> &mut Arena<A> {
        &mut self.1.get_or_insert_with(|| self.0.heap.lock()).arena
    }

    #[inline(always)]
    fn unlock(&mut self) {
        if let Some(heap) = self.1.take() {
            self.0.unlock(heap);
        }
    }
}

impl<R: RawMutex, A: Advice, S: Source> Access for Resizing<'_, R, A, S> {
    #[inline(always)]
    fn cached(&mut self, block: &Block, new: Layout) -> Option<Block> {
        (!COMPACT).then(|| self.arena().cached(block, new))?
    }

    #[inline(always)]
    fn resize(&mut self, block: &mut Block, new: Layout, insist: bool) -> Tried<bool> {
        if is_long(block.size().max(new.size())) {
            self.unlock();
            return Ok(shared::resize_long(self.0, block, new, insist));
        }
        Access::resize(&mut self.arena(), block, new, insist)
    }

    #[inline(always)]
    fn allocate_bounded(&mut self, layout: Layout) -> Tried<Block> {
        if is_long(layout.size() | layout.align()) {
            self.unlock();
            return shared::allocate_long(self.0, Order::new(layout), false);
        }
        self.arena().allocate_bounded(layout)
    }

    #[cold]
    fn allocate_with_room(&mut self, order: Order) -> Option<Block> {
        self.unlock();
        shared::allocate_with_room(self.0, order)
    }

    #[cold]
    fn regrow(
        &mut self,
        block: &mut Block,
        new: Layout,
        error: AllocError,
    ) -> Tried<Option<Block>> {
        self.unlock();
        shared::regrow(self.0, block, new, error)
    }

    #[inline(always)]
    fn move_block(&mut self, mut from: Block, mut to: Block) -> Block {
        if !COMPACT && from.size() > LOCKED_COPY {
            self.unlock();
        }
        to.take_from(&mut from);
        let from = shared::trim(self.0, from);
        self.arena().free(from);
        to
    }
}

impl<R: RawMutex, A: Advice, S: Source> Drop for Resizing<'_, R, A, S> {
    #[inline(always)]
    fn drop(&mut self) {
        self.unlock();
    }
}

// SAFETY: there is one state, and the arena wipes a block of the layout.
unsafe impl<R: RawMutex, A: Advice, S: Source> Shared for LockedHeap<R, A, S> {
    type Advice = A;

    const ARENAS: usize = 1;

    #[inline]
    fn source(&self) -> Option<&dyn ChunkSource> {
        self.source.get()
    }

    fn with_state<T>(&self, f: impl FnOnce(&mut State) -> T) -> T {
        let _lock = self.heap.lock();
        // SAFETY: the lock is held, and guards the state.
        f(unsafe { &mut *self.state.get() })
    }

    fn with_arena<T>(&self, _: usize, f: impl FnOnce(&mut Arena<A>) -> T) -> T {
        f(&mut self.heap.lock().arena)
    }

    #[inline]
    fn allocate_zeroed(&self, layout: Layout) -> Tried<Block> {
        if is_long(layout.size() | layout.align()) {
            return shared::allocate_long(self, Order::zeroed(layout), true);
        }
        let attempt = |arena: &mut Arena<A>, effort| arena.allocate_unwiped(layout, effort);
        Ok(self.supply(self.heap.lock(), layout, attempt)?.wipe())
    }

    #[inline]
    fn free_block(&self, block: Block) {
        let block = shared::trim(self, block);
        let mut heap = self.heap.lock();
        heap.arena.free(block);
        self.unlock(heap);
    }

    fn mark(&self, addr: usize) {
        self.heap.lock().arena.engine.mark(addr);
    }
}

inspect!([R: RawMutex, A: Advice, S: Source] LockedHeap<R, A, S>, identity);

impl<R: RawMutex, A: Advice, S> TryStats for LockedHeap<R, A, S> {
    fn try_stats(&self) -> Option<Stats> {
        briefly(|| self.heap.try_lock()).map(|heap| heap.stats())
    }
}

impl<R, A: Advice> Deref for LockedHeap<R, A, NoSource> {
    type Target = Mutex<R, Heap<A>>;

    fn deref(&self) -> &Self::Target {
        &self.heap
    }
}

impl<R: RawMutex, A: Advice, S> fmt::Debug for LockedHeap<R, A, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Formatting may allocate, so the lock is released first.
        let sizes = self.heap.try_lock().map(|heap| [heap.size(), heap.used()]);
        describe(f, "LockedHeap", sizes)
    }
}

// SAFETY: the heap hands out each block once, as long and as aligned as asked. It unwinds
// only if its mutex does, which is an exception to the crate's promise.
unsafe impl<R: RawMutex, A: Advice, S: Source> GlobalAlloc for LockedHeap<R, A, S> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let mut heap = self.heap.lock();
        match heap.arena.allocate_cached(layout) {
            Some(block) => {
                heap.arena.engine.mark(block.addr());
                block.into_raw().as_ptr()
            }
            None => self.alloc_slow(heap, layout),
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        or_null(self, Shared::allocate_zeroed(self, layout))
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let Some(hold) = self.admit(block.addr(), layout.size()) else {
            return;
        };
        // SAFETY: the caller's promise.
        let mut block = unsafe { Block::from_raw(NonNull::new_unchecked(block), layout) };
        block.bury();
        let Some(mut heap) = hold else {
            return self.free_block(block);
        };
        if heap.arena.free(block) == Path::Slow || self.source().is_some() {
            self.unlock(heap);
        }
    }

    #[inline]
    unsafe fn realloc(&self, given: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let Some(new) = with_size(layout, new_size) else {
            return ptr::null_mut();
        };
        let Some(hold) = self.admit(given.addr(), layout.size()) else {
            return ptr::null_mut();
        };
        // SAFETY: the caller's promise.
        let block = unsafe { Block::from_raw(NonNull::new_unchecked(given), layout) };
        shared::resized(self, given, reallocate(Resizing(self, hold), block, new))
    }
}
