//! Bump pools, for things that die together.
//!
//! ```text
//!  first                        current                       spare, since a reset
//! | header | in use  | . | ──> | header | in use |     | ──> | header |                |
//!                                         cursor ^     ^ end
//! | header | one big request | ──> | header | another |      blocks of their own
//! ```
//!
//! This file is the fast path and the pool's life. `chain` owns the blocks, and `values` puts typed
//! things in them.
//!
//! # Invariants
//! - **Bumped**: the bytes from `cursor` to `end` are the unused end of the current block, and both
//!   are multiples of [`UNIT`].

mod chain;
mod trace;
mod values;

use core::cell::Cell;
use core::panic::Location;

use self::chain::{Chain, Spares};
pub use self::trace::{SiteBytes, SiteTable, Trace, Untraced};
use crate::base::*;

/// Sizes are rounded up to this, so most requests find the cursor aligned.
const UNIT: usize = 8;

/// The bytes that a request of `size`, which comes from a `Layout`, takes.
#[inline]
const fn rounded(size: usize) -> usize {
    (size + (UNIT - 1)) & !(UNIT - 1)
}

/// The sizes of a pool's blocks, each with its header of two words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolSizes {
    first: usize,
    max: usize,
}

impl PoolSizes {
    /// The shortest block.
    const MIN: usize = 512;

    /// The longest block that has a `Layout`.
    const MAX: usize = isize::MAX as usize & !(UNIT - 1);

    /// A first block of 8 KiB, and a cap of 64 KiB.
    pub const fn new() -> Self {
        Self {
            first: 8 << 10,
            max: 64 << 10,
        }
    }

    /// Sets the size of the first block. Less than 512 counts as 512.
    #[must_use]
    pub const fn first_block(mut self, bytes: usize) -> Self {
        self.first = Self::clamp(bytes);
        self
    }

    /// Sets the cap up to which later blocks grow. A request for half of it or more, that does not
    /// fit the current block, gets a block of its own. Less than 512 counts as 512.
    #[must_use]
    pub const fn max_block(mut self, bytes: usize) -> Self {
        self.max = Self::clamp(bytes);
        self
    }

    /// No size is above `MAX`, so a sum of two cannot wrap.
    const fn clamp(bytes: usize) -> usize {
        match bytes {
            ..Self::MIN => Self::MIN,
            Self::MIN..Self::MAX => rounded(bytes),
            _ => Self::MAX,
        }
    }
}

impl Default for PoolSizes {
    fn default() -> Self {
        Self::new()
    }
}

/// A pool's use of its memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct PoolStats {
    /// Bytes taken from the heap, headers included.
    pub reserved_bytes: usize,
    /// Bytes handed out since the last reset, with their rounding and alignment.
    pub used_bytes: usize,
    /// Bytes left in the current block.
    pub remaining_bytes: usize,
    /// Blocks taken from the heap.
    pub blocks: usize,
}

/// Memory that is handed out by moving a cursor, and goes back to its heap all at once.
///
/// Values that are put in a pool are never dropped. A pool takes no lock, so it is not `Sync`.
///
/// ```
/// # let heap = runheap::LockedHeap::empty();
/// # heap.lock().init_from_slice(Box::leak(Box::new_uninit_slice(1 << 16)));
/// let mut pool = runheap::Pool::new(&heap)?;
/// for request in 0..1000 {
///     let name = pool.alloc_str("eth0")?;
///     let counts = pool.alloc([request; 4])?;
///     assert_eq!((&*name, counts[3]), ("eth0", request));
///     pool.reset();
/// }
/// assert_eq!(pool.stats().blocks, 1);
/// # Ok::<(), runheap::AllocError>(())
/// ```
///
/// Nothing in a pool can be used after a reset:
///
/// ```compile_fail,E0502
/// # let heap = runheap::LockedHeap::empty();
/// let mut pool = runheap::Pool::new(&heap).unwrap();
/// let number = pool.alloc(1).unwrap();
/// pool.reset();
/// *number += 1;
/// ```
pub struct Pool<'heap, H: GlobalAlloc + ?Sized = dyn GlobalAlloc + Sync, T = Untraced> {
    cursor: Cell<NonNull<u8>>,
    end: Cell<usize>,
    chain: Chain<'heap, H>,
    trace: T,
}

