//! Blocks that notice when another writes on them.

use alloc::boxed::Box;
use core::mem::MaybeUninit;

/// Marking every word would make the soak a test of memory bandwidth.
const STRIDE: usize = 16;

/// # Invariants
/// - **Marked**: every [`STRIDE`]th word and the last are initialised, and should equal `mark`.
pub(crate) struct Block {
    words: Box<[MaybeUninit<u64>]>,
    mark: u64,
}

fn marked(len: usize) -> impl Iterator<Item = usize> {
    (0..len).step_by(STRIDE).chain(len.checked_sub(1))
}

impl Block {
    pub(crate) fn new(size: usize, mark: u64) -> Self {
        Self::mark(Box::new_uninit_slice(size / 8), mark)
    }

    pub(crate) fn zeroed(size: usize) -> Self {
        let zeros = Box::into_raw(alloc::vec![0_u64; size / 8].into_boxed_slice());
        // SAFETY: the pointer is a box's, and `MaybeUninit<u64>` is laid out as `u64` is.
        let words = unsafe { Box::from_raw(zeros as *mut [MaybeUninit<u64>]) };
        Self { words, mark: 0 }
    }

    pub(crate) fn resized(mut self, size: usize) -> Self {
        self.verify();
        let mut words = core::mem::take(&mut self.words).into_vec();
        let (len, kept) = (size / 8, words.len().min(size / 8));
        words.reserve_exact(len - kept);
        words.resize_with(len, MaybeUninit::uninit);
        let mut words = words.into_boxed_slice();
        // The old marks stay as they were moved, so that one that was lost is noticed.
        for at in marked(len).filter(|at| *at >= kept || !at.is_multiple_of(STRIDE)) {
            words[at].write(self.mark);
        }
        self.words = words;
        self
    }

    fn mark(mut words: Box<[MaybeUninit<u64>]>, mark: u64) -> Self {
        marked(words.len()).for_each(|at| _ = words[at].write(mark));
        Self { words, mark }
    }

    fn verify(&self) {
        for word in marked(self.words.len()).map(|at| self.words[at].as_ptr()) {
            // SAFETY: by *Marked*, the word is initialised.
            let found = unsafe { word.read_volatile() };
            assert_eq!(found, self.mark, "the word at {word:?} has changed");
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.verify();
    }
}
