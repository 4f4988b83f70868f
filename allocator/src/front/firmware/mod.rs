//! A heap that is locked by critical sections, for firmware.
//!
//! It is a type of its own, and not a lock for `LockedHeap`, because critical sections must end in
//! the reverse order of their starts, and safe code can drop a mutex's guards in any order.
//!
//! # Invariants
//! - **Born**: `heap` is initialised if `born` is set. So a new value is all zeros, and a static one
//!   costs no flash.
//! - **Exclusive**: `heap` is used only in a critical section, and while `busy` is set, which turns
//!   away the handlers that no critical section holds back.

mod fixed;

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, compiler_fence};

pub use self::fixed::StaticHeap;
use super::methods::view_methods;
use crate::base::*;
use crate::heap::report::{self, View};
use crate::heap::{Arena, Heap, describe};
use crate::platform::NoAdvice;

/// A [`Heap`] that does each call in a critical section: a `#[global_allocator]` that interrupt
/// handlers may use, and that needs no compare-and-swap. It has embedded-alloc's methods.
///
/// The program must link an implementation of the `critical-section` crate.
///
/// ```
/// use runheap::FirmwareHeap;
///
/// static HEAP: FirmwareHeap = FirmwareHeap::empty();
///
/// // SAFETY: this runs once.
/// unsafe { runheap::init!(HEAP, 1024) };
/// assert_eq!(HEAP.used(), 0);
/// ```
///
/// A handler that cannot be masked, such as an NMI's, may interrupt a call. Its own requests then
/// fail, and the blocks that it frees are leaked. The methods that have no way to say so panic.
pub struct FirmwareHeap {
    busy: AtomicBool,
    born: AtomicBool,
    heap: UnsafeCell<MaybeUninit<Heap>>,
}

/// [`FirmwareHeap`], under one of embedded-alloc's names.
pub type LlffHeap = FirmwareHeap;
/// [`FirmwareHeap`], under the other of embedded-alloc's names.
pub type TlsfHeap = FirmwareHeap;

// SAFETY: `Heap` is `Send`, and by *Exclusive* it has one user at a time.
unsafe impl Sync for FirmwareHeap {}

/// Holding one proves that its owner set `busy`, in a critical section that outlives it.
struct Held<'a>(&'a FirmwareHeap);

impl Drop for Held<'_> {
    #[inline]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        self.0.busy.store(false, Relaxed);
    }
}

impl FirmwareHeap {
    /// A heap with no memory: every request fails until it is given some.
    pub const fn empty() -> Self {
        Self {
            busy: AtomicBool::new(false),
            born: AtomicBool::new(false),
            heap: UnsafeCell::new(MaybeUninit::uninit()),
        }
    }

    /// Gives the heap the `size` bytes at `start_addr`, as embedded-alloc's `init` does.
    ///
    /// # Panics
    /// If it has been called before, and as [`Heap::init`] does.
    ///
    /// # Safety
    /// As for `Heap::init`.
    pub unsafe fn init(&self, start_addr: usize, size: usize) {
        self.insist(|heap| {
            assert!(heap.bottom().is_null(), "the heap is already initialised");
            // SAFETY: the caller's promise.
            unsafe { heap.init(ptr::with_exposed_provenance_mut(start_addr), size) }
        });
    }

    /// [`Heap::init_from_slice`].
    ///
    /// # Panics
    /// As that does.
    pub fn init_from_slice(&self, mem: &'static mut [MaybeUninit<u8>]) {
        self.insist(|heap| heap.init_from_slice(mem));
    }

    /// [`Heap::add_region`].
    ///
    /// # Errors
    /// As for `Heap::add_region`.
    ///
    /// # Safety
    /// As for `Heap::add_region`.
    pub unsafe fn add_region(&self, start: *mut u8, len: usize) -> Result<(), RegionError> {
        // SAFETY: the caller's promise.
        self.insist(|heap| unsafe { heap.add_region(start, len) })
    }

    /// Allocates as `GlobalAlloc::alloc` does, but says why it failed, and accepts a size of zero.
    /// The block is freed with `GlobalAlloc::dealloc`.
    ///
    /// # Errors
    /// If there is no room, or the caller has interrupted another call.
    #[inline]
    pub fn allocate(&self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
        self.with(|heap| heap.allocate(layout))
            .unwrap_or(Err(AllocError::Busy))
    }

