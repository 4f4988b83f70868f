//! The RAM that the boot code hands to the kernel.

use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut, Range};

use runheap::frames::{FRAME_BYTES, FrameMap};

/// The RAM that nothing uses yet. Its contents are unknown.
///
/// It dereferences to a [`FrameMap`] with a direct map, for large frames, aligned runs and DMA.
#[derive(Debug)]
pub struct Frames(FrameMap<'static>);

impl Frames {
    /// # Safety
    /// What is in `ram` and not `reserved` is unused, and is for good at its address plus `offset`:
    /// below 4 GiB already, and above that by the time that it is handed out. If there is RAM above,
    /// that below can hold a thirty-thousandth of it.
    pub(crate) unsafe fn new(ram: &[Range<u64>], reserved: &[Range<u64>], offset: usize) -> Self {
        // SAFETY: the caller's promise.
        let map = unsafe { FrameMap::in_place(ram.iter().cloned(), reserved, offset) };
        Self(map.expect("there is too little RAM for the map of frames"))
    }

    /// How much is left, in all.
    pub fn free_bytes(&self) -> usize {
        (self.0.stats().free_frames * FRAME_BYTES) as usize
    }

    /// Takes `bytes` of contiguous, page-aligned memory for good: a region for a heap, say.
    pub fn take_region(&mut self, bytes: usize) -> Option<&'static mut [MaybeUninit<u8>]> {
        match bytes {
            0 => Some(&mut []),
            _ => self.0.take_region(bytes),
        }
    }

    /// The map itself, to put in a [`SharedFrames`](runheap::frames::SharedFrames).
    pub fn into_map(self) -> FrameMap<'static> {
        self.0
    }
}

impl Deref for Frames {
    type Target = FrameMap<'static>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Frames {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
