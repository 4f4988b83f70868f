//! The global allocator: runheap, but for the moments when the scene `versus` times the baseline.
//!
//! Both allocators pay for the same test on each call.

use core::alloc::{GlobalAlloc, Layout};
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::HEAP;

#[global_allocator]
static SWITCH: Switch = Switch {
    baseline: linked_list_allocator::LockedHeap::empty(),
    baseline_start: AtomicUsize::new(0),
    baseline_bytes: AtomicUsize::new(0),
    on_baseline: AtomicBool::new(false),
};

struct Switch {
    baseline: linked_list_allocator::LockedHeap,
    baseline_start: AtomicUsize,
    baseline_bytes: AtomicUsize,
    on_baseline: AtomicBool,
}

/// Holding one proves that linked_list_allocator has its memory.
pub(crate) struct Baseline(());

impl Baseline {
    /// Panics if it is called twice.
    pub(crate) fn new(region: &'static mut [MaybeUninit<u8>]) -> Self {
        let (start, bytes) = (region.as_ptr().addr(), region.len());
        SWITCH.baseline.lock().init_from_slice(region);
        SWITCH.baseline_start.store(start, Relaxed);
        SWITCH.baseline_bytes.store(bytes, Relaxed);
        Self(())
    }

    /// Runs `work`, with new blocks coming from linked_list_allocator.
    pub(crate) fn serve<T>(&self, work: impl FnOnce() -> T) -> T {
        SWITCH.on_baseline.store(true, Relaxed);
        let result = work();
        SWITCH.on_baseline.store(false, Relaxed);
        result
    }
}

impl Switch {
    fn is_baseline_block(&self, block: *mut u8) -> bool {
        let offset = block.addr().wrapping_sub(self.baseline_start.load(Relaxed));
        offset < self.baseline_bytes.load(Relaxed)
    }
}

/// Passes a `GlobalAlloc` call on to the baseline if the condition holds, or else to runheap.
macro_rules! forward {
    ($to_baseline:expr, $($call:tt)*) => {{
        let to_baseline = $to_baseline;
        // SAFETY: both heaps have the caller's contract, and a block goes to the one that holds it.
        unsafe { if to_baseline { SWITCH.baseline.$($call)* } else { HEAP.$($call)* } }
    }};
}

// SAFETY: the two heaps' regions are apart, so a block's address says which one it came from.
unsafe impl GlobalAlloc for Switch {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        forward!(self.on_baseline.load(Relaxed), alloc(layout))
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        forward!(self.on_baseline.load(Relaxed), alloc_zeroed(layout))
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        forward!(
            self.is_baseline_block(block),
            realloc(block, layout, new_size)
        )
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        forward!(self.is_baseline_block(block), dealloc(block, layout));
    }
}
