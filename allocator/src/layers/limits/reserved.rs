//! Memory that is kept for the requests that must not fail.

use super::refusal::{Reason, Refusal, Refusals};
use crate::base::*;
use crate::layers::wrappers::{Chain, Owns};
use crate::memory::with_size;

/// A heap, and a second one that only marked requests may use, and only once the first has no room.
///
/// The reserve has memory of its own, so no amount of other requests can take it or fragment it.
///
/// ```
/// use core::alloc::{GlobalAlloc, Layout};
/// use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
/// use runheap::LockedHeap;
/// use runheap::limits::{Reason, Reserved};
///
/// static MAIN: LockedHeap = LockedHeap::empty();
/// static RESERVE: LockedHeap = LockedHeap::empty();
/// static IS_RECLAIMING: AtomicBool = AtomicBool::new(false);
/// static HEAP: Reserved<LockedHeap, LockedHeap> =
///     Reserved::new(&MAIN, &RESERVE).marked_when(|| IS_RECLAIMING.load(Relaxed));
///
/// RESERVE.lock().init_from_slice(Box::leak(Box::new_uninit_slice(4096)));
/// // SAFETY: the size is not zero.
/// let ask = |heap: &dyn GlobalAlloc| !unsafe { heap.alloc(Layout::new::<u64>()) }.is_null();
/// assert!(!ask(&HEAP) && ask(&HEAP.marked()));
/// assert_eq!(HEAP.last_refusal().map(|it| it.reason), Some(Reason::Unmarked));
/// IS_RECLAIMING.store(true, Relaxed);
/// assert!(ask(&HEAP));
/// ```
///
/// Any block may be freed through this value. One of the reserve's may shrink where it is, but an
/// unmarked request to lengthen it moves it out. What a [`Chain`] asks of its heaps holds for these.
#[derive(Debug)]
pub struct Reserved<'heaps, H, R> {
    heap: &'heaps H,
    reserve: &'heaps R,
    both: Chain<'heaps, H, R>,
    is_marked: fn() -> bool,
    refusals: Refusals,
}

impl<'heaps, H, R> Reserved<'heaps, H, R> {
    /// One in which only the requests made through [`marked`](Self::marked) are marked.
    pub const fn new(heap: &'heaps H, reserve: &'heaps R) -> Self {
        Self {
            heap,
            reserve,
            both: Chain::new(heap, reserve),
            is_marked: || false,
            refusals: Refusals::new(),
        }
    }

    /// Marks a request if `is_marked` says so: in a handler, say, or under some tag. It is asked only
    /// when the reserve is needed. It must not allocate, and a panic in it aborts the program.
    #[must_use]
    pub const fn marked_when(mut self, is_marked: fn() -> bool) -> Self {
        self.is_marked = is_marked;
        self
    }

    /// A handle whose requests are all marked.
    pub const fn marked(&self) -> Marked<'_, H, R> {
        Marked(self)
    }

    /// How many requests have failed, marked or not.
    pub fn refusals(&self) -> usize {
        self.refusals.count.get()
    }

    /// The last of those.
    pub fn last_refusal(&self) -> Option<Refusal> {
        self.refusals.last(|was_marked| match was_marked {
            0 => Reason::Unmarked,
            _ => Reason::ReserveSpent,
        })
    }

    /// The test is safe code, and may panic. A global allocator must not unwind, so this ABI aborts.
    extern "C" fn asks(&self) -> bool {
        (self.is_marked)()
    }

    /// Makes the `plain` attempt at `layout`, and then the one that needs a mark.
    #[inline]
    fn serve(
        &self,
        is_marked: bool,
        layout: Layout,
        plain: impl FnOnce() -> *mut u8,
        privileged: impl FnOnce() -> *mut u8,
    ) -> *mut u8 {
        let mut block = plain();
        if block.is_null() {
            let is_marked = is_marked || self.asks();
            if is_marked {
                block = privileged();
            }
            if block.is_null() {
                (self.refusals).note(layout.size(), layout.align(), is_marked.into());
            }
        }
        block
    }
}

/// A [`Reserved`] whose requests are all marked.
#[derive(Debug)]
pub struct Marked<'a, H, R>(&'a Reserved<'a, H, R>);

impl<H, R> Clone for Marked<'_, H, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<H, R> Copy for Marked<'_, H, R> {}

impl<H: GlobalAlloc + Owns, R: GlobalAlloc + Owns> Reserved<'_, H, R> {
    /// A `realloc` that takes nothing more of the reserve.
    ///
    /// # Safety
    /// `block` must be a live block of either heap, of the layout `old`. `new` must have its alignment,
    /// and a size that is not zero.
    unsafe fn resize_plainly(&self, block: *mut u8, old: Layout, new: Layout) -> *mut u8 {
        let is_in_reserve = NonNull::new(block).and_then(|it| self.reserve.try_owns(it));
        // SAFETY: the caller's promise. By `Owns`, a block that the reserve denies is the heap's, and
        // the chain finds the owner of any. A new block is apart from the old one, and longer.
        unsafe {
            match is_in_reserve {
                None => ptr::null_mut(),
                Some(false) => self.heap.realloc(block, old, new.size()),
                Some(true) if new.size() <= old.size() => self.both.realloc(block, old, new.size()),
                Some(true) => {
                    let moved = self.heap.alloc(new);
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(block, old.size());
                        self.both.dealloc(block, old);
                    }
                    moved
                }
            }
        }
    }
}

macro_rules! reserved {
    ($type:ident, $it:ident => $this:expr, $is_marked:literal) => {
        // SAFETY: each block is from one of the two heaps, and the chain returns it to that one.
        unsafe impl<H: GlobalAlloc + Owns, R: GlobalAlloc + Owns> GlobalAlloc for $type<'_, H, R> {
            unsafe fn alloc(&$it, layout: Layout) -> *mut u8 {
                // SAFETY: the caller's promise.
                unsafe {
                    let plain = || $this.heap.alloc(layout);
                    $this.serve($is_marked, layout, plain, || $this.reserve.alloc(layout))
                }
            }

            unsafe fn alloc_zeroed(&$it, layout: Layout) -> *mut u8 {
                // SAFETY: the caller's promise.
                unsafe {
                    let plain = || $this.heap.alloc_zeroed(layout);
                    $this.serve($is_marked, layout, plain, || $this.reserve.alloc_zeroed(layout))
                }
            }

            unsafe fn dealloc(&$it, block: *mut u8, layout: Layout) {
                // SAFETY: the caller's promise.
                unsafe { $this.both.dealloc(block, layout) }
            }

            unsafe fn realloc(&$it, block: *mut u8, old: Layout, size: usize) -> *mut u8 {
                // SAFETY: the caller's promise, and an attempt that fails has changed nothing.
                with_size(old, size).map_or(ptr::null_mut(), |new| unsafe {
                    let plain = || $this.resize_plainly(block, old, new);
                    $this.serve($is_marked, new, plain, || $this.both.realloc(block, old, size))
                })
            }
        }
    };
}

reserved!(Reserved, self => self, false);
reserved!(Marked, self => self.0, true);