// SAFETY: the blocks are the pool's alone, and a heap that is `Sync` can free them on any thread.
unsafe impl<H: GlobalAlloc + Sync + ?Sized, T: Send> Send for Pool<'_, H, T> {}

impl<'heap, H: GlobalAlloc + ?Sized> Pool<'heap, H> {
    /// A pool whose blocks start at 8 KiB, and grow to 64 KiB.
    ///
    /// # Errors
    /// If the heap has no room for the first.
    pub fn new(heap: &'heap H) -> Result<Self, AllocError> {
        Self::with_sizes(heap, PoolSizes::new())
    }

    /// A pool whose blocks have these sizes.
    ///
    /// # Errors
    /// If the heap has no room for the first.
    pub fn with_sizes(heap: &'heap H, sizes: PoolSizes) -> Result<Self, AllocError> {
        let chain = Chain::new(heap, sizes)?;
        let (cursor, end) = chain.current_room();
        Ok(Self {
            cursor: Cell::new(cursor),
            end: Cell::new(end),
            chain,
            trace: Untraced,
        })
    }

    /// This pool, telling `trace` of each request from now on. [`SiteTable`] is a trace.
    pub fn traced<T: Trace>(self, trace: T) -> Pool<'heap, H, T> {
        Pool {
            cursor: self.cursor,
            end: self.end,
            chain: self.chain,
            trace,
        }
    }
}

