//! The heaps behind a spin lock.

use core::alloc::{GlobalAlloc, Layout};
use core::ops::Deref;
use core::ptr::{self, NonNull};

use lock_api::Mutex;
use runheap::{Spin, Stats, TryStats, region_size_for};

use crate::Heap;

/// The most times that one request calls for rescue.
const RESCUES: usize = 8;

type Rescue<const ORDER: usize> = fn(&mut Heap<ORDER>, &Layout);

/// A [`Heap`] behind a spin lock: a `#[global_allocator]`.
#[derive(Default)]
pub struct LockedHeap<const ORDER: usize = 33>(Mutex<Spin, Heap<ORDER>>);

impl<const ORDER: usize> LockedHeap<ORDER> {
    /// A heap with no memory: every request fails until it is given some.
    pub const fn new() -> Self {
        Self(Mutex::new(Heap::new()))
    }

    /// [`new`](Self::new).
    pub const fn empty() -> Self {
        Self::new()
    }

    #[inline]
    fn rescue(&self) -> Option<Rescue<ORDER>> {
        None
    }
}

/// A [`LockedHeap`] that asks for memory when it has no room.
pub struct LockedHeapWithRescue<const ORDER: usize = 33>(Mutex<Spin, Heap<ORDER>>, Rescue<ORDER>);

impl<const ORDER: usize> LockedHeapWithRescue<ORDER> {
    /// A heap with no memory, that calls `rescue`, under its lock, before a request fails.
    ///
    /// The layout that it is shown is longer than the request, by what a new region needs beside the
    /// block. It is called up to eight times, while it adds memory. A panic in it aborts the program.
    pub const fn new(rescue: fn(&mut Heap<ORDER>, &Layout)) -> Self {
        Self(Mutex::new(Heap::new()), rescue)
    }

    #[inline]
    fn rescue(&self) -> Option<Rescue<ORDER>> {
        Some(self.1)
    }
}

/// Makes `attempt`, which asks for `layout`, and again after each rescue.
#[inline]
fn persist<const ORDER: usize>(
    heap: &mut Heap<ORDER>,
    rescue: Option<Rescue<ORDER>>,
    layout: Layout,
    attempt: impl Fn(&mut Heap<ORDER>) -> Option<NonNull<u8>>,
) -> Option<NonNull<u8>> {
    /// A global allocator must not unwind, so this ABI aborts.
    extern "C" fn call<const N: usize>(rescue: &Rescue<N>, heap: &mut Heap<N>, region: &Layout) {
        rescue(heap, region);
    }

    attempt(heap).or_else(|| {
        let rescue = rescue?;
        let region = Layout::from_size_align(region_size_for(layout)?, layout.align()).ok()?;
        for _ in 0..RESCUES {
            let before = heap.size();
            call(&rescue, heap, &region);
            let block = attempt(heap);
            if block.is_some() || heap.size() == before {
                return block;
            }
        }
        None
    })
}

macro_rules! locked {
    ($($type:ident),*) => {$(
        impl<const ORDER: usize> Deref for $type<ORDER> {
            type Target = Mutex<Spin, Heap<ORDER>>;

            fn deref(&self) -> &Self::Target {
                &self.0
            }
        }

        impl<const ORDER: usize> TryStats for $type<ORDER> {
            fn try_stats(&self) -> Option<Stats> {
                Some(self.try_lock()?.stats())
            }
        }

        // SAFETY: every call goes to the one heap, under its lock, and a rescue does not unwind.
        unsafe impl<const ORDER: usize> GlobalAlloc for $type<ORDER> {
            #[inline]
            unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
                let block = persist(&mut self.lock(), self.rescue(), layout, |it| it.alloc(layout).ok());
                block.map_or(ptr::null_mut(), NonNull::as_ptr)
            }

            #[inline]
            unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
                // SAFETY: the caller's promise.
                unsafe { self.lock().dealloc(NonNull::new_unchecked(block), layout) }
            }

            unsafe fn realloc(&self, block: *mut u8, old: Layout, size: usize) -> *mut u8 {
                let attempt = |it: &mut Heap<ORDER>| {
                    // SAFETY: the caller's promise, and an attempt that fails has changed nothing.
                    let block = unsafe { it.heap.reallocate(NonNull::new(block)?, old, size) }.ok()?;
                    it.asked_bytes = it.asked_bytes.saturating_sub(old.size()) + size;
                    Some(block)
                };
                let new = Layout::from_size_align(size, old.align()).unwrap_or(old);
                let block = persist(&mut self.lock(), self.rescue(), new, attempt);
                block.map_or(ptr::null_mut(), NonNull::as_ptr)
            }
        }
    )*};
}

locked!(LockedHeap, LockedHeapWithRescue);

#[cfg(test)]
mod tests {
    extern crate std;

    use std::boxed::Box;

    use super::*;

    fn memory(bytes: usize) -> usize {
        Box::leak(Box::<[u8]>::new_uninit_slice(bytes))
            .as_mut_ptr()
            .expose_provenance()
    }

    #[test]
    fn a_rescue_that_adds_just_what_it_is_shown_serves_every_request() {
        // SAFETY: the memory is new.
        let rescue: Rescue<32> = |heap, it| unsafe { heap.init(memory(it.size()), it.size()) };
        let heap = LockedHeapWithRescue::new(rescue);
        let mut asked = 0;
        for (size, align) in [(1, 1), (4096, 4096), (100_000, 8), (1 << 20, 64)] {
            let layout = Layout::from_size_align(size, align).unwrap();
            // SAFETY: the size is not zero, and the block is live with that layout.
            let block = unsafe { heap.realloc(heap.alloc(layout), layout, 3 * size) };
            asked += 3 * size;
            assert!(!block.is_null() && block.addr().is_multiple_of(align));
            assert_eq!(heap.lock().stats_alloc_user(), asked);
        }
    }

    #[test]
    fn a_rescue_that_never_helps_is_given_up_on() {
        // SAFETY: the memory is new.
        let rescues: [Rescue<32>; 2] =
            [|_, _| (), |heap, _| unsafe { heap.init(memory(600), 512) }];
        for (rescue, total) in rescues.into_iter().zip([0, RESCUES * 512]) {
            let heap = LockedHeapWithRescue::new(rescue);
            // SAFETY: the size is not zero.
            assert!(unsafe { heap.alloc(Layout::new::<[u8; 1000]>()) }.is_null());
            assert_eq!(heap.lock().stats_total_bytes(), total);
        }
    }

    #[test]
    fn a_block_may_span_pages_that_were_added_in_order() {
        let (heap, start) = (LockedHeap::<32>::new(), memory(4 * 4096));
        // SAFETY: each page is new.
        (0..4).for_each(|page| unsafe { heap.lock().init(start + page * 4096, 4096) });
        assert!(heap.lock().alloc(Layout::new::<[u8; 3 * 4096]>()).is_ok());
    }
}
