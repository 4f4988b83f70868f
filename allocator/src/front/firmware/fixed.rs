//! A heap that holds its own memory.
//!
//! # Invariants
//! - **Pinned**: the value is a static, so the pointers into `memory` stay valid.
//! - **Given once**: `memory` goes to the heap in the call that sets `started`.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::ops::Deref;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Chosen, Core, FirmwareHeap};
use crate::base::*;
use crate::memory::Region;

/// A [`FirmwareHeap`] with `N` bytes of its own, which needs no `init` call. Declare it with
/// [`static_heap!`](crate::static_heap!).
pub struct StaticHeap<const N: usize> {
    heap: FirmwareHeap,
    started: AtomicBool,
    memory: UnsafeCell<[MaybeUninit<u8>; N]>,
}

// SAFETY: only `heap`, which is `Sync`, uses `memory`.
unsafe impl<const N: usize> Sync for StaticHeap<N> {}

impl<const N: usize> StaticHeap<N> {
    /// # Safety
    /// The result must be the value of a `static`.
    #[doc(hidden)]
    pub const unsafe fn for_static() -> Self {
        const { assert!(N >= 100, "a static heap needs at least 100 bytes") };
        Self {
            heap: FirmwareHeap::empty(),
            started: AtomicBool::new(false),
            memory: UnsafeCell::new([MaybeUninit::new(0); N]),
        }
    }

    #[cold]
    fn start(&self) {
        self.heap.0.with(|heap| {
            if !self.started.load(Relaxed) {
                // SAFETY: the memory is *Pinned*, *Given once*, and as yet zero.
                let region = unsafe { Region::new(self.memory.get().cast(), N, true) };
                // 100 bytes make a region. If the heap refused them, it would only stay empty.
                let _ = Chosen::plan(region).map(|plan| Core::add(heap, plan, false));
                self.started.store(true, Relaxed);
            }
        });
    }
}

impl<const N: usize> Deref for StaticHeap<N> {
    type Target = FirmwareHeap;

    #[inline]
    fn deref(&self) -> &FirmwareHeap {
        // The critical section of the next call orders it after the start.
        if !self.started.load(Relaxed) {
            self.start();
        }
        &self.heap
    }
}

inspect!([const N: usize] StaticHeap<N>, Deref::deref);

impl<const N: usize> TryStats for StaticHeap<N> {
    fn try_stats(&self) -> Option<Stats> {
        (**self).try_stats()
    }

    fn explain(&self, request: Layout) -> Shortage {
        (**self).explain(request)
    }
}

impl<const N: usize> fmt::Debug for StaticHeap<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

// SAFETY: every call goes to the one `FirmwareHeap`.
unsafe impl<const N: usize> GlobalAlloc for StaticHeap<N> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { (**self).alloc(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.heap.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { self.heap.realloc(block, layout, new_size) }
    }
}

/// Declares a [`StaticHeap`]: a heap that needs no `init` call and no `unsafe`, and lies wholly in
/// `.bss`. It is a macro because the heap points into itself, so it is sound only as a `static`.
///
/// ```
/// #![forbid(unsafe_code)]
///
/// runheap::static_heap! {
///     // Put `#[global_allocator]` here.
///     static HEAP: [u8; 8 * 1024];
/// }
/// assert_eq!(HEAP.free(), 8 * 1024);
/// ```
///
/// A size under 100 bytes does not compile:
///
/// ```compile_fail,E0080
/// runheap::static_heap!(static HEAP: [u8; 99];);
/// ```
#[macro_export]
macro_rules! static_heap {
    ($(#[$attribute:meta])* $visibility:vis static $name:ident: [u8; $size:expr] $(;)?) => {
        $(#[$attribute])*
        $visibility static $name: $crate::StaticHeap<{ $size }> =
            // SAFETY: this is the value of a static.
            unsafe { $crate::StaticHeap::for_static() };
    };
}
