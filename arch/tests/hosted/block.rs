//! Blocks that notice when their bytes change.

use std::alloc::{self, Layout};
use std::slice;

use fastrand::Rng;

/// # Invariants
/// - **Owned**: `start` is a live block of the global allocator, of `layout`, which is not empty.
///   All its bytes have been written, and should equal `mark`.
pub(crate) struct Block {
    start: *mut u8,
    layout: Layout,
    mark: u8,
}

// SAFETY: by *Owned* nothing else points to the block, and any thread may free it.
unsafe impl Send for Block {}

impl Block {
    pub(crate) fn new(size: usize, align: usize, mark: u8) -> Self {
        let mut block = Self::from(alloc::alloc, size, align);
        block.fill(mark);
        block
    }

    pub(crate) fn zeroed(size: usize, align: usize) -> Self {
        let block = Self::from(alloc::alloc_zeroed, size, align);
        block.verify();
        block
    }

    /// Of up to `1 << max_log` bytes, with each doubling as likely, and now and then well aligned.
    pub(crate) fn random(rng: &mut Rng, max_log: u32) -> Self {
        let align = 1 << if rng.u8(..8) == 0 { rng.u32(..=12) } else { 3 };
        Self::new(random_size(rng, max_log), align, rng.u8(1..))
    }

    /// The caller writes any bytes that `allocate` does not.
    fn from(allocate: unsafe fn(Layout) -> *mut u8, size: usize, align: usize) -> Self {
        assert_ne!(size, 0);
        let layout = Layout::from_size_align(size, align).unwrap();
        // SAFETY: the layout is not empty.
        let start = served(unsafe { allocate(layout) }, layout);
        Self {
            start,
            layout,
            mark: 0,
        }
    }

    pub(crate) fn fill(&mut self, mark: u8) {
        self.mark = mark;
        // SAFETY: by *Owned* these bytes are ours.
        unsafe { self.start.write_bytes(mark, self.layout.size()) };
    }

    /// Reallocates, and checks the bytes that should have stayed.
    pub(crate) fn resize(&mut self, size: usize) {
        assert_ne!(size, 0);
        let layout = Layout::from_size_align(size, self.layout.align()).unwrap();
        // SAFETY: by *Owned* the block has this layout, and the new one is valid and not empty.
        self.start = served(
            unsafe { alloc::realloc(self.start, self.layout, size) },
            layout,
        );
        let kept = size.min(self.layout.size());
        self.layout = layout;
        // SAFETY: these are the block's new bytes.
        unsafe { self.start.add(kept).write_bytes(self.mark, size - kept) };
        self.verify();
        self.fill(self.mark.wrapping_add(1));
    }

    /// Asks for a size that no machine has, and checks that the block is as it was.
    pub(crate) fn fail_to_grow(&mut self, size: usize) {
        assert!(size > 0 && Layout::from_size_align(size, self.layout.align()).is_ok());
        // SAFETY: by *Owned* the block has this layout, and the new one is valid and not empty.
        let moved = unsafe { alloc::realloc(self.start, self.layout, size) };
        assert!(std::hint::black_box(moved).is_null(), "got {size} bytes");
        self.verify();
    }

    pub(crate) fn verify(&self) {
        // SAFETY: by *Owned* these bytes are ours, and written.
        let bytes = unsafe { slice::from_raw_parts(self.start, self.layout.size()) };
        // One `memcmp`, which is quick in a debug build too.
        let intact = bytes[0] == self.mark && bytes[1..] == bytes[..bytes.len() - 1];
        assert!(
            intact,
            "{:?} at {:p} has wrong bytes",
            self.layout, self.start
        );
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.verify();
        }
        // SAFETY: by *Owned* the block is live, and has this layout.
        unsafe { alloc::dealloc(self.start, self.layout) };
    }
}

/// Checks an allocator's answer, which the compiler would otherwise assume to be right.
fn served(start: *mut u8, layout: Layout) -> *mut u8 {
    let start = std::hint::black_box(start);
    assert!(!start.is_null(), "{layout:?} was refused");
    assert_eq!(start.addr() % layout.align(), 0, "{layout:?} is misaligned");
    start
}

pub(crate) fn random_size(rng: &mut Rng, max_log: u32) -> usize {
    let most = 1 << rng.u32(3..=max_log);
    rng.usize(1..=most)
}

/// Replaces and resizes random blocks among 64, and returns those that are left.
pub(crate) fn churn(seed: u64, steps: usize, max_log: u32) -> Vec<Block> {
    let rng = &mut Rng::with_seed(seed);
    let mut blocks: Vec<_> = (0..64).map(|_| Block::random(rng, max_log)).collect();
    for _ in 0..steps {
        let block = &mut blocks[rng.usize(..64)];
        match rng.u8(..4) {
            0 => block.resize(random_size(rng, max_log)),
            _ => *block = Block::random(rng, max_log),
        }
    }
    blocks
}