impl<H: GlobalAlloc + ?Sized, T: Trace> Pool<'_, H, T> {
    /// Uninitialised bytes, which last until the pool is reset or dropped.
    ///
    /// # Errors
    /// If they need a new block, and the heap has no room for it.
    #[inline]
    #[track_caller]
    pub fn allocate(&self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
        self.allocate_at(layout, Location::caller())
    }

    /// As [`allocate`](Self::allocate), but the bytes are zero.
    ///
    /// # Errors
    /// As for `allocate`.
    #[inline]
    #[track_caller]
    pub fn allocate_zeroed(&self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
        let bytes = self.allocate(layout)?;
        // SAFETY: they are new, and this many.
        unsafe { bytes.write_bytes(0, layout.size()) };
        Ok(bytes)
    }

    #[inline]
    pub(crate) fn allocate_at(
        &self,
        layout: Layout,
        site: &'static Location<'static>,
    ) -> Result<NonNull<u8>, AllocError> {
        let bytes = match self.bump(layout) {
            Some(bytes) => bytes,
            None => self.allocate_elsewhere(layout)?,
        };
        self.trace.record(site, rounded(layout.size()));
        Ok(bytes)
    }

    #[inline]
    fn bump(&self, layout: Layout) -> Option<NonNull<u8>> {
        let (cursor, len) = (self.cursor.get(), rounded(layout.size()));
        let room = self.end.get() - cursor.addr().get();
        // SAFETY: by *Bumped*, there are `room` bytes at the cursor. A layout's size and alignment
        // add up to no more than `isize::MAX + 1`, so the sum cannot wrap.
        unsafe {
            if layout.align() <= UNIT {
                return (len <= room).then(|| self.cursor.replace(cursor.add(len)));
            }
            let gap = gap_to(cursor.addr().get(), layout.align());
            (gap + len <= room).then(|| self.cursor.replace(cursor.add(gap + len)).add(gap))
        }
    }

    #[cold]
    #[inline(never)]
    fn allocate_elsewhere(&self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
        if layout.size() == 0 {
            let align = layout.align().try_into().map_err(|_| AllocError::NoRoom)?;
            return Ok(NonNull::<u8>::dangling().with_addr(align));
        }
        let need = rounded(layout.size()) + layout.align().saturating_sub(UNIT);
        if self.chain.is_big(need) {
            let start = self.chain.add_big(need)?;
            // SAFETY: `need` has room for the gap from any multiple of `UNIT`.
            return Ok(unsafe { start.add(gap_to(start.addr().get(), layout.align())) });
        }
        self.chain.advance(need, &self.cursor)?;
        self.rewind();
        self.bump(layout).ok_or(AllocError::NoRoom)
    }

    /// Puts the cursor at the start of the current block, which must be unused.
    fn rewind(&self) {
        let (cursor, end) = self.chain.current_room();
        self.cursor.set(cursor);
        self.end.set(end);
    }

    /// Gives the `old` bytes at `bytes` the size `new`, if they are the latest and there is room.
    ///
    /// # Safety
    /// They must be from this pool, and the caller's. Any past `new` must be unused from now on.
    #[inline]
    pub(crate) unsafe fn resize_latest(&self, bytes: NonNull<u8>, old: usize, new: usize) -> bool {
        let (start, cursor) = (bytes.addr().get(), self.cursor.get());
        let fits =
            start + rounded(old) == cursor.addr().get() && rounded(new) <= self.end.get() - start;
        if fits {
            // SAFETY: no other block's bytes end at the cursor, since a header comes between. So
            // these are the latest, and their new end is in the current block.
            self.cursor
                .set(unsafe { cursor.sub(rounded(old)).add(rounded(new)) });
        }
        fits
    }

    /// Gives the `old` bytes at `bytes` the layout `new`, in place if it can.
    ///
    /// # Safety
    /// They must be from this pool, and the caller's. On success, only the result may be used.
    #[inline]
    pub(crate) unsafe fn reallocate_at(
        &self,
        bytes: NonNull<u8>,
        old: usize,
        new: Layout,
        site: &'static Location<'static>,
    ) -> Result<NonNull<u8>, AllocError> {
        // SAFETY: the caller's promise. New bytes are apart from the old, and hold what is kept.
        unsafe {
            if gap_to(bytes.addr().get(), new.align()) == 0 {
                if self.resize_latest(bytes, old, new.size()) {
                    // The old pointer may be good for the old bytes only. A trace may use the
                    // pool, and take the cursor to another block.
                    let resized = self.cursor.get().with_addr(bytes.addr());
                    if rounded(new.size()) > rounded(old) {
                        self.trace.record(site, rounded(new.size()) - rounded(old));
                    }
                    return Ok(resized);
                }
                if new.size() <= old {
                    return Ok(bytes);
                }
            }
            let moved = self.allocate_at(new, site)?;
            moved.copy_from_nonoverlapping(bytes, old.min(new.size()));
            Ok(moved)
        }
    }

    /// Ends all that is in the pool, and keeps its blocks to use again. Only those that a big request
    /// had to itself go back to the heap. Under the feature `checked`, all are filled with `0x2a`.
    #[inline]
    pub fn reset(&mut self) {
        self.chain.reset(Spares::Keep);
        self.rewind();
    }

    /// As [`reset`](Self::reset), but every block except the first goes back to the heap.
    pub fn reset_and_shrink(&mut self) {
        self.chain.reset(Spares::Free);
        self.rewind();
    }

    /// The addresses of each block, from its header to its end.
    pub fn blocks(&self) -> impl Iterator<Item = Range<usize>> {
        self.chain.ranges()
    }

    /// Whether `pointer` points into one of the pool's blocks. This looks at each of them.
    pub fn contains<V: ?Sized>(&self, pointer: *const V) -> bool {
        self.blocks().any(|block| block.contains(&pointer.addr()))
    }

    /// The pool's statistics. This looks at each block.
    pub fn stats(&self) -> PoolStats {
        let cursor = self.cursor.get();
        PoolStats {
            reserved_bytes: self.blocks().map(|block| block.len()).sum(),
            used_bytes: self.chain.used_up_to(cursor),
            remaining_bytes: self.end.get() - cursor.addr().get(),
            blocks: self.blocks().count(),
        }
    }

    /// What was given to [`traced`](Pool::traced). A reset leaves it as it is.
    pub fn trace(&self) -> &T {
        &self.trace
    }
}

impl<H: GlobalAlloc + ?Sized, T: Trace> fmt::Debug for Pool<'_, H, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pool").field(&self.stats()).finish()
    }
}

#[cfg(all(doctest, feature = "allocator-api2"))]
#[doc = include_str!("../../../../docs/pools.md")]
struct Manual;
