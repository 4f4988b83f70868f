//! The global allocator: runheap, but for the moments when a scene wants another.
//!
//! runheap and the baseline pay for the same tests on each call.

use core::alloc::{GlobalAlloc, Layout};
use core::mem::MaybeUninit;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

/// A `#[global_allocator]` that is this heap, except within [`divert`] or the scene `versus`.
pub struct Switch<H: 'static>(pub &'static H);

static ROUTES: Routes = Routes {
    baseline: linked_list_allocator::LockedHeap::empty(),
    baseline_start: AtomicUsize::new(0),
    baseline_bytes: AtomicUsize::new(0),
    on_baseline: AtomicBool::new(false),
    detour: AtomicPtr::new(ptr::null_mut()),
};

/// Where calls go when they don't go to the kernel's heap.
struct Routes {
    baseline: linked_list_allocator::LockedHeap,
    baseline_start: AtomicUsize,
    baseline_bytes: AtomicUsize,
    on_baseline: AtomicBool,
    /// Null, or the argument of the `divert` that is under way.
    detour: AtomicPtr<Detour>,
}

type Detour = &'static (dyn GlobalAlloc + Sync);

/// Runs `work`, with every call on every CPU going to `heap`.
///
/// # Safety
/// Only `work` may use the allocator meanwhile. It must not free or resize a block from outside a
/// detour to `heap`, and its blocks must be freed or resized only within one.
pub unsafe fn divert<T>(mut heap: Detour, work: impl FnOnce() -> T) -> T {
    ROUTES.detour.store(&raw mut heap, Release);
    let result = work();
    ROUTES.detour.store(ptr::null_mut(), Release);
    result
}

/// Holding one proves that linked_list_allocator has its memory.
pub(crate) struct Baseline(());

impl Baseline {
    /// Panics if it is called twice.
    pub(crate) fn new(region: &'static mut [MaybeUninit<u8>]) -> Self {
        let (start, bytes) = (region.as_ptr().addr(), region.len());
        ROUTES.baseline.lock().init_from_slice(region);
        ROUTES.baseline_start.store(start, Relaxed);
        ROUTES.baseline_bytes.store(bytes, Relaxed);
        Self(())
    }

    /// Runs `work`, with new blocks coming from linked_list_allocator.
    pub(crate) fn serve<T>(&self, work: impl FnOnce() -> T) -> T {
        ROUTES.on_baseline.store(true, Relaxed);
        let result = work();
        ROUTES.on_baseline.store(false, Relaxed);
        result
    }
}

impl Routes {
    fn is_baseline_block(&self, block: *mut u8) -> bool {
        let offset = block.addr().wrapping_sub(self.baseline_start.load(Relaxed));
        offset < self.baseline_bytes.load(Relaxed)
    }
}

/// Passes a `GlobalAlloc` call on to any detour, to the baseline if the condition holds, or else to
/// `$heap`.
macro_rules! forward {
    ($heap:expr, $to_baseline:expr, $($call:tt)*) => {{
        let to_baseline = $to_baseline;
        // SAFETY: all the heaps have the caller's contract, and a block goes to the one that holds
        // it. By the contract of `divert`, a detour outlasts the calls that see it.
        unsafe {
            match ROUTES.detour.load(Acquire).as_ref() {
                Some(detour) => detour.$($call)*,
                None if to_baseline => ROUTES.baseline.$($call)*,
                None => $heap.$($call)*,
            }
        }
    }};
}

// SAFETY: the two heaps' regions are apart, so a block's address says which one it came from.
unsafe impl<H: GlobalAlloc> GlobalAlloc for Switch<H> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        forward!(self.0, ROUTES.on_baseline.load(Relaxed), alloc(layout))
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        forward!(
            self.0,
            ROUTES.on_baseline.load(Relaxed),
            alloc_zeroed(layout)
        )
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        forward!(
            self.0,
            ROUTES.is_baseline_block(block),
            realloc(block, layout, new_size)
        )
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        forward!(
            self.0,
            ROUTES.is_baseline_block(block),
            dealloc(block, layout)
        );
    }
}
