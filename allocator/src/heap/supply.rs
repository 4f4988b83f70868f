//! Behind the fast path: where a block comes from, and what is tried before a request fails.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::Heap;
use crate::advice::Advice;
use crate::class::{SMALL_MAX, SizeClass};
use crate::error::AllocError;
use crate::runs::Unwiped;
use crate::units::{COMPACT, GRANULE, PAGE, charge};

/// How hard to try before a request fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effort {
    /// Bounded time. This is enough for a heap that can grow instead.
    Usual,
    /// The same, and the cache is not tended: a new table could take the room that was just made
    /// for the request.
    Untended,
    /// As untended, but also give back all that is cached, and all dirty pages if the platform is
    /// short of them.
    Utmost,
    /// The usual and then the utmost, and then count a failure: nothing else will be tried.
    Last,
}

impl Effort {
    /// The part of this effort that takes bounded time.
    #[inline]
    pub(super) fn bounded(self) -> Self {
        match self {
            Self::Usual | Self::Last => Self::Usual,
            Self::Untended | Self::Utmost => Self::Untended,
        }
    }

    /// Whether nothing is to be given back for the request.
    #[inline]
    pub(super) fn is_bounded(self) -> bool {
        self == self.bounded()
    }
}

impl<A: Advice> Heap<A> {
    /// Allocates when the cache has missed.
    ///
    /// This only chooses, and each choice is a jump: the common ones then save no registers.
    #[inline(never)]
    pub(crate) fn allocate_with(
        &mut self,
        layout: Layout,
        effort: Effort,
    ) -> Result<NonNull<u8>, AllocError> {
        let (len, align) = (charge(layout.size()), layout.align());
        if COMPACT {
            return self.allocate_in_any_way(len, align, effort);
        }
        if let Some(class) = self.padded_class(len) {
            // SAFETY: the cache serves the class.
            if let Some(block) = unsafe { self.cache.pop(class, align) } {
                self.counters.allocated(len);
                return Ok(block);
            }
        } else if align <= GRANULE && !self.cache_needs_tending(len) {
            return match len <= SMALL_MAX && self.slabs.is_open() {
                true => self.allocate_small(len, effort),
                false => self.allocate_plain(len, effort),
            };
        }
        self.allocate_in_any_way(len, align, effort)
    }

    #[inline(never)]
    fn allocate_small(&mut self, len: usize, effort: Effort) -> Result<NonNull<u8>, AllocError> {
        let Some(block) = self.refill(SizeClass::small(len)) else {
            return self.allocate_plain(len, effort);
        };
        self.counters.allocated(len);
        Ok(block)
    }

    #[inline(never)]
    fn allocate_plain(&mut self, len: usize, effort: Effort) -> Result<NonNull<u8>, AllocError> {
        let Some(block) = self.runs.allocate_quickly(len) else {
            return self.allocate_in_any_way(len, GRANULE, effort);
        };
        self.counters.allocated(len);
        Ok(block)
    }

    #[cfg_attr(target_pointer_width = "64", inline(never))]
    fn allocate_in_any_way(
        &mut self,
        len: usize,
        align: usize,
        effort: Effort,
    ) -> Result<NonNull<u8>, AllocError> {
        if effort.bounded() == Effort::Usual && self.cache_needs_tending(len) {
            self.tend_cache();
        }
        let block = match self.obtain(len, align) {
            Ok(block) => block,
            Err(error) => self.rescue(len, align, error, effort)?,
        };
        self.counters.allocated(len);
        Ok(block)
    }

    /// Allocates a block that is to be zeroed.
    #[inline]
    pub(crate) fn allocate_unwiped(
        &mut self,
        layout: Layout,
        effort: Effort,
    ) -> Result<Unwiped, AllocError> {
        if let Some(block) = self.allocate_cached(layout) {
            return Ok(Unwiped::whole(block));
        }
        self.allocate_unwiped_uncached(layout, effort)
    }

    #[inline(never)]
    fn allocate_unwiped_uncached(
        &mut self,
        layout: Layout,
        effort: Effort,
    ) -> Result<Unwiped, AllocError> {
        let len = charge(layout.size());
        if len >= 2 * PAGE
            && let Ok(block) = self.runs.allocate_unwiped(len, layout.align())
        {
            self.counters.allocated(len);
            return Ok(block);
        }
        self.allocate_with(layout, effort).map(Unwiped::whole)
    }

    #[inline]
    pub(super) fn obtain(&mut self, len: usize, align: usize) -> Result<NonNull<u8>, AllocError> {
        let padded = self.padded_class(len);
        let class = padded.or((len <= SMALL_MAX).then(|| SizeClass::small(len)));
        if !COMPACT
            && let Some(block) =
                class.and_then(|class| self.cache.stack(class)?.take_aligned(align))
        {
            return Ok(block);
        }
        let found = match padded {
            Some(class) => self.obtain_padded(class, align),
            None if len <= SMALL_MAX && self.slabs.is_open() => self.obtain_from_slab(len, align),
            None => None,
        };
        found.map_or_else(|| self.runs.allocate(len, align), Ok)
    }

    /// A small block from a slab, at any alignment that the cache could not serve.
    #[inline(never)]
    fn obtain_from_slab(&mut self, len: usize, align: usize) -> Option<NonNull<u8>> {
        let class = SizeClass::small(len);
        match self.cache.stack(class).map(|stack| stack.len()) {
            // A slab's blocks are as aligned as their length, and no more.
            _ if len & (align - 1) != 0 => None,
            Some(0) => self.refill(class),
            _ => self.slabs.take_one(class),
        }
    }

    /// A block of the small `class`, from its stack. If that is empty, the slabs fill it first.
    #[inline(always)]
    fn refill(&mut self, class: SizeClass) -> Option<NonNull<u8>> {
        let runs = self.is_roomy().then_some(&mut self.runs);
        let Some(mut stack) = self.cache.stack(class) else {
            return self.slabs.take_one(class);
        };
        // SAFETY: `take` says how many blocks of the class it wrote, and the cache serves it.
        unsafe {
            if stack.len() == 0 {
                let count = stack.slab_batch();
                stack.fill(count, |slots| self.slabs.take(class, slots, runs));
            }
            self.cache.pop(class, GRANULE)
        }
    }

    /// Tries what else `effort` allows, after [`obtain`](Self::obtain) failed with `error`.
    #[cold]
    pub(super) fn rescue(
        &mut self,
        len: usize,
        align: usize,
        mut error: AllocError,
        effort: Effort,
    ) -> Result<NonNull<u8>, AllocError> {
        // The first search comes before the flush, which could bury the one run that fits.
        for round in 0.. {
            if error == AllocError::NoRoom {
                match self.runs.allocate_anywhere(len, align) {
                    Ok(block) => return Ok(block),
                    Err(latest) => error = latest,
                }
            }
            let is_refused = A::IS_TAKEN && error == AllocError::PagesRefused;
            if is_refused && let Some(block) = self.runs.allocate_resident(len, align) {
                return Ok(block);
            }
            match round {
                _ if effort.is_bounded() || len > self.free() => break,
                0 => self.flush(),
                1 if self.slabs.is_open() => self.dissolve_slabs(100),
                1 => {}
                // The platform may have the pages once it has those that lie idle.
                2 if is_refused && self.purge() > 0 => {}
                _ => break,
            }
            match self.runs.allocate(len, align) {
                Ok(block) => return Ok(block),
                Err(latest) => error = latest,
            }
        }
        if effort == Effort::Last {
            self.count_failure();
        }
        Err(error)
    }
}
