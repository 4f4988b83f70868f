//! Memory to give a heap: full of garbage, with guard bytes on both sides.
//!
//! ```text
//! | aligned | offset | guard | the region | guard | room to be lengthened into |
//! ```

use std::alloc::{self, Layout};
use std::ops::Range;

use crate::{host, noise};

/// What a region's offset is measured from: the largest page that the tests use.
pub const MAX_PAGE: usize = 16 << 10;

/// What a region's place is fixed modulo, so that a seed gives the same slabs and aligned blocks in
/// every run.
const FRAME: usize = 64 << 10;

const GUARD: usize = 256;

/// Memory that must outlive the last use of the heap that it is given to.
pub struct Region {
    allocation: (*mut u8, Layout),
    is_lazy: bool,
    start: *mut u8,
    len: usize,
    capacity: usize,
}

// SAFETY: the region owns its allocation, and writes to it only through `&mut self`.
unsafe impl Send for Region {}

impl Region {
    /// `len` bytes, `offset` past a multiple of [`MAX_PAGE`], that can grow by `room`.
    pub fn new(offset: usize, len: usize, room: usize) -> Self {
        Self::make(offset, len, room, false)
    }

    /// As [`new`](Self::new), but of zeros that get memory only where they are touched.
    pub fn lazy(offset: usize, len: usize, room: usize) -> Self {
        Self::make(offset, len, room, true)
    }

    fn make(offset: usize, len: usize, room: usize, is_lazy: bool) -> Self {
        let (offset, capacity) = (FRAME + offset % MAX_PAGE, len + room);
        let slack = if is_lazy { FRAME } else { 0 };
        let layout = Layout::from_size_align(slack + offset + capacity + GUARD, FRAME).unwrap();
        let base = match is_lazy {
            true => host::map(layout),
            // SAFETY: the layout is not empty.
            false => unsafe { alloc::alloc(layout) },
        };
        assert!(!base.is_null(), "the host has no room for {layout:?}");
        let start = runheap::align_up(base, FRAME).wrapping_add(offset);
        // SAFETY: the allocation has room for the lower guard.
        unsafe { noise::fill(start.sub(GUARD), GUARD, 0) };
        let mut region = Self {
            allocation: (base, layout),
            is_lazy,
            start,
            len: 0,
            capacity,
        };
        region.lengthen(len);
        region
    }

    /// Zeros the region, before a heap has it.
    pub fn zero(&mut self) {
        // SAFETY: the bytes are the region's.
        unsafe { self.start.write_bytes(0, self.len) };
    }

    /// Adds `by` bytes at the top: garbage, or zeros if the region is lazy.
    pub fn lengthen(&mut self, by: usize) {
        assert!(by <= self.room());
        let top = self.start.wrapping_add(self.len);
        // SAFETY: the allocation has room for `capacity` bytes and a guard.
        unsafe {
            match self.is_lazy {
                true => top.write_bytes(0, GUARD),
                false => noise::fill(top, by, self.len),
            }
        }
        self.set_len(self.len + by);
    }

    /// Takes `by` bytes from the top, for good.
    pub(crate) fn shorten(&mut self, by: usize) {
        self.assert_guards();
        self.set_len(self.len - by);
        self.capacity = self.len;
    }

    fn set_len(&mut self, len: usize) {
        self.len = len;
        // SAFETY: the allocation has room for `capacity` bytes and a guard.
        unsafe { noise::fill(self.start.add(len), GUARD, len) };
    }

    /// The bytes that it can still be lengthened by.
    pub fn room(&self) -> usize {
        self.capacity - self.len
    }

    /// Its first byte.
    pub fn start(&self) -> *mut u8 {
        self.start
    }

    /// Its length in bytes.
    #[expect(clippy::len_without_is_empty, reason = "it is no collection")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The addresses of its bytes.
    pub fn addresses(&self) -> Range<usize> {
        self.start.addr()..self.start.addr() + self.len
    }

    /// Asserts that nothing has written just outside it.
    #[track_caller]
    pub fn assert_guards(&self) {
        // SAFETY: both guards lie in the allocation, and were filled.
        let (below, above) = unsafe {
            (
                noise::matches(self.start.sub(GUARD), GUARD, 0),
                noise::matches(self.start.add(self.len), GUARD, self.len),
            )
        };
        assert!(below, "the heap wrote below {:#x?}", self.addresses());
        assert!(above, "the heap wrote above {:#x?}", self.addresses());
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.assert_guards();
        }
        // After a failure, some pages may still be protected, and the host's allocator would fault.
        let (base, layout) = self.allocation;
        if self.is_lazy {
            // SAFETY: `make` mapped it.
            return unsafe { host::unmap(base, layout) };
        }
        host::set_access(base, layout.size(), FRAME, true);
        // SAFETY: `make` allocated it.
        unsafe { alloc::dealloc(base, layout) };
    }
}
