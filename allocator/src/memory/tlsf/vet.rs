//! With checks: a mark for each live block, and a look at each free run before it is used. Each takes
//! constant time.
//!
//! A free run is *sound* if its neighbours in its list lead back to it, and its foot agrees with its
//! length. No other word holds that foot: it is erased as a run leaves its list.

use super::chunk::{Chunk, SINGLE};
use crate::base::*;
use crate::guard::{Finding, Guard, Hooks, MisuseKind, SEALED};

impl Chunk {
    /// The byte that has the mark of an offset, and that bit. It follows the byte of edges.
    #[inline(always)]
    pub(super) const fn mark(self, offset: usize) -> (*mut u8, u8) {
        let (edges, bit) = self.edge(offset);
        (edges.wrapping_add(1), bit)
    }

    /// # Safety
    /// `offset` must be at most the region's end.
    #[inline(always)]
    unsafe fn is_edge(self, offset: usize) -> bool {
        let (byte, bit) = self.edge(offset);
        // SAFETY: the caller's promise, and the edge bits cover the region.
        unsafe { *byte & bit != 0 }
    }

    /// The word at `offset`, if one lies there in the region.
    ///
    /// # Safety
    /// The chunk must be whole, but for what its free runs hold.
    #[inline(always)]
    unsafe fn word(self, offset: usize) -> Option<usize> {
        // The rotation takes an offset that is not aligned far out of range.
        let index = offset.rotate_right(WORD.ilog2());
        // SAFETY: the caller's promise, and the word is read only if it lies in the region.
        unsafe { (index < (*self.header()).end / WORD).then(|| *self.at(offset)) }
    }

    /// # Safety
    /// The chunk must be whole but for what its free runs hold, and a granule must begin at `run`.
    #[inline(never)]
    pub(super) unsafe fn is_sound(self, run: usize) -> bool {
        // SAFETY: the caller's promise.
        let (word, [next, back]) = unsafe { (|at| self.word(at), *self.at::<[usize; 2]>(run)) };
        let is_linked = word(back & !SINGLE) == Some(run)
            && (next == 0 || word(next.wrapping_add(WORD)) == Some(run + (back & SINGLE)));
        let has_foot =
            |len: usize| len > GRANULE && word(len.saturating_add(run - WORD)) == Some(len);
        is_linked
            && match back & SINGLE {
                0 => word(run + 2 * WORD).is_some_and(has_foot),
                // SAFETY: the caller's promise.
                _ => unsafe { self.is_edge(run + GRANULE) },
            }
    }

    #[inline(always)]
    pub(super) fn damage(self, offset: usize) -> Result<(), Finding> {
        Guard::vet_links(|| Err(self.at::<u8>(offset).addr()))
    }

    /// With checks, passes the block that is said to lie at `start`, and the free runs that it would
    /// meet if its end moved from `old` to `new`. If that frees it, it is unmarked.
    ///
    /// # Safety
    /// The chunk must be whole but for what its free runs hold, and `start` below its end. If a live
    /// block does start there, it must end at `old`.
    #[inline(always)]
    pub(super) unsafe fn admit(self, start: usize, old: usize, new: usize) -> Result<(), Finding> {
        if !SEALED {
            return Ok(());
        }
        let (byte, bit) = self.mark(start);
        // SAFETY: the caller's promise, and the marks cover the region. By *Edges*, a set bit has a
        // free run on its far side. The one below is read only if its length leads to a granule.
        unsafe {
            if *byte & bit == 0 || !start.is_multiple_of(GRANULE) {
                let address = self.at::<u8>(start).addr();
                return Guard::finding(self.diagnose(start), address).map_or(Ok(()), Err);
            }
            if self.is_edge(old) && !self.is_sound(old) {
                return self.damage(old);
            }
            if new != start {
                return Ok(());
            }
            if self.is_edge(start) {
                let foot = *self.at::<usize>(start - WORD);
                let len = if foot & SINGLE == 0 { foot } else { GRANULE };
                let is_within =
                    len.wrapping_sub(GRANULE).rotate_right(GRANULE.ilog2()) < start / GRANULE - 1;
                if !(is_within && self.is_sound(start - len) && self.len_of(start - len) == len) {
                    return self.damage(start - WORD);
                }
            }
            *byte ^= bit;
        }
        Ok(())
    }

    /// Why no live block starts at `start`. Its time grows with the region.
    ///
    /// # Safety
    /// `start` must be below the region's end.
    #[cold]
    unsafe fn diagnose(self, start: usize) -> MisuseKind {
        let (mut is_free, mut offset) = (false, 0);
        while offset <= start {
            // SAFETY: the caller's promise.
            is_free ^= unsafe { self.is_edge(offset) };
            offset += GRANULE;
        }
        match is_free {
            true => MisuseKind::DoubleFree,
            false => MisuseKind::InteriorPointer,
        }
    }
}
