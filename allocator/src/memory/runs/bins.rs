//! Free runs, indexed by length.
//!
//! ```text
//! | ... | bits 64-127 | bits 0-63 | head 0 | head 1 | ... | head of the last bin | bookmark |
//! ```
//!
//! A bin holds the runs of one step of length: one granule each up to 16, then eight steps to a
//! doubling. The table stops at a 32nd of the heap or past its longest chunk, and its last bin holds all longer runs:
//! there can be only a few of them, and a 1 KiB heap needs only two bins.
//!
//! The bookmark is where a search that has paused will go on. The least tables have none.
//!
//! # Invariants
//! - **Bookmarked**: while there is a bookmark, it is a run in a list.
//! - **Linked**: every free run is in the list of its bin, and its `back` points at its link.
//! - **Indexed**: a bin's bit is set exactly when its list is not empty.

use super::free_run::{FreeRun, Link};
use crate::base::*;
use crate::guard::STEPWISE;

const BITS: usize = usize::BITS as usize;

/// The fewest bins: runs of one granule must have a list to themselves.
pub(super) const MIN_BINS: usize = 2;

/// The most bins. On a 64-bit target, the last of them begins at 240 GiB.
pub(super) const MAX_BINS: usize = 255;

/// The bins that suit a heap of `total` bytes.
pub(super) fn bins_for(total: usize) -> usize {
    step_of(total / 32 / GRANULE).clamp(MIN_BINS, MAX_BINS)
}

/// The most bins of a table that has no word for a bookmark.
const UNMARKED_BINS: usize = 12;

/// Words in a table of `bins`.
pub(super) const fn table_words(bins: usize) -> usize {
    bins + bins.div_ceil(BITS) + (STEPWISE && bins > UNMARKED_BINS) as usize
}

/// Bins in a table of `words`.
pub(super) const fn bins_in(words: usize) -> usize {
    let words = words - (STEPWISE && words > UNMARKED_BINS + 1) as usize;
    words - words.div_ceil(BITS + 1)
}

/// The table of a heap that has no memory. It has no runs, so it is never written.
static NO_TABLE: [usize; 2] = [0; 2];

pub(super) struct Bins {
    heads: *mut Link,
    last: u32,
    has_bookmark: bool,
}

impl Bins {
    pub(super) const EMPTY: Self = Self {
        heads: NO_TABLE.as_ptr().wrapping_add(1).cast_mut().cast(),
        last: 0,
        has_bookmark: false,
    };

    /// How many bins there are; zero if there is no table.
    #[inline]
    pub(super) fn count(&self) -> usize {
        if self.last() == 0 { 0 } else { self.last() + 1 }
    }

    #[inline]
    pub(super) fn last(&self) -> usize {
        self.last as usize
    }

    /// The address of the table's first word.
    pub(super) fn addr(&self) -> usize {
        self.bits(self.last() / BITS).addr()
    }

    /// The bin for runs of `len` bytes.
    #[cfg_attr(target_pointer_width = "64", inline)]
    #[cfg_attr(not(target_pointer_width = "64"), inline(never))]
    pub(super) fn bin_of(&self, len: usize) -> usize {
        (step_of(len / GRANULE) - 1).min(self.last())
    }

    #[inline]
    fn bits(&self, word: usize) -> *mut usize {
        self.heads.cast::<usize>().wrapping_sub(1 + word)
    }

    #[inline]
    pub(super) fn head_link(&self, bin: usize) -> *mut Link {
        self.heads.wrapping_add(bin.min(self.last()))
    }

    /// The latest run of `bin`.
    #[inline]
    pub(super) fn head(&self, bin: usize) -> Link {
        // SAFETY: `head_link` stays inside the table.
        unsafe { self.head_link(bin).read() }
    }

    /// The lowest bin from `bin` up that has a run, and its latest run.
    #[inline]
    pub(super) fn first_from(&self, bin: usize) -> Option<(usize, FreeRun)> {
        if bin > self.last() {
            return None;
        }
        let mut word = bin / BITS;
        // SAFETY: the words up to that of the last bin are in the table. By *Indexed*, a set bit
        // names a bin whose head is a run.
        unsafe {
            let mut bits = *self.bits(word) & (usize::MAX << (bin % BITS));
            while bits == 0 {
                word += 1;
                if word > self.last() / BITS {
                    return None;
                }
                bits = *self.bits(word);
            }
            let bin = word * BITS + bits.trailing_zeros() as usize;
            Some((bin, self.heads.add(bin).read().unwrap_unchecked()))
        }
    }

    /// Whether the bit of `bin` is set. Any bit of the table's words may be asked for.
    pub(super) fn is_marked(&self, bin: usize) -> bool {
        let word = (bin / BITS).min(self.last() / BITS);
        // SAFETY: the words up to that of the last bin are in the table.
        unsafe { *self.bits(word) & (1 << (bin % BITS)) != 0 }
    }

