//! `Allocator`, so that a `Vec`, a `Box` or hashbrown's tables can live in a heap or a pool. The trait
//! is in nightly's `core` and in three versions of `allocator-api2`, and the code for all is the same.

use core::panic::Location;

use crate::base::*;
use crate::layers::pool::{Pool, Trace};
use crate::layers::record;
use crate::layers::wrappers::{Aligned, Chain, Hooked, Owns};
use crate::{front, memory::Advice, platform::Source};

/// Any `GlobalAlloc` as an `Allocator`: for a `HostedHeap`, a tagged heap or one of your own.
#[derive(Debug)]
pub struct HeapRef<'heap, H: ?Sized>(pub &'heap H);

impl<H: ?Sized> Clone for HeapRef<'_, H> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<H: ?Sized> Copy for HeapRef<'_, H> {}

/// A pool as an `Allocator` whose requests are all traced to one place: see [`Pool::here`].
pub struct PoolRef<'pool, 'heap, H: GlobalAlloc + ?Sized, T> {
    pool: &'pool Pool<'heap, H, T>,
    site: &'static Location<'static>,
}

impl<H: GlobalAlloc + ?Sized, T> Clone for PoolRef<'_, '_, H, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<H: GlobalAlloc + ?Sized, T> Copy for PoolRef<'_, '_, H, T> {}

impl<H: GlobalAlloc + ?Sized, T> fmt::Debug for PoolRef<'_, '_, H, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PoolRef").field(self.site).finish()
    }
}

impl<'heap, H: GlobalAlloc + ?Sized, T: Trace> Pool<'heap, H, T> {
    /// The pool as an `Allocator`, as `&pool` is. But a trace shows what a collection takes through
    /// this one at the caller's line, and not inside this crate.
    #[inline]
    #[track_caller]
    pub fn here(&self) -> PoolRef<'_, 'heap, H, T> {
        PoolRef {
            pool: self,
            site: Location::caller(),
        }
    }
}