    /// [`Heap::size`].
    pub fn size(&self) -> usize {
        self.insist(|heap| heap.size())
    }

    view_methods!(one arena);

    /// Runs `f` on the heap, unless the caller has interrupted another call.
    #[inline]
    fn with<T>(&self, f: impl FnOnce(&mut Heap) -> T) -> Option<T> {
        critical_section::with(|_| {
            // SAFETY: this is a critical section.
            let _held = unsafe { self.hold() }?;
            // SAFETY: the heap is *Born*, and ours by *Exclusive* until `_held` is dropped.
            Some(f(unsafe { (*self.heap.get()).assume_init_mut() }))
        })
    }

    fn insist<T>(&self, f: impl FnOnce(&mut Heap) -> T) -> T {
        match self.with(f) {
            Some(result) => result,
            None => panic!("a handler has interrupted the heap"),
        }
    }

    /// # Safety
    /// The result must live within a critical section.
    #[inline(never)]
    unsafe fn hold(&self) -> Option<Held<'_>> {
        if self.busy.load(Relaxed) {
            return None;
        }
        // A handler that comes in before this store has finished by then.
        self.busy.store(true, Relaxed);
        compiler_fence(SeqCst);
        if !self.born.load(Relaxed) {
            // SAFETY: by *Exclusive*, nothing else uses the heap.
            unsafe { &mut *self.heap.get() }.write(const { Heap::empty() });
            self.born.store(true, Relaxed);
        }
        Some(Held(self))
    }
}

impl View for FirmwareHeap {
    type Advice = NoAdvice;

    fn look<T>(&self, mut f: impl FnMut(&Arena<NoAdvice>) -> Option<T>) -> Option<T> {
        self.insist(|heap| f(&heap.arena))
    }
}

inspect!([] FirmwareHeap, identity);

impl TryStats for FirmwareHeap {
    fn try_stats(&self) -> Option<Stats> {
        self.with(|heap| heap.stats())
    }
}

impl Default for FirmwareHeap {
    fn default() -> Self {
        Self::empty()
    }
}

impl fmt::Debug for FirmwareHeap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe(f, "FirmwareHeap", self.with(|it| [it.size(), it.used()]))
    }
}

// SAFETY: the heap hands out each block once, as long and as aligned as asked, and never unwinds.
// The provided `alloc_zeroed` wipes the block after the critical section has ended.
unsafe impl GlobalAlloc for FirmwareHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.allocate(layout)
            .map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        self.with(|heap| unsafe { heap.deallocate(NonNull::new_unchecked(block), layout) });
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        let resize = |heap: &mut Heap| unsafe {
            heap.reallocate(NonNull::new_unchecked(block), layout, new_size)
        };
        (self.with(|heap| resize(heap).ok()).flatten()).map_or(ptr::null_mut(), NonNull::as_ptr)
    }
}

/// Gives a [`FirmwareHeap`] a static array of the given size, as embedded-alloc's `init!` does.
///
/// # Panics
/// As [`FirmwareHeap::init`] does.
///
/// # Safety
/// It must be in an `unsafe` block, and run at most once.
#[macro_export]
macro_rules! init {
    ($heap:expr, $size:expr $(,)?) => {{
        static mut RUNHEAP_MEMORY: [::core::mem::MaybeUninit<u8>; $size] =
            [::core::mem::MaybeUninit::uninit(); $size];
        $heap.init((&raw mut RUNHEAP_MEMORY).expose_provenance(), $size)
    }};
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_interrupts_another_is_turned_away() {
        let heap = FirmwareHeap::empty();
        heap.init_from_slice(Box::leak(Box::new_uninit_slice(1024)));
        let layout = Layout::new::<[u64; 4]>();
        let block = heap.allocate(layout).unwrap().as_ptr();

        // SAFETY: the block is live, and has this layout.
        heap.insist(|_| unsafe {
            assert_eq!(heap.allocate(layout), Err(AllocError::Busy));
            assert!(heap.realloc(block, layout, 64).is_null());
            heap.dealloc(block, layout);
            assert_eq!(heap.try_stats(), None);
        });
        assert_eq!((heap.used(), heap.check()), (32, Ok(())));
        assert_eq!(heap.try_stats(), Some(heap.stats()));
    }
}
