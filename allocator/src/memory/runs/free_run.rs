//! What a free run keeps inside itself.
//!
//! ```text
//! one granule:  | next | back + 1 |
//! longer:       | next | back     | length | ...            | length |
//! ```
//!
//! `back` points at whatever points at the run: a bin's head, or another run's `next`. A run of
//! one granule has no room for its length, so it sets the low bit of `back`. That word is both its
//! second and its last, so the length can be read from either end.

use core::hint::select_unpredictable;

use crate::base::*;
use crate::guard::HARDENED;
use crate::memory::chunk::Chunk;

/// A bin's head, or a run's `next`.
pub(super) type Link = Option<FreeRun>;

/// The bit of `back` that marks a run of one granule.
const SINGLE: usize = 1;

#[repr(C)]
struct Head {
    next: Link,
    back: *mut Link,
    len: usize,
}

const _: () = assert!(size_of::<Head>() == HEAD_BYTES);

/// A pointer to a free run, with its chunk's provenance. Holding one proves that the run's head
/// and foot are initialised and, by *Resident ends*, can be read and written.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(in crate::memory) struct FreeRun(NonNull<Head>);

impl FreeRun {
    /// # Safety
    /// A free run must begin at `start`.
    #[inline]
    pub(super) unsafe fn at(start: NonNull<u8>) -> Self {
        Self(start.cast())
    }

    /// The free run that begins at `end`, if one does.
    ///
    /// # Safety
    /// A run of `chunk` that is in use must end there.
    #[inline]
    pub(in crate::memory) unsafe fn above(chunk: Chunk, end: usize) -> Option<Self> {
        // SAFETY: the end of a block is ready, and by *Edges* a set bit there begins a free run.
        unsafe { chunk.is_edge(end).then(|| Self::at(chunk.at(end))) }
    }

    /// The free run that ends at `end`.
    ///
    /// # Safety
    /// One must.
    #[inline]
    pub(super) unsafe fn ending_at(end: NonNull<u8>) -> Self {
        // SAFETY: by *Resident ends*, the run's last word can be read, and it gives the length.
        unsafe {
            let foot = end.cast::<*mut u8>().sub(1).read().addr();
            Self::at(end.sub(if foot & SINGLE != 0 { GRANULE } else { foot }))
        }
    }

    /// Makes `len` bytes at `start` a free run, at the front of the list that `head` leads.
    ///
    /// # Safety
    /// The bytes must be whole granules that nothing else uses, with resident ends. `head` must be
    /// a bin's head, and either all of its runs are one granule long, as is this one, or none is.
    #[inline]
    pub(super) unsafe fn push(start: NonNull<u8>, len: usize, head: *mut Link) {
        let run = Self(start.cast());
        let single = usize::from(len == GRANULE);
        // SAFETY: the caller gave the bytes. The lengths are written first, so in a run of one
        // granule they land on `back`, which then replaces them.
        unsafe {
            start.add(len).cast::<usize>().sub(1).write(len);
            start.cast::<usize>().add(2 - single).write(len);
            let next = head.replace(Some(run));
            run.next_link().write(next);
            run.or_self(next)
                .back_word()
                .write(run.next_link().wrapping_byte_add(single));
            run.back_word().write(head.wrapping_byte_add(single));
        }
    }

    /// Takes the run out of its list. Returns the link that led to it, and whether that is now empty.
    ///
    /// # Safety
    /// The run must be in a list.
    #[inline]
    pub(super) unsafe fn unlink(self) -> (*mut Link, bool) {
        let (next, back) = (self.next(), self.back());
        // SAFETY: by *Linked*, `back` and `next` are valid. The runs of a list agree on `SINGLE`,
        // so the word can be handed on whole. With checks, the length has been vetted.
        unsafe {
            // A foot that was left in a block could vouch for a damaged length.
            (HARDENED && self.len() > GRANULE)
                .then(|| self.start().add(self.len()).cast::<usize>().sub(1).write(0));
            let word = self.back_word().read();
            back.write(next);
            self.or_self(next).back_word().write(word);
        }
        (back, next.is_none())
    }

    /// Whether a list goes on is as good as random, so the last run of one writes to itself, in
    /// vain, where the others write to the next.
    #[inline]
    fn or_self(self, next: Link) -> Self {
        let next = next.map_or(ptr::null_mut(), |next| next.0.as_ptr());
        // SAFETY: `next` is chosen only if it is not null.
        Self(unsafe {
            NonNull::new_unchecked(select_unpredictable(next.is_null(), self.0.as_ptr(), next))
        })
    }

    /// Tells the first run of a list that the list's head has moved to `head`.
    ///
    /// # Safety
    /// `head` must point at this run.
    pub(super) unsafe fn set_back(self, head: *mut Link) {
        let single = usize::from(self.len() == GRANULE);
        // SAFETY: the head of a free run can be written.
        unsafe { self.back_word().write(head.wrapping_byte_add(single)) };
    }

    #[inline]
    pub(super) fn start(self) -> NonNull<u8> {
        self.0.cast()
    }

    #[inline]
    pub(in crate::memory) fn addr(self) -> usize {
        self.0.addr().get()
    }

    #[inline]
    pub(in crate::memory) fn len(self) -> usize {
        // SAFETY: the head of a free run can be read, and has a third word unless it is `SINGLE`.
        unsafe {
            let single = self.back_word().read().addr() & SINGLE;
            let word = self.0.cast::<*mut u8>().add(2 - single).read().addr();
            select_unpredictable(single != 0, GRANULE, word)
        }
    }

    #[inline]
    pub(super) fn next(self) -> Link {
        // SAFETY: the head of a free run can be read.
        unsafe { self.next_link().read() }
    }

    #[inline]
    pub(super) fn back(self) -> *mut Link {
        // SAFETY: the head of a free run can be read.
        unsafe { self.back_word().read() }.map_addr(|addr| addr & !SINGLE)
    }

    #[inline]
    pub(super) fn next_link(self) -> *mut Link {
        self.0.as_ptr().cast()
    }

    #[inline]
    fn back_word(self) -> *mut *mut Link {
        self.0.as_ptr().cast::<*mut Link>().wrapping_add(1)
    }
}
