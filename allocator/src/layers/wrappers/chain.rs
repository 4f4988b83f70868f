//! Two heaps as one.

use crate::base::*;
use crate::front::LockedHeap;
#[cfg(feature = "critical-section")]
use crate::front::firmware::{FirmwareHeap, StaticHeap};
use crate::memory::{Advice, with_size};
use crate::platform::Source;

/// A heap that knows its blocks by their addresses, as those of a [`Chain`] must.
///
/// # Safety
/// `try_owns` must not give `Some(false)` for a live block of this heap.
pub unsafe trait Owns {
    /// Whether `block` lies in this heap's memory, or `None` if the caller has interrupted the heap.
    fn try_owns(&self, block: NonNull<u8>) -> Option<bool>;
}

/// Uses one heap first, and another for large blocks or when that is full: internal RAM, say, and
/// then external.
///
/// ```
/// use core::alloc::{GlobalAlloc, Layout};
/// use runheap::{Chain, LockedHeap};
///
/// static INTERNAL: LockedHeap = LockedHeap::empty();
/// static EXTERNAL: LockedHeap = LockedHeap::empty();
/// static HEAP: Chain<LockedHeap, LockedHeap> = Chain::new(&INTERNAL, &EXTERNAL).large_from(1024);
///
/// INTERNAL.lock().init_from_slice(Box::leak(Box::new_uninit_slice(4096)));
/// EXTERNAL.lock().init_from_slice(Box::leak(Box::new_uninit_slice(1 << 16)));
/// for size in [64, 1024] {
///     // SAFETY: the size is not zero.
///     unsafe { HEAP.alloc(Layout::array::<u8>(size)?) };
/// }
/// assert_eq!((INTERNAL.used(), EXTERNAL.used()), (64, 1024));
/// # Ok::<(), core::alloc::LayoutError>(())
/// ```
///
/// A request fails only if both heaps refuse it, and each counts its own refusals. A block that a
/// `realloc` makes large moves to the second heap. One that is there stays while it has room.
///
/// The heaps must have memory of their own. A block that lies in both, as when one heap is made in a
/// block of the other, is never freed or resized. A free asks both heaps, so a handler may use a chain
/// only if it may use both.
#[derive(Debug)]
pub struct Chain<'heaps, A, B> {
    first: &'heaps A,
    second: &'heaps B,
    large_from: usize,
}

impl<'heaps, A, B> Chain<'heaps, A, B> {
    /// A chain for which no block is large.
    pub const fn new(first: &'heaps A, second: &'heaps B) -> Self {
        let large_from = usize::MAX;
        Self {
            first,
            second,
            large_from,
        }
    }

    /// Has blocks of so many `bytes` or more try the second heap before the first.
    #[must_use]
    pub const fn large_from(mut self, bytes: usize) -> Self {
        self.large_from = bytes;
        self
    }
}

/// One of a chain's heaps.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    First,
    Second,
}

/// Evaluates `$call` with `$heap` as the heap of a link.
macro_rules! on {
    ($chain:ident, $link:expr, |$heap:ident| $call:expr) => {
        match ($link, $chain.first, $chain.second) {
            (Link::First, $heap, _) => $call,
            (Link::Second, _, $heap) => $call,
        }
    };
}

impl<A: GlobalAlloc + Owns, B: GlobalAlloc + Owns> Chain<'_, A, B> {
    /// Makes `attempt` on each heap in turn, until it gives a block.
    #[inline]
    fn in_turn(second_leads: bool, attempt: impl Fn(Link) -> *mut u8) -> *mut u8 {
        let [lead, other] = match second_leads {
            false => [Link::First, Link::Second],
            true => [Link::Second, Link::First],
        };
        NonNull::new(attempt(lead)).map_or_else(|| attempt(other), NonNull::as_ptr)
    }

    #[inline]
    fn owner(&self, block: *mut u8) -> Option<Link> {
        let block = NonNull::new(block)?;
        match self.first.try_owns(block)? {
            true => (!self.second.try_owns(block)?).then_some(Link::First),
            false => Some(Link::Second),
        }
    }
}

