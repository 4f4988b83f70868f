//! Freed blocks that are kept from reuse, oldest first, so that a late write lands on poison.
//!
//! # Invariants
//! - **Held**: each pointer here, and each link in a sealed header that they lead to, is a block
//!   whose run is still in use. Only its bytes can have been changed.

use super::header::{Era, HEADER_BYTES, Sealed, State};
use super::misuse::{Misuse, MisuseKind};
use crate::base::*;

/// The fewest bytes that a patrol reads of a block that has them.
const PATROL_BYTES: usize = 256;

pub(super) struct Quarantine {
    oldest: Option<NonNull<u8>>,
    newest: Option<NonNull<u8>>,
    /// The block that the next patrol reads, and how far into it.
    patrol: Option<(NonNull<u8>, usize)>,
    /// Bytes of the blocks' runs.
    held_bytes: usize,
    /// That of the blocks' headers.
    era: Era,
}

impl Quarantine {
    pub(super) const EMPTY: Self = Self {
        oldest: None,
        newest: None,
        patrol: None,
        held_bytes: 0,
        era: Era::NONE,
    };

    /// Reads a block, and its link. A damaged header ends the whole quarantine, whose blocks are
    /// then leaked: there is no telling what they are.
    #[inline]
    fn visit(&mut self, block: NonNull<u8>) -> Result<(Sealed, Option<NonNull<u8>>), Misuse> {
        // SAFETY: by *Held*, the header is part of a run in use.
        if let Some(sealed) = unsafe { Sealed::read(block, self.era) }
            && let State::Freed(next) = sealed.state
        {
            return Ok((sealed, next));
        }
        *self = Self::EMPTY;
        let header = block.addr().get() - HEADER_BYTES;
        Err(Misuse::at(MisuseKind::BrokenFreeList, header))
    }

    /// Poisons a live block, and keeps it. An error concerns the block that came before it.
    ///
    /// # Safety
    /// It must be unused from now on.
    #[inline]
    pub(super) unsafe fn push(&mut self, sealed: Sealed) -> Result<(), Misuse> {
        let block = Some(sealed.block());
        // SAFETY: the caller's promise.
        unsafe { sealed.poison() };
        sealed.set_next(None);
        let linked = self.newest.map_or(Ok(()), |newest| {
            self.visit(newest)?.0.set_next(block);
            Ok(())
        });
        (self.oldest, self.newest) = (self.oldest.or(block), block);
        self.held_bytes += sealed.run().len();
        self.era = sealed.era;
        linked
    }

    /// Lets the oldest block go, if at least `keep` bytes have come after it.
    #[inline]
    pub(super) fn pop(&mut self, keep: usize) -> Result<Option<Sealed>, Misuse> {
        let Some(oldest) = self.oldest.filter(|_| self.held_bytes > keep) else {
            return Ok(None);
        };
        let (sealed, next) = self.visit(oldest)?;
        let rest = self.held_bytes - sealed.run().len();
        if rest < keep {
            return Ok(None);
        }
        (self.oldest, self.newest, self.held_bytes) = (next, next.and(self.newest), rest);
        self.patrol = self.patrol.filter(|&(block, _)| block != oldest);
        Ok(Some(sealed))
    }

    /// Reads some `bytes` of the newest block, which a plain heap would now be handing out, and as
    /// many of the others, in turn. So a program that only allocates finds a late write too.
    #[inline]
    pub(super) fn patrol(&mut self, bytes: usize) -> Result<(), Misuse> {
        let (Some(oldest), Some(newest)) = (self.oldest, self.newest) else {
            return Ok(());
        };
        let (bytes, turn) = (bytes.max(PATROL_BYTES), self.patrol);
        let mut read = |block, from: usize| {
            let (sealed, next) = self.visit(block)?;
            let to = from.saturating_add(bytes);
            // New poison keeps one write from being reported twice.
            // SAFETY: `visit` gives only freed blocks.
            (sealed.vet_poison(from..to)).inspect_err(|_| unsafe { sealed.poison() })?;
            Ok::<_, Misuse>(match to < sealed.poisoned_len() {
                true => Some((block, to)),
                false => next.map(|next| (next, 0)),
            })
        };
        read(newest, 0)?;
        let (block, from) = turn.unwrap_or((oldest, 0));
        self.patrol = read(block, from)?;
        Ok(())
    }
}
