//! What happens when a request fails.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use super::{Owns, stands_for};
use crate::base::*;
use crate::front::{HOOK_CALLS, PressureHook, call_hook};
use crate::memory::with_size;

/// The last request that one heap failed. An alignment of 0 means that there was none.
#[derive(Debug)]
pub(crate) struct Failure {
    size: AtomicUsize,
    align: AtomicUsize,
}

impl Failure {
    pub(crate) const fn none() -> Self {
        Self {
            size: AtomicUsize::new(0),
            align: AtomicUsize::new(0),
        }
    }

    #[cold]
    pub(crate) fn set(&self, size: usize, align: usize) {
        self.size.store(size, Relaxed);
        self.align.store(align, Release);
    }

    pub(crate) fn get(&self) -> Option<Layout> {
        let align = self.align.load(Acquire);
        Layout::from_size_align(self.size.load(Relaxed), align).ok()
    }
}

/// Calls a hook before a request to `H` fails, and remembers the last one that did.
///
/// ```
/// use core::alloc::{GlobalAlloc, Layout};
/// use runheap::{Cause, Hooked, LockedHeap};
///
/// static INNER: LockedHeap = LockedHeap::empty();
/// static HEAP: Hooked<LockedHeap> = Hooked::new(&INNER).with_hook(|_| false);
///
/// INNER.lock().init_from_slice(Box::leak(Box::new_uninit_slice(4096)));
/// // SAFETY: the size is not zero.
/// assert!(unsafe { HEAP.alloc(Layout::new::<[u8; 5000]>()) }.is_null());
/// assert_eq!(HEAP.last_failure().map(|report| report.cause), Some(Cause::Full));
/// ```
#[derive(Debug)]
pub struct Hooked<'heap, H> {
    heap: &'heap H,
    hook: Option<PressureHook>,
    is_in_hook: AtomicBool,
    failure: Failure,
}

impl<'heap, H> Hooked<'heap, H> {
    /// The wrapper for `heap`, with no hook.
    pub const fn new(heap: &'heap H) -> Self {
        Self {
            heap,
            hook: None,
            is_in_hook: AtomicBool::new(false),
            failure: Failure::none(),
        }
    }

    /// Sets what to call before a request fails.
    ///
    /// One request calls it up to eight times, for as long as it says that it freed something. It runs
    /// where the request was made, which may be an interrupt handler, with no lock of the heap's held.
    /// It may use the heap, and a panic in it aborts the program. A request that fails while it runs
    /// does not call it again, though two CPUs may enter it at once. An NMI should not allocate
    /// here: if it has interrupted the heap, what the hook frees is leaked.
    #[must_use]
    pub const fn with_hook(mut self, hook: PressureHook) -> Self {
        self.hook = Some(hook);
        self
    }

    /// A report on the last request that failed, if one has, however long ago. It does not allocate or
    /// wait, so a panic handler can call it.
    pub fn last_failure(&self) -> Option<Shortage>
    where
        H: TryStats,
    {
        Some(self.heap.explain(self.failure.get()?))
    }

    /// Makes `attempt`, which asks for `layout`, until it succeeds or the hook has no more to free.
    #[inline]
    fn persist(&self, layout: Layout, attempt: impl Fn() -> *mut u8) -> *mut u8 {
        let mut calls = 0;
        loop {
            let block = attempt();
            if !block.is_null() || !self.make_room(layout, &mut calls) {
                return block;
            }
        }
    }

    #[cold]
    fn make_room(&self, layout: Layout, calls: &mut usize) -> bool {
        let hook = (self.hook).filter(|_| *calls < HOOK_CALLS && !self.is_in_hook.load(Relaxed));
        *calls += 1;
        let has_freed = hook.is_some_and(|hook| {
            self.is_in_hook.store(true, Relaxed);
            let has_freed = call_hook(&hook, &layout);
            self.is_in_hook.store(false, Relaxed);
            has_freed
        });
        if !has_freed {
            self.failure.set(layout.size(), layout.align());
        }
        has_freed
    }
}

// SAFETY: every call goes to the heap unchanged, and one that fails has changed nothing.
unsafe impl<H: GlobalAlloc> GlobalAlloc for Hooked<'_, H> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        self.persist(layout, || unsafe { self.heap.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        self.persist(layout, || unsafe { self.heap.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.heap.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let new = with_size(layout, size).unwrap_or(layout);
        // SAFETY: the caller's promise.
        self.persist(new, || unsafe { self.heap.realloc(block, layout, size) })
    }
}

stands_for!([] Hooked<'_, H>, heap);
