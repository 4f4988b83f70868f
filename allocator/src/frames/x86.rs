//! The `x86_64` crate's traits, for each size of page.

use lock_api::RawMutex;
use x86_64::PhysAddr;
use x86_64::structures::paging::{FrameAllocator, FrameDeallocator, PageSize, PhysFrame};

use super::{FRAME_BYTES, FrameMap, Request, SharedFrames};

macro_rules! frame_allocator {
    ($frames:ty $(, $lock:ident)?) => {
        // SAFETY: the callers of `add` and `free` have promised that a free frame is unused, and it is
        // handed out once.
        unsafe impl<S: PageSize $(, $lock: RawMutex)?> FrameAllocator<S> for $frames {
            #[inline]
            fn allocate_frame(&mut self) -> Option<PhysFrame<S>> {
                let address = self.allocate(Request::bytes(S::SIZE).aligned(S::SIZE)).ok()?;
                // No x86 has RAM at an address that is not valid.
                PhysFrame::from_start_address(PhysAddr::try_new(address).ok()?).ok()
            }
        }

        /// A frame that is free already, or is not the map's, is ignored.
        impl<S: PageSize $(, $lock: RawMutex)?> FrameDeallocator<S> for $frames {
            #[inline]
            unsafe fn deallocate_frame(&mut self, frame: PhysFrame<S>) {
                // SAFETY: the caller gives up the frame.
                let _ = unsafe { self.free(frame.start_address().as_u64(), S::SIZE / FRAME_BYTES) };
            }
        }
    };
}

frame_allocator!(FrameMap<'_>);
frame_allocator!(&SharedFrames<'_, R>, R);
