//! The frame allocators, which deal in the numbers of frames.

use alloc::boxed::Box;
use core::alloc::Layout;
use core::mem::MaybeUninit;
use core::ops::Range;
use core::ptr::NonNull;

use runheap::frames::{FRAME_BYTES, FrameError, FrameMap, FrameStats, Request, map_bytes};

/// A [`FrameMap`], with its map on the global heap: 1.1 bits a frame. Only adding frames allocates.
///
/// Each run is rounded up to a power of two, and aligned to that. The highest frames go first.
/// `ORDER` sets no limit, but a frame's number must be below 2^52.
///
/// ```
/// let mut frames = runheap_buddy::FrameAllocator::<33>::new();
/// frames.add_frame(100, 120);
/// assert_eq!(frames.alloc(5), Some(112));
/// frames.insert(1 << 30..(1 << 30) + 100_000);
/// assert_eq!(frames.alloc_at(104, 8), Some(104));
/// assert_eq!(frames.alloc_at(104, 1), None);
/// frames.dealloc(112, 5);
/// assert_eq!(frames.stats().free_frames, 100_012);
/// ```
pub struct FrameAllocator<const ORDER: usize = 33> {
    /// It borrows `memory`, so it is never lent out mutably.
    map: FrameMap<'static>,
    /// From a `Box`, and the map's alone.
    memory: Option<NonNull<[MaybeUninit<u8>]>>,
}

// SAFETY: it owns its memory, as a `Box` would, and a `FrameMap` may be sent and shared.
unsafe impl<const ORDER: usize> Send for FrameAllocator<ORDER> {}
// SAFETY: the same.
unsafe impl<const ORDER: usize> Sync for FrameAllocator<ORDER> {}

fn address(frame: usize) -> u64 {
    (frame as u64).saturating_mul(FRAME_BYTES)
}

/// 0, which every call refuses, if there is no such power of two.
fn rounded(count: usize) -> u64 {
    count.checked_next_power_of_two().unwrap_or(0) as u64
}

impl<const ORDER: usize> FrameAllocator<ORDER> {
    /// One with no frames.
    pub const fn new() -> Self {
        Self {
            map: FrameMap::empty(),
            memory: None,
        }
    }

    /// Adds the frames from `start` to `end`.
    ///
    /// # Panics
    /// If `end` is below `start`.
    pub fn add_frame(&mut self, start: usize, end: usize) {
        assert!(start <= end, "a range must not end below its start");
        let range = address(start)..address(end);
        // SAFETY: the map has no direct map, and gives nobody more than numbers.
        while unsafe { self.map.add(range.clone()) } == Err(FrameError::MapFull) {
            let had = self.memory.map_or(0, NonNull::len);
            let bytes = map_bytes(range.end - range.start, 1).saturating_add(had + had / 2);
            let mut memory = NonNull::from(Box::leak(Box::new_uninit_slice(bytes)));
            // SAFETY: it is new, and is freed only once the map has left it or is used no more.
            let moved = self.map.move_to(unsafe { memory.as_mut() });
            moved.expect("it is larger than the old");
            self.replace_memory(Some(memory));
        }
    }

    /// The map must no longer use the old memory.
    fn replace_memory(&mut self, new: Option<NonNull<[MaybeUninit<u8>]>>) {
        if let Some(old) = core::mem::replace(&mut self.memory, new) {
            // SAFETY: it came from a `Box`, and both callers are done with it.
            drop(unsafe { Box::from_raw(old.as_ptr()) });
        }
    }

    /// [`add_frame`](Self::add_frame), by a range.
    pub fn insert(&mut self, range: Range<usize>) {
        self.add_frame(range.start, range.end);
    }

    /// Takes `count` frames, and gives the first.
    #[inline]
    pub fn alloc(&mut self, count: usize) -> Option<usize> {
        let request = Request::frames(rounded(count));
        let request = request.aligned(rounded(count).checked_mul(FRAME_BYTES)?);
        Some((self.map.allocate(request).ok()? / FRAME_BYTES) as usize)
    }

    /// The same for a size and an alignment, both in frames.
    #[inline]
    pub fn alloc_aligned(&mut self, layout: Layout) -> Option<usize> {
        self.alloc(layout.size().max(layout.align()))
    }

    /// Takes the `count` frames at `start`, if they are free and aligned.
    pub fn alloc_at(&mut self, start: usize, count: usize) -> Option<usize> {
        let is_aligned = (start as u64).checked_rem(rounded(count)) == Some(0);
        (is_aligned && self.map.allocate_at(address(start), rounded(count)).is_ok())
            .then_some(start)
    }

    /// Frees what [`alloc`](Self::alloc) gave for this `count`. If any of it is free, none is freed.
    #[inline]
    pub fn dealloc(&mut self, start_frame: usize, count: usize) {
        // SAFETY: the map has no direct map, and gives nobody more than numbers.
        let _ = unsafe { self.map.free(address(start_frame), rounded(count)) };
    }

    /// Frees what [`alloc_aligned`](Self::alloc_aligned) gave for this `layout`.
    #[inline]
    pub fn dealloc_aligned(&mut self, start_frame: usize, layout: Layout) {
        self.dealloc(start_frame, layout.size().max(layout.align()));
    }

    /// Counts its frames.
    pub fn stats(&self) -> FrameStats {
        self.map.stats()
    }
}

impl<const ORDER: usize> Default for FrameAllocator<ORDER> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const ORDER: usize> Drop for FrameAllocator<ORDER> {
    fn drop(&mut self) {
        self.replace_memory(None);
    }
}

/// A [`FrameAllocator`] behind a spin lock.
#[cfg(target_has_atomic = "8")]
#[derive(Default)]
pub struct LockedFrameAllocator<const ORDER: usize = 33>(Mutex<FrameAllocator<ORDER>>);

#[cfg(target_has_atomic = "8")]
type Mutex<T> = lock_api::Mutex<runheap::Spin, T>;

#[cfg(target_has_atomic = "8")]
impl<const ORDER: usize> LockedFrameAllocator<ORDER> {
    /// One with no frames.
    pub const fn new() -> Self {
        Self(Mutex::new(FrameAllocator::new()))
    }
}

#[cfg(target_has_atomic = "8")]
impl<const ORDER: usize> core::ops::Deref for LockedFrameAllocator<ORDER> {
    type Target = Mutex<FrameAllocator<ORDER>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
