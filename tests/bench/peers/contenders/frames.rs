//! Frame allocators behind one trait. Each has the frames from 0 up.

use std::{alloc::Layout, cell::Cell, mem::MaybeUninit};

use bitmap_allocator::{BitAlloc, BitAlloc64K};
use runheap::frames::{FRAME_BYTES, FrameMap, Request, SharedFrames};
use spinning_top::Spinlock;

/// What the peers are given: all that bitmap-allocator's type of four levels holds.
pub(crate) const RAM_BYTES: u64 = BitAlloc64K::CAP as u64 * FRAME_BYTES;

thread_local!(pub(crate) static CPU: Cell<usize> = const { Cell::new(0) });

/// A run's size and alignment are in frames. What names it is the allocator's own affair.
pub(crate) trait Frames {
    fn take(&mut self, run: Layout) -> Option<u64>;
    fn give(&mut self, first: u64, run: Layout);
}

pub(crate) fn ours(memory: &mut [MaybeUninit<u8>], ram_bytes: u64) -> FrameMap<'_> {
    let mut map = FrameMap::new(memory);
    // SAFETY: nothing touches these frames.
    unsafe { map.add(0..ram_bytes) }.expect("the map has its memory");
    map
}

pub(crate) fn shared(map: FrameMap<'_>) -> SharedFrames<'_> {
    let shared = SharedFrames::new(|| CPU.get());
    shared.init(map).expect("it is new");
    shared
}

macro_rules! of_ours {
    ($($frames:ty),*) => {$(
        impl Frames for $frames {
            #[inline(always)]
            fn take(&mut self, run: Layout) -> Option<u64> {
                let align = run.align() as u64 * FRAME_BYTES;
                self.allocate(Request::frames(run.size() as u64).aligned(align)).ok()
            }

            #[inline(always)]
            fn give(&mut self, first: u64, run: Layout) {
                // SAFETY: nothing touches these frames.
                unsafe { self.free(first, run.size() as u64) }.expect("the run is live");
            }
        }
    )*};
}

of_ours!(FrameMap<'_>, &SharedFrames<'_>);

pub(crate) fn buddy() -> buddy_system_allocator::FrameAllocator {
    let mut buddy = buddy_system_allocator::FrameAllocator::new();
    buddy.add_frame(0, BitAlloc64K::CAP);
    buddy
}

impl Frames for buddy_system_allocator::FrameAllocator {
    #[inline(always)]
    fn take(&mut self, run: Layout) -> Option<u64> {
        Some(self.alloc_aligned(run)? as u64)
    }

    #[inline(always)]
    fn give(&mut self, first: u64, run: Layout) {
        self.dealloc_aligned(first as usize, run);
    }
}

pub(crate) fn bitmap() -> BitAlloc64K {
    let mut bitmap = BitAlloc64K::DEFAULT;
    bitmap.insert(0..BitAlloc64K::CAP);
    bitmap
}

/// A single frame goes by the calls that are meant for one, which are much faster.
impl Frames for BitAlloc64K {
    #[inline(always)]
    fn take(&mut self, run: Layout) -> Option<u64> {
        let first = match (run.size(), run.align()) {
            (1, 1) => self.alloc(),
            (size, align) => self.alloc_contiguous(None, size, align.trailing_zeros() as usize),
        };
        Some(first? as u64)
    }

    #[inline(always)]
    fn give(&mut self, first: u64, run: Layout) {
        let was_live = match run.size() {
            1 => self.dealloc(first as usize),
            size => self.dealloc_contiguous(first as usize, size),
        };
        assert!(was_live);
    }
}

impl<F: Frames> Frames for &Spinlock<F> {
    #[inline(always)]
    fn take(&mut self, run: Layout) -> Option<u64> {
        self.lock().take(run)
    }

    #[inline(always)]
    fn give(&mut self, first: u64, run: Layout) {
        self.lock().give(first, run);
    }
}
