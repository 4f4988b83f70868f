//! A global allocator that counts each thread's bytes, and can fail one of its allocations.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
    static DOOMED: Cell<Option<u64>> = const { Cell::new(None) };
}

struct Counting;

#[global_allocator]
static HEAP: Counting = Counting;

// SAFETY: every block is the system allocator's, with the same layout.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if Some(ALLOCATIONS.replace(ALLOCATIONS.get() + 1)) == DOOMED.get() {
            return std::ptr::null_mut();
        }
        LIVE_BYTES.set(LIVE_BYTES.get() + layout.size() as isize);
        // SAFETY: the caller has the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LIVE_BYTES.set(LIVE_BYTES.get() - layout.size() as isize);
        // SAFETY: the caller has the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}

pub(crate) fn live_bytes() -> isize {
    LIVE_BYTES.get()
}

pub(crate) fn allocations() -> u64 {
    ALLOCATIONS.get()
}

/// Runs `work`, of whose allocations the one with this index fails.
pub(crate) fn failing<T>(index: u64, work: impl FnOnce() -> T) -> T {
    DOOMED.set(Some(ALLOCATIONS.get() + index));
    let result = work();
    DOOMED.set(None);
    result
}
