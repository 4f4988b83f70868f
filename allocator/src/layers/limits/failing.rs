//! A request that fails on purpose, to test the code that handles that.

use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use super::count::Count;
use crate::base::*;
use crate::layers::wrappers::{Owns, stands_for};

/// Counts a heap's requests and live blocks, and refuses the one request that it is told to.
///
/// `alloc`, `alloc_zeroed` and `realloc` are each a request. In a kernel test,
/// `runheap_arch::fail_each_allocation` has each one fail in turn.
///
/// ```
/// use core::alloc::{GlobalAlloc, Layout};
/// use std::alloc::System;
/// use runheap::limits::Failing;
///
/// let heap = Failing::new(&System);
/// heap.fail_nth(2);
/// // SAFETY: the size is not zero.
/// let blocks = [(); 3].map(|()| unsafe { heap.alloc(Layout::new::<u64>()) });
/// assert_eq!(blocks.map(|block| block.is_null()), [false, true, false]);
/// assert_eq!((heap.requests(), heap.live_blocks(), heap.live_bytes()), (3, 2, 16));
/// # blocks.iter().filter(|it| !it.is_null()).for_each(|&it| unsafe { heap.dealloc(it, Layout::new::<u64>()) });
/// ```
#[derive(Debug)]
pub struct Failing<'heap, H> {
    heap: &'heap H,
    requests: Count,
    nth: Count,
    live_blocks: Count,
    live_bytes: Count,
    /// Null, or a `&'static fn(Layout)`.
    hook: AtomicPtr<fn(Layout)>,
}

impl<'heap, H> Failing<'heap, H> {
    /// One that refuses nothing yet.
    pub const fn new(heap: &'heap H) -> Self {
        Self {
            heap,
            requests: Count::new(0),
            nth: Count::new(0),
            live_blocks: Count::new(0),
            live_bytes: Count::new(0),
            hook: AtomicPtr::new(ptr::null_mut()),
        }
    }

    /// Counts requests from now, and refuses the `n`th alone. The first is 1, and 0 refuses none.
    pub fn fail_nth(&self, n: usize) {
        self.nth.set(0);
        self.requests.set(0);
        self.nth.set(n);
    }

    /// Sets what is called from within that request, to find its callers. A panic in it aborts the
    /// program.
    pub fn on_refusal(&self, hook: &'static fn(Layout)) {
        self.hook.store(ptr::from_ref(hook).cast_mut(), Release);
    }

    /// The requests since [`fail_nth`](Self::fail_nth), the refused one too.
    pub fn requests(&self) -> usize {
        self.requests.get()
    }

    /// The blocks that were allocated through this value, less those that were freed through it.
    pub fn live_blocks(&self) -> usize {
        self.live_blocks.get()
    }

    /// The sum of their sizes.
    pub fn live_bytes(&self) -> usize {
        self.live_bytes.get()
    }

    /// The hook is safe code, and may panic. A global allocator must not unwind, so this ABI aborts.
    #[cold]
    extern "C" fn refuse(&self, size: usize, align: usize) -> *mut u8 {
        // SAFETY: it is null, or came from a static reference.
        let hook = unsafe { self.hook.load(Acquire).as_ref() };
        if let (Some(hook), Ok(layout)) = (hook, Layout::from_size_align(size, align)) {
            hook(layout);
        }
        ptr::null_mut()
    }

    /// `old` is the size of the block that the request replaces.
    #[inline]
    fn ask(
        &self,
        (size, align): (usize, usize),
        old: Option<usize>,
        request: impl FnOnce() -> *mut u8,
    ) -> *mut u8 {
        let number = self.requests.add(1);
        if number != 0 && number == self.nth.get() {
            return self.refuse(size, align);
        }
        let block = request();
        if !block.is_null() {
            self.live_blocks.add(old.is_none().into());
            self.live_bytes.add(size.wrapping_sub(old.unwrap_or(0)));
        }
        block
    }
}

// SAFETY: every call that is not refused goes to the heap unchanged.
unsafe impl<H: GlobalAlloc> GlobalAlloc for Failing<'_, H> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let request = || unsafe { self.heap.alloc(layout) };
        self.ask((layout.size(), layout.align()), None, request)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let request = || unsafe { self.heap.alloc_zeroed(layout) };
        self.ask((layout.size(), layout.align()), None, request)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.live_blocks.add(usize::MAX);
        self.live_bytes.add(layout.size().wrapping_neg());
        // SAFETY: the caller's promise.
        unsafe { self.heap.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        let request = || unsafe { self.heap.realloc(block, layout, size) };
        self.ask((size, layout.align()), Some(layout.size()), request)
    }
}

stands_for!([] Failing<'_, H>, heap);