/// What an `Allocator` is made of. Unlike a `GlobalAlloc`'s, sizes may be zero.
trait Supply {
    fn take(&self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>>;

    /// # Safety
    /// `block` must be a live block of this supply, of `layout`.
    unsafe fn give(&self, block: NonNull<u8>, layout: Layout);

    /// # Safety
    /// `block` must be a live block of this supply, of layout `old`.
    unsafe fn resize(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Option<NonNull<u8>>;
}

impl<H: GlobalAlloc + ?Sized> Supply for HeapRef<'_, H> {
    #[inline]
    fn take(&self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>> {
        // SAFETY: the heap is asked only for a size that is not zero.
        NonNull::new(unsafe {
            match (layout.size(), zeroed) {
                (0, _) => core::ptr::without_provenance_mut(layout.align()),
                (_, false) => self.0.alloc(layout),
                (_, true) => self.0.alloc_zeroed(layout),
            }
        })
    }

    #[inline]
    unsafe fn give(&self, block: NonNull<u8>, layout: Layout) {
        if layout.size() > 0 {
            // SAFETY: the caller's promise, and a block with a size is the heap's.
            unsafe { self.0.dealloc(block.as_ptr(), layout) }
        }
    }

    #[inline]
    unsafe fn resize(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Option<NonNull<u8>> {
        let kept = old.size().min(new.size());
        // SAFETY: the caller's promise. A new block is apart from the old, and holds what is kept.
        unsafe {
            if kept > 0 && old.align() == new.align() {
                return NonNull::new(self.0.realloc(block.as_ptr(), old, new.size()));
            }
            let moved = self.take(new, false)?;
            moved.copy_from_nonoverlapping(block, kept);
            self.give(block, old);
            Some(moved)
        }
    }
}

impl<H: GlobalAlloc + ?Sized, T: Trace> Supply for PoolRef<'_, '_, H, T> {
    #[inline]
    fn take(&self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>> {
        let block = self.pool.allocate_at(layout, self.site).ok()?;
        if zeroed {
            // SAFETY: the bytes are new, and this many.
            unsafe { block.write_bytes(0, layout.size()) };
        }
        Some(block)
    }

    #[inline]
    unsafe fn give(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.pool.resize_latest(block, layout.size(), 0) };
    }

    #[inline]
    unsafe fn resize(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Option<NonNull<u8>> {
        // SAFETY: the caller's promise.
        unsafe { self.pool.reallocate_at(block, old.size(), new, self.site) }.ok()
    }
}

/// Implements each version's `Allocator` for a type, by the [`Supply`] that a function makes of it.
macro_rules! allocator {
    ([$($generics:tt)*] $type:ty, $supply:expr) => {
        #[cfg(core_allocator)]
        allocator!(core, [$($generics)*] $type, $supply);
        #[cfg(feature = "allocator-api2")]
        allocator!(allocator_api2, [$($generics)*] $type, $supply);
        #[cfg(feature = "allocator-api2-02")]
        allocator!(allocator_api2_02, [$($generics)*] $type, $supply);
        #[cfg(feature = "allocator-api2-03")]
        allocator!(allocator_api2_03, [$($generics)*] $type, $supply);
    };
    ($api:ident, [$($generics:tt)*] $type:ty, $supply:expr) => {
        const _: () = {
            use $api::alloc::{AllocError, Allocator};

            type Block = Result<NonNull<[u8]>, AllocError>;

            #[inline]
            fn sized(block: Option<NonNull<u8>>, layout: Layout) -> Block {
                let block = block.ok_or(AllocError)?;
                Ok(NonNull::slice_from_raw_parts(block, layout.size()))
            }

            // SAFETY: blocks lie outside the value, so moving it leaves them valid, and its copies
            // share them. A pool is reset only once it is not borrowed. No block is said to be longer
            // than was asked, so the layout that fits it is its own.
            unsafe impl<$($generics)*> Allocator for $type {
                #[inline]
                fn allocate(&self, layout: Layout) -> Block {
                    sized($supply(self).take(layout, false), layout)
                }

                #[inline]
                fn allocate_zeroed(&self, layout: Layout) -> Block {
                    sized($supply(self).take(layout, true), layout)
                }

                #[inline]
                unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
                    // SAFETY: the caller's promise.
                    unsafe { $supply(self).give(block, layout) }
                }

                #[inline]
                unsafe fn grow(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Block {
                    // SAFETY: the caller's promise.
                    sized(unsafe { $supply(self).resize(block, old, new) }, new)
                }

                #[inline]
                unsafe fn shrink(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Block {
                    // SAFETY: the caller's promise.
                    sized(unsafe { $supply(self).resize(block, old, new) }, new)
                }
            }
        };
    };
}

allocator!([H: GlobalAlloc + ?Sized] HeapRef<'_, H>, Clone::clone);
allocator!([H: GlobalAlloc + ?Sized, T: Trace] PoolRef<'_, '_, H, T>, Clone::clone);
allocator!([H: GlobalAlloc + ?Sized, T: Trace] &Pool<'_, H, T>, Pool::here);

allocator!([A: Advice] front::HeapCell<A>, HeapRef);
allocator!([R: lock_api::RawMutex, A: Advice, S: Source] front::LockedHeap<R, A, S>, HeapRef);
#[cfg(target_has_atomic = "ptr")]
allocator!([C: crate::Cpus, A: Advice + Send, S: Source + Sync] crate::SmpHeap<C, A, S>, HeapRef);
#[cfg(feature = "critical-section")]
allocator!([] front::firmware::FirmwareHeap, HeapRef);
#[cfg(feature = "critical-section")]
allocator!([const N: usize] front::firmware::StaticHeap<N>, HeapRef);

allocator!([H: GlobalAlloc, const LINE: usize] Aligned<'_, H, LINE>, HeapRef);
allocator!([A: GlobalAlloc + Owns, B: GlobalAlloc + Owns] Chain<'_, A, B>, HeapRef);
allocator!([H: GlobalAlloc] Hooked<'_, H>, HeapRef);
allocator!([H: GlobalAlloc, S: record::Sink] record::Recorder<H, S>, HeapRef);

#[cfg(any(target_has_atomic = "ptr", feature = "critical-section"))]
const _: () = {
    use crate::layers::limits::{Failing, Limited, Marked, Reserved};

    allocator!([H: GlobalAlloc] Limited<'_, H>, HeapRef);
    allocator!([H: GlobalAlloc] Failing<'_, H>, HeapRef);
    allocator!([H: GlobalAlloc + Owns, R: GlobalAlloc + Owns] Reserved<'_, H, R>, HeapRef);
    allocator!([H: GlobalAlloc + Owns, R: GlobalAlloc + Owns] Marked<'_, H, R>, HeapRef);
};
