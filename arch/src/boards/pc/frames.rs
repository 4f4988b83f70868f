//! `Frames` as the `x86_64` crate's allocator of 4 KiB frames.
//!
//! The other sizes are left to its `FrameMap`. With them here, `allocate_frame()` would need a type.

use runheap::frames::{FRAME_BYTES, FrameError};
use x86_64::structures::paging::{FrameAllocator, FrameDeallocator, PhysFrame, Size4KiB};

use crate::boards::frames::Frames;

// SAFETY: the frames are the map's, which keeps this contract.
unsafe impl FrameAllocator<Size4KiB> for Frames {
    fn allocate_frame(&mut self) -> Option<PhysFrame> {
        (**self).allocate_frame()
    }
}

impl FrameDeallocator<Size4KiB> for Frames {
    /// A frame that it never had, such as one of the first MiB, is added if the map has room.
    unsafe fn deallocate_frame(&mut self, frame: PhysFrame) {
        let address = frame.start_address().as_u64();
        // SAFETY: the caller gives up the frame, and the window maps all RAM.
        unsafe {
            if self.free(address, 1) == Err(FrameError::NotOwned) {
                let _ = self.add(address..address + FRAME_BYTES);
            }
        }
    }
}
