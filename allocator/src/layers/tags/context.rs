//! What tags need from their platform.

use crate::base::*;

/// The code that is running: its scope, its CPU and its callers.
///
/// No method may allocate. A wrong answer makes the counts wrong, and does no other harm.
///
/// # Safety
/// No method may unwind, since they run inside a global allocator.
pub unsafe trait Context {
    /// The word that [`set_scope_word`](Self::set_scope_word) last stored on this CPU. It is 0 to
    /// begin with. Each interrupt handler must start with 0, and put back the word that it found.
    fn scope_word() -> usize;

    /// Stores this CPU's word.
    fn set_scope_word(word: usize);

    /// Runs `f`, which is a few instructions, and tells it which CPU it is on.
    ///
    /// The default is right anywhere, but it counts all blocks as CPU 0's, with atomic operations.
    #[inline]
    fn with_cpu<T>(f: impl FnOnce(Cpu) -> T) -> T {
        f(Cpu::Shared(0))
    }

    /// Writes an address within each call that led here, innermost first, and leaves the rest of
    /// `frames` zero. Only [`BySite`](super::BySite) calls it.
    #[inline]
    fn callers(frames: &mut [usize]) {
        let _ = frames;
    }

    /// Is told of each block once it has been counted, for a tool that maps addresses to owners.
    /// A `realloc` is a free and an allocation.
    #[inline]
    fn allocated(block: NonNull<u8>, size: usize, key: KeyId) {
        let _ = (block, size, key);
    }

    /// Is told of each block before the heap can hand it out again. If a `realloc` then fails,
    /// [`allocated`](Self::allocated) is told of the block once more.
    #[inline]
    fn freeing(block: NonNull<u8>, size: usize, key: KeyId) {
        let _ = (block, size, key);
    }
}

/// A CPU's number, from 0, and whether the caller has that CPU to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cpu {
    /// No other caller is told `Exclusive` with this number until this one is done: say, because
    /// interrupts are masked. Counting is then a plain addition.
    Exclusive(usize),
    /// The caller may have interrupted another, as an NMI does, or may be interrupted.
    Shared(usize),
}

/// A key's place in its table. It stands for one owner for as long as any of its blocks is live:
/// see [`Tags::owner`](super::Tags::owner).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyId(pub u16);
