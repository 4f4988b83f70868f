//! Where the marks of an address are, for CPUs that hold no lock.
//!
//! ```text
//! address ─┬─ its 4 MiB ───▶ an entry: some chunk's marks, which may not cover it
//!          └─ its 256 KiB ─▶ another
//! ```
//!
//! Each entry is a sequence lock that nobody waits for. A miss is mended under the chunk's own lock.
//!
//! # Invariants
//! - **Current**: an entry of this epoch has marks that are not stale. Its heap's chunks never slide, and
//!   the epoch ends before one that has left is used for anything else.
//! - **Atomic**: the marks of a heap that has an atlas change only through it.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize, fence};

use super::marks::{Bits, Marks};
use crate::base::*;
use crate::guard::SEALED;

/// The entries for each length of window, and the logarithms of those.
const ENTRIES: usize = if COMPACT { 2 } else { 128 };
const WINDOWS: [u32; 2] = [22, 18];

struct Entry {
    /// It is odd while the rest is written.
    sequence: AtomicUsize,
    epoch: AtomicUsize,
    base: AtomicUsize,
    granules: AtomicUsize,
    bits: AtomicPtr<Bits>,
}

pub(crate) struct Atlas {
    epoch: [AtomicUsize; SEALED as usize],
    entries: [[[Entry; ENTRIES]; 2]; SEALED as usize],
}

impl Atlas {
    pub(crate) const fn new() -> Self {
        // SAFETY: zeros are valid atomics, and an entry of no granules covers nothing.
        unsafe { mem::zeroed() }
    }

    #[inline(always)]
    fn epoch(&self) -> usize {
        self.epoch.first().map_or(0, |epoch| epoch.load(Acquire))
    }

    #[inline(always)]
    fn entry(&self, addr: usize, level: usize) -> Option<&Entry> {
        Some(&self.entries.first()?[level][(addr >> WINDOWS[level]) % ENTRIES])
    }

    #[inline(always)]
    fn look_up(&self, addr: usize, level: usize) -> Option<(*mut usize, usize)> {
        let entry = self.entry(addr, level)?;
        let sequence = entry.sequence.load(Acquire);
        let (epoch, marks) = (
            entry.epoch.load(Relaxed),
            Marks {
                base: entry.base.load(Relaxed),
                granules: entry.granules.load(Relaxed),
                bits: entry.bits.load(Relaxed),
            },
        );
        fence(Acquire);
        let is_whole = entry.sequence.load(Relaxed) == sequence & !1;
        marks.of(addr).filter(|_| is_whole && epoch == self.epoch())
    }

    /// Marks or unmarks `addr`, and returns whether it was marked. `None` if no entry covers it.
    ///
    /// # Safety
    /// Any chunk at `addr` must stay in its heap meanwhile, as one that holds a live block does.
    #[inline(always)]
    pub(crate) unsafe fn set(&self, addr: usize, is_live: bool) -> Option<bool> {
        let mark = self.look_up(addr, 0).or_else(|| self.look_up(addr, 1))?;
        // SAFETY: *Current*, and the caller's promise.
        Some(unsafe { swap(mark, is_live) })
    }

    /// Enters `marks` for the addresses around `addr`, and then does the same.
    ///
    /// # Safety
    /// They must be those of a chunk of this atlas's heap, which the caller has locked.
    pub(crate) unsafe fn chart(&self, marks: Marks, addr: usize, is_live: bool) -> Option<bool> {
        let mark = marks.of(addr)?;
        for entry in (0..WINDOWS.len()).filter_map(|level| self.entry(addr, level)) {
            let even = entry.sequence.load(Relaxed) & !1;
            let odd = even + 1;
            if entry
                .sequence
                .compare_exchange(even, odd, Acquire, Relaxed)
                .is_ok()
            {
                fence(Release);
                entry.epoch.store(self.epoch(), Relaxed);
                entry.base.store(marks.base, Relaxed);
                entry.granules.store(marks.granules, Relaxed);
                entry.bits.store(marks.bits, Relaxed);
                entry.sequence.store(odd.wrapping_add(1), Release);
            }
        }
        // SAFETY: the caller's promise.
        Some(unsafe { swap(mark, is_live) })
    }

    /// Forgets every entry, as a chunk has left the heap.
    pub(crate) fn end_epoch(&self) {
        self.epoch
            .iter()
            .for_each(|epoch| _ = epoch.fetch_add(1, Release));
    }
}

/// # Safety
/// The word must be one of marks that are not stale.
#[inline(always)]
unsafe fn swap((word, bit): (*mut usize, usize), is_live: bool) -> bool {
    // SAFETY: the caller's promise, and *Atomic*.
    let word = unsafe { AtomicUsize::from_ptr(word) };
    // The block's own hand-over orders its two changes, so these order nothing.
    match is_live {
        true => word.fetch_or(bit, Relaxed) & bit != 0,
        false => word.fetch_and(!bit, Relaxed) & bit != 0,
    }
}