// SAFETY: each block goes back to the heap that it came from: by `Owns`, the other has denied it.
unsafe impl<A: GlobalAlloc + Owns, B: GlobalAlloc + Owns> GlobalAlloc for Chain<'_, A, B> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let take = |link| on!(self, link, |heap| unsafe { heap.alloc(layout) });
        Self::in_turn(layout.size() >= self.large_from, take)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let take = |link| on!(self, link, |heap| unsafe { heap.alloc_zeroed(layout) });
        Self::in_turn(layout.size() >= self.large_from, take)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if let Some(link) = self.owner(block) {
            // SAFETY: the caller's promise.
            on!(self, link, |heap| unsafe { heap.dealloc(block, layout) })
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let (Some(owner), Some(new)) = (self.owner(block), with_size(layout, size)) else {
            return ptr::null_mut();
        };
        // SAFETY: the caller's promise. A new block is apart from the old one, and holds what is kept.
        let attempt = |link| unsafe {
            if link == owner {
                return on!(self, link, |heap| heap.realloc(block, layout, size));
            }
            let moved = on!(self, link, |heap| heap.alloc(new));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                on!(self, owner, |heap| heap.dealloc(block, layout));
            }
            moved
        };
        Self::in_turn(owner == Link::Second || size >= self.large_from, attempt)
    }
}

impl<A: TryStats, B: TryStats> TryStats for Chain<'_, A, B> {
    /// The sums of both heaps' figures. The peak is so too, and may be above the true one.
    fn try_stats(&self) -> Option<Stats> {
        let mut stats = self.first.try_stats()?;
        stats.absorb(self.second.try_stats()?);
        Some(stats)
    }

    /// The cause is that of the heap which comes nearer to serving the request.
    fn explain(&self, request: Layout) -> Shortage {
        let causes = [
            self.first.explain(request).cause,
            self.second.explain(request).cause,
        ];
        let mut nearest = [Cause::Unknown, Cause::Refused, Cause::Fragmented].into_iter();
        let cause = nearest
            .find(|it| causes.contains(it))
            .unwrap_or(Cause::Full);
        let stats = self.try_stats();
        Shortage {
            request,
            cause,
            stats,
        }
    }
}

// SAFETY: its memory is that of the two heaps.
unsafe impl<A: Owns, B: Owns> Owns for Chain<'_, A, B> {
    fn try_owns(&self, block: NonNull<u8>) -> Option<bool> {
        Some(self.first.try_owns(block)? || self.second.try_owns(block)?)
    }
}

// SAFETY: a heap's blocks lie in its regions.
unsafe impl<R: lock_api::RawMutex, A: Advice, S: Source> Owns for LockedHeap<R, A, S> {
    fn try_owns(&self, block: NonNull<u8>) -> Option<bool> {
        Some(self.owns(block))
    }
}

// SAFETY: likewise.
#[cfg(target_has_atomic = "ptr")]
unsafe impl<C: crate::platform::Cpus, A: Advice + Send, S: Source + Sync> Owns
    for crate::front::smp::SmpHeap<C, A, S>
{
    fn try_owns(&self, block: NonNull<u8>) -> Option<bool> {
        Some(self.owns(block))
    }
}

// SAFETY: likewise.
#[cfg(feature = "critical-section")]
unsafe impl Owns for FirmwareHeap {
    fn try_owns(&self, block: NonNull<u8>) -> Option<bool> {
        self.holds(block)
    }
}

// SAFETY: likewise.
#[cfg(feature = "critical-section")]
unsafe impl<const N: usize> Owns for StaticHeap<N> {
    fn try_owns(&self, block: NonNull<u8>) -> Option<bool> {
        self.holds(block)
    }
}
