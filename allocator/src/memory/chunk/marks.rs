//! With checks, a bit for each granule that says whether a user's block starts there.
//!
//! A block is *marked* as it goes to its user, and unmarked as it comes back. So the mark knows nothing
//! of caches and slabs, and a pointer that has none is not to be freed, wherever its block has gone.

use super::{Chunk, Origin};
use crate::base::*;
use crate::guard::{Ground, HARDENED, MisuseKind};

/// One word of edge bits, and with checks one of marks.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Bits {
    pub(super) edges: usize,
    marks: [usize; HARDENED as usize],
}

impl Bits {
    pub(super) const CLEAR: Self = Self {
        edges: 0,
        marks: [0; HARDENED as usize],
    };
}

/// What the first word of a freed block at `addr` holds. It only words a report.
#[inline(always)]
pub(crate) const fn tombstone(addr: usize) -> usize {
    !addr
}

/// The marks of the part of a chunk that was ready when this was made. It is stale once the chunk
/// slides, forgets maps or leaves its heap.
#[derive(Clone, Copy)]
pub(crate) struct Marks {
    pub(super) base: usize,
    pub(super) granules: usize,
    pub(super) bits: *mut Bits,
}

impl Marks {
    pub(crate) const NONE: Self = Self {
        base: 0,
        granules: 0,
        bits: ptr::null_mut(),
    };

    /// The word and the bit of `addr`, if a granule that these cover starts there.
    #[inline(always)]
    pub(super) fn of(self, addr: usize) -> Option<(*mut usize, usize)> {
        // The rotation takes an address that is not aligned far out of range.
        let granule = addr.wrapping_sub(self.base).rotate_right(GRANULE.ilog2());
        (HARDENED && granule < self.granules).then(|| {
            let bits = self.bits.wrapping_add(granule / usize::BITS as usize);
            (
                bits.cast::<usize>().wrapping_add(1),
                1 << (granule % usize::BITS as usize),
            )
        })
    }

    /// Marks or unmarks `addr`, if these cover it, and returns whether it was marked.
    ///
    /// # Safety
    /// These must not be stale, and no other CPU may be using them.
    #[inline(always)]
    pub(super) unsafe fn set(self, addr: usize, is_live: bool) -> Option<bool> {
        let (word, bit) = self.of(addr)?;
        // SAFETY: the caller's promise, and by *Ready* the word is initialised.
        let word = unsafe { &mut *word };
        let was_marked = *word & bit != 0;
        if is_live {
            *word |= bit;
        } else if was_marked {
            *word ^= bit;
        }
        Some(was_marked)
    }
}

impl Chunk {
    #[inline]
    pub(crate) fn marks(self) -> Marks {
        let end = self
            .limit()
            .min(self.ready_pages().end.saturating_mul(PAGE));
        Marks {
            base: self.base(),
            granules: end.saturating_sub(self.base()) / GRANULE,
            bits: self.map,
        }
    }

    /// Why no live block starts at `addr`.
    #[cold]
    pub(crate) fn diagnose(self, addr: usize) -> MisuseKind {
        let granule = addr & !(GRANULE - 1);
        // SAFETY: the word is aligned and at hand. It may be a live block's, so it is only compared.
        let first = |word: NonNull<u8>| unsafe { word.cast::<usize>().read_volatile() };
        let is_buried =
            || self.at_hand(granule..granule + WORD).map(first) == Some(tombstone(addr));
        match self.runs().contains(&addr) {
            true if self.origin() == Origin::Own => MisuseKind::InteriorPointer,
            true if self.is_ready(addr) => {
                match self.count_edges(self.base(), granule) % 2 == 1 || is_buried() {
                    true => MisuseKind::DoubleFree,
                    false => MisuseKind::InteriorPointer,
                }
            }
            _ => MisuseKind::ForeignPointer,
        }
    }
}