    /// The run that was last bookmarked, unless it has left its list since.
    pub(super) fn bookmark(&self) -> Link {
        // SAFETY: `set_bookmark` wrote the word after the heads.
        (self.has_bookmark).then(|| unsafe { self.heads.add(self.count()).read() })?
    }

    /// Whether the table has a word for a bookmark.
    pub(super) fn can_bookmark(&self) -> bool {
        STEPWISE && self.count() > UNMARKED_BINS
    }

    /// # Safety
    /// Any `run` must be in these bins.
    pub(super) unsafe fn set_bookmark(&mut self, run: Link) {
        self.has_bookmark = run.is_some() && self.can_bookmark();
        // SAFETY: the table has the word.
        (self.has_bookmark).then(|| unsafe { self.heads.add(self.count()).write(run) });
    }

    /// Makes `len` bytes at `start` a free run.
    ///
    /// # Safety
    /// There must be a table. The bytes must be whole granules that nothing else uses, with
    /// resident ends, and `start` must have their chunk's provenance.
    #[inline]
    pub(super) unsafe fn insert(&mut self, start: NonNull<u8>, len: usize) {
        // SAFETY: the caller's promise; only runs of one granule go to bin 0.
        unsafe { self.insert_in(self.bin_of(len), start, len) }
    }

    /// # Safety
    /// As for [`insert`](Self::insert). `bin` must be the run's own, or the last if the run is
    /// longer than a granule.
    #[cfg_attr(target_pointer_width = "64", inline)]
    #[cfg_attr(not(target_pointer_width = "64"), inline(never))]
    pub(super) unsafe fn insert_in(&mut self, bin: usize, start: NonNull<u8>, len: usize) {
        // SAFETY: the caller's promise, and `bin` is in the table.
        unsafe {
            FreeRun::push(start, len, self.heads.add(bin));
            *self.bits(bin / BITS) |= 1 << (bin % BITS);
        }
    }

    /// # Safety
    /// `run` must be in these bins.
    #[cfg_attr(target_pointer_width = "64", inline)]
    #[cfg_attr(not(target_pointer_width = "64"), inline(never))]
    pub(super) unsafe fn remove(&mut self, run: FreeRun) {
        if STEPWISE && self.has_bookmark {
            cold();
            self.has_bookmark = self.bookmark() != Some(run);
        }
        // SAFETY: the caller's promise. A link inside the table is a bin's head.
        unsafe {
            let (link, is_empty) = run.unlink();
            let bin = link.addr().wrapping_sub(self.heads.addr()) / WORD;
            let emptied = is_empty & (bin <= self.last());
            *self.bits(bin.min(self.last()) / BITS) ^= usize::from(emptied) << (bin % BITS);
        }
    }

    /// Takes out the runs whose bin would differ in a table of `count` bins, as one list.
    pub(super) fn detach_for(&mut self, count: usize) -> Link {
        let mut detached = None;
        if count != self.count() {
            while let Some((_, run)) = self.first_from(count.saturating_sub(1).min(self.last())) {
                // SAFETY: the run is in these bins, and once out of them its link is ours to use.
                unsafe {
                    self.remove(run);
                    run.next_link().write(detached);
                }
                detached = Some(run);
            }
        }
        detached
    }

    /// Moves the table to `table`, with `count` bins.
    ///
    /// # Safety
    /// `table` must be [`table_words`] words that nothing else uses, though they may overlap the
    /// old table from above. [`detach_for`](Self::detach_for) must have been called with `count`.
    pub(super) unsafe fn move_to(&mut self, table: NonNull<u8>, count: usize) {
        let words = count.div_ceil(BITS);
        let kept = count.min(self.count());
        self.has_bookmark &= !STEPWISE;
        // SAFETY: the caller gave the new words. The heads are moved before anything else is
        // written, as that may land on the old ones; then *Linked* and *Indexed* are restored.
        unsafe {
            let heads = table.as_ptr().cast::<Link>().add(words);
            ptr::copy(self.heads, heads, kept);
            heads.add(kept).write_bytes(0, count - kept);
            heads.sub(words).write_bytes(0, words);
            (self.heads, self.last) = (heads, count as u32 - 1);
            for bin in 0..kept {
                if let Some(run) = heads.add(bin).read() {
                    run.set_back(heads.add(bin));
                    *self.bits(bin / BITS) |= 1 << (bin % BITS);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_has_as_many_bins_as_it_was_sized_for() {
        for bins in 0..=MAX_BINS {
            assert_eq!(bins_in(table_words(bins)), bins);
        }
    }
}
