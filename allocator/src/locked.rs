//! One heap behind one lock.

use core::alloc::{GlobalAlloc, Layout};
use core::cell::UnsafeCell;
use core::fmt;
use core::ops::Deref;
use core::ptr::{self, NonNull};

use lock_api::{Mutex, MutexGuard, RawMutex};

use crate::advice::{Advice, NoAdvice};
#[cfg(feature = "checked")]
use crate::checked::{self, Locks};
use crate::class::SMALL_MAX;
use crate::error::{AllocError, Corruption, RegionError};
use crate::heap::{Effort, Heap};
use crate::shared::{self, Shared, State, shared_methods};
use crate::source::{ChunkSource, NoSource, Source, Spare};
use crate::spin::Spin;
use crate::stats::{Stats, TryStats, briefly};
use crate::units::COMPACT;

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
/// If the heap is replaced through the lock, a block of the old one that is freed to the new one is
/// leaked or reused. Neither heap may lie in a block of the other: that corrupts the outer one.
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
    /// The advice must govern all memory that the source grants.
    pub const unsafe fn with_parts(advice: A, source: S) -> Self {
        Self {
            heap: Mutex::new(Heap::with_advice(advice)),
            state: UnsafeCell::new(State::new()),
            source,
        }
    }

    /// [`Heap::add_region`], under the lock.
    ///
    /// # Errors
    /// As for `Heap::add_region`.
    ///
    /// # Safety
    /// As for `Heap::add_region`.
    pub unsafe fn add_region(&self, start: *mut u8, len: usize) -> Result<(), RegionError> {
        // SAFETY: the caller's promise.
        unsafe { self.heap.lock().add_region(start, len) }
    }

    /// [`Heap::add_zeroed_region`], under the lock.
    ///
    /// # Errors
    /// As for `Heap::add_region`.
    ///
    /// # Safety
    /// As for `Heap::add_zeroed_region`.
    pub unsafe fn add_zeroed_region(&self, start: *mut u8, len: usize) -> Result<(), RegionError> {
        // SAFETY: the caller's promise.
        unsafe { self.heap.lock().add_zeroed_region(start, len) }
    }

    /// [`Heap::stats`], under the lock.
    pub fn stats(&self) -> Stats {
        self.heap.lock().stats()
    }

    /// [`Heap::check`], under the lock.
    ///
    /// # Errors
    /// The first invariant that is found broken.
    pub fn check(&self) -> Result<(), Corruption> {
        self.heap.lock().check()
    }

    /// Allocates as `GlobalAlloc::alloc` does, but says why it failed, and accepts a size of zero.
    /// The block is freed with `GlobalAlloc::dealloc`.
    ///
    /// # Errors
    /// If there is no room after growing, evicting and the hook, or the platform refuses pages.
    #[inline]
    pub fn allocate(&self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
        when_checked!(checked::allocate(Locks(self), layout, false));
        let mut heap = self.heap.lock();
        match heap.allocate_cached(layout) {
            Some(block) => Ok(block),
            None => self.allocate_uncached(heap, layout),
        }
    }

    #[inline]
    fn allocate_uncached(
        &self,
        heap: MutexGuard<'_, R, Heap<A>>,
        layout: Layout,
    ) -> Result<NonNull<u8>, AllocError> {
        self.persist(heap, layout, |heap, effort| {
            heap.allocate_with(layout, effort)
        })
    }

    /// [`allocate_uncached`](Self::allocate_uncached) in the form that `alloc` can jump to.
    #[cfg_attr(target_pointer_width = "64", inline(never))]
    fn alloc_uncached(&self, heap: MutexGuard<'_, R, Heap<A>>, layout: Layout) -> *mut u8 {
        self.allocate_uncached(heap, layout)
            .map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    /// Allocates from what is at hand. It never grows, advises, evicts or calls the hook, so the
    /// code behind a source or a hook can depend on it. Advice may not: it runs under the lock.
    ///
    /// # Errors
    /// If no cached block, and no free run with resident pages, fits.
    pub fn allocate_resident(&self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
        when_checked!(checked::allocate_resident(self, layout));
        self.heap.lock().allocate_resident(layout)
    }

    shared_methods!();

    /// Runs `attempt` under the lock that is held, and again after each way of making room.
    #[inline]
    fn persist<T>(
        &self,
        mut heap: MutexGuard<'_, R, Heap<A>>,
        layout: Layout,
        mut attempt: impl FnMut(&mut Heap<A>, Effort) -> Result<T, AllocError>,
    ) -> Result<T, AllocError> {
        let first = attempt(&mut heap, Effort::Usual);
        self.unlock(heap);
        first.or_else(|error| shared::relieve(self, layout, error, attempt))
    }

    /// Unlocks, and hands back any chunk that has become surplus.
    #[inline]
    fn unlock(&self, heap: MutexGuard<'_, R, Heap<A>>) {
        let surplus = self.source.get().is_some() && heap.has_surplus_chunk();
        drop(heap);
        if surplus {
            shared::release_empty_chunks(self, Spare::Keep);
        }
    }

    /// # Safety
    /// As for [`Heap::reallocate`].
    #[inline]
    unsafe fn reallocate(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<u8>, AllocError> {
        when_checked!(
            // SAFETY: the caller's promise.
            unsafe { checked::reallocate(Locks(self), block, old, new.size()) }
        );
        let mut heap = self.heap.lock();
        // SAFETY: the caller's promise. A new block is apart from the old, and holds what is kept.
        unsafe {
            if let Some(moved) = heap.reallocate_cached(block, old, new.size()) {
                self.unlock(heap);
                return Ok(moved);
            }
            // A long copy is made with the lock released.
            if !COMPACT && old.size().min(new.size()) > 4 * SMALL_MAX {
                if heap.resize_in_place(block, old, new, false) {
                    self.unlock(heap);
                    return Ok(block);
                }
                if let Ok(moved) = heap.allocate_with(new, Effort::Usual) {
                    drop(heap);
                    moved.copy_from_nonoverlapping(block, old.size().min(new.size()));
                    self.deallocate_block(block, old);
                    return Ok(moved);
                }
            }
            self.persist(heap, new, |heap, effort| {
                heap.reallocate_with(block, old, new.size(), effort)
            })
        }
    }
}

impl<R: RawMutex, A: Advice, S: Source> Shared for LockedHeap<R, A, S> {
    type Advice = A;

    const IS_ONE_HEAP: bool = true;

    #[inline]
    fn source(&self) -> Option<&dyn ChunkSource> {
        self.source.get()
    }

    fn with_state<T>(&self, f: impl FnOnce(&mut State) -> T) -> T {
        let _lock = self.heap.lock();
        // SAFETY: the lock is held, and guards the state.
        f(unsafe { &mut *self.state.get() })
    }

    fn with_home<T>(&self, f: impl FnOnce(&mut Heap<A>) -> T) -> T {
        f(&mut self.heap.lock())
    }

    fn find_in_heaps<T>(&self, f: impl FnMut(&mut Heap<A>) -> Option<T>) -> Option<T> {
        self.with_home(f)
    }

    #[inline]
    fn allocate_block(&self, layout: Layout, zeroed: bool) -> Result<NonNull<u8>, AllocError> {
        when_checked!(checked::allocate(Locks(self), layout, zeroed));
        if !zeroed {
            return self.allocate(layout);
        }
        let block = self.persist(self.heap.lock(), layout, |heap, effort| {
            heap.allocate_unwiped(layout, effort)
        })?;
        // SAFETY: the block was allocated for this size.
        Ok(unsafe { block.wipe(layout.size()) })
    }

    #[inline]
    unsafe fn deallocate_block(&self, block: NonNull<u8>, layout: Layout) {
        when_checked!(
            // SAFETY: the caller's promise.
            unsafe { checked::deallocate(Locks(self), block, layout) }
        );
        let mut heap = self.heap.lock();
        // SAFETY: the caller's promise.
        unsafe { heap.deallocate(block, layout) };
        self.unlock(heap);
    }
}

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
        let sizes = self.heap.try_lock().map(|heap| (heap.size(), heap.used()));
        let mut out = f.debug_struct("LockedHeap");
        if let Some((size, used)) = sizes {
            out.field("size", &size).field("used", &used);
        }
        out.finish_non_exhaustive()
    }
}

// SAFETY: the heap hands out each block once, as long and as aligned as asked, and never unwinds.
unsafe impl<R: RawMutex, A: Advice, S: Source> GlobalAlloc for LockedHeap<R, A, S> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        when_checked!(
            self.allocate(layout)
                .map_or(ptr::null_mut(), NonNull::as_ptr)
        );
        let mut heap = self.heap.lock();
        match heap.allocate_cached(layout) {
            Some(block) => block.as_ptr(),
            None => self.alloc_uncached(heap, layout),
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.allocate_block(layout, true)
            .map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.deallocate_block(NonNull::new_unchecked(block), layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let Ok(new) = Layout::from_size_align(new_size, layout.align()) else {
            return ptr::null_mut();
        };
        // SAFETY: the caller's promise.
        unsafe { self.reallocate(NonNull::new_unchecked(block), layout, new) }
            .map_or(ptr::null_mut(), NonNull::as_ptr)
    }
}
