//! The allocator of physical memory.

use core::mem::MaybeUninit;
use core::ops::Range;
use core::slice;

use x86_64::structures::paging::{FrameAllocator, FrameDeallocator, PhysFrame, Size4KiB};
use x86_64::{PhysAddr, align_down, align_up};

use super::layout::{PAGE_BYTES, window};

/// RAM in any further ranges of the firmware's map goes unused.
pub(super) const MAX_RANGES: usize = 32;

/// The RAM that nothing uses yet. Its contents are unknown.
///
/// # Invariants
/// - **Owned**: the frames in `fresh` and on the `returned` list are RAM that nothing else uses,
///   and each is there once.
/// - **Linked**: each frame on the `returned` list starts with an `Option<PhysFrame>`, the next.
pub struct Frames {
    /// Whole pages that were never handed out, in order of address.
    fresh: [Range<u64>; MAX_RANGES],
    returned: Option<PhysFrame>,
    returned_bytes: u64,
}

impl Frames {
    /// # Safety
    /// The parts of `ram` from `floor` up are unused, don't overlap, and are mapped in the window
    /// by the time that they are handed out.
    pub(super) unsafe fn new(mut ram: impl Iterator<Item = Range<u64>>, floor: u64) -> Self {
        let mut fresh = core::array::from_fn(|_| {
            let range = ram.next().unwrap_or_default();
            let start = align_up(range.start.max(floor), PAGE_BYTES);
            start..align_down(range.end, PAGE_BYTES).max(start)
        });
        fresh.sort_unstable_by_key(|range: &Range<u64>| range.start);
        Self {
            fresh,
            returned: None,
            returned_bytes: 0,
        }
    }

    /// How much is left, in all.
    pub fn free_bytes(&self) -> usize {
        let fresh: u64 = self.fresh.iter().map(|range| range.end - range.start).sum();
        (fresh + self.returned_bytes) as usize
    }

    /// The end of the highest range of RAM.
    #[cfg(feature = "working-set")]
    pub(crate) fn ram_end(&self) -> u64 {
        self.fresh.iter().map(|range| range.end).fold(0, u64::max)
    }

    /// Takes `bytes` of contiguous, page-aligned memory for good: a region for a heap, say.
    pub fn take_region(&mut self, bytes: usize) -> Option<&'static mut [MaybeUninit<u8>]> {
        let start = self.take_fresh((bytes as u64).checked_next_multiple_of(PAGE_BYTES)?)?;
        // SAFETY: by *Owned* nothing else uses these frames, and they have now left `fresh`. The
        // window maps them, writable, for as long as the kernel runs.
        Some(unsafe { slice::from_raw_parts_mut(window(start), bytes) })
    }

    fn take_fresh(&mut self, bytes: u64) -> Option<PhysAddr> {
        let fits = |range: &&mut Range<u64>| range.end - range.start >= bytes;
        let range = self.fresh.iter_mut().find(fits)?;
        range.start += bytes;
        Some(PhysAddr::new(range.start - bytes))
    }
}

// SAFETY: by *Owned* each frame is unused, and it leaves the allocator as it is handed out.
unsafe impl FrameAllocator<Size4KiB> for Frames {
    fn allocate_frame(&mut self) -> Option<PhysFrame> {
        let Some(frame) = self.returned else {
            return self
                .take_fresh(PAGE_BYTES)
                .map(PhysFrame::containing_address);
        };
        // SAFETY: by *Linked* the frame starts with the link to the next.
        self.returned = unsafe { window::<Option<PhysFrame>>(frame.start_address()).read() };
        self.returned_bytes -= PAGE_BYTES;
        Some(frame)
    }
}

impl FrameDeallocator<Size4KiB> for Frames {
    unsafe fn deallocate_frame(&mut self, frame: PhysFrame) {
        // SAFETY: the caller gives up the frame, which the window maps. This keeps *Linked*.
        unsafe { window::<Option<PhysFrame>>(frame.start_address()).write(self.returned) };
        self.returned = Some(frame);
        self.returned_bytes += PAGE_BYTES;
    }
}
