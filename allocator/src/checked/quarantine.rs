//! Freed blocks that are kept from reuse, oldest first, so that a late write lands on poison.
//!
//! # Invariants
//! - **Held**: each pointer here, and each link in a sealed header that they lead to, is a block
//!   whose run is still in use. Only its bytes can have been changed.

use core::ptr::NonNull;

use super::{Era, Guarded, HEADER_BYTES, Misuse, MisuseKind, State};

/// The fewest bytes that a patrol reads of a block that has them.
const PATROL_BYTES: usize = 256;

pub(crate) struct Quarantine {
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
    pub(crate) const EMPTY: Self = Self {
        oldest: None,
        newest: None,
        patrol: None,
        held_bytes: 0,
        era: Era::NONE,
    };

    /// Reads a block, and its link. A damaged header ends the whole quarantine, whose blocks are
    /// then leaked: there is no telling what they are.
    #[inline]
    fn visit(&mut self, block: NonNull<u8>) -> Result<(Guarded, Option<NonNull<u8>>), Misuse> {
        // SAFETY: by *Held*, the header is part of a run in use.
        if let Some(guarded) = unsafe { Guarded::read(block, self.era) }
            && let State::Freed(next) = guarded.state
        {
            return Ok((guarded, next));
        }
        *self = Self::EMPTY;
        let header = block.addr().get() - HEADER_BYTES;
        Err(Misuse::at(MisuseKind::BrokenFreeList, header))
    }

    /// Poisons a live block, and keeps it. An error concerns the block that came before it.
    #[inline]
    pub(crate) fn push(&mut self, guarded: Guarded) -> Result<(), Misuse> {
        let block = Some(guarded.block());
        guarded.poison();
        guarded.set_state(State::Freed(None));
        let linked = self.newest.map_or(Ok(()), |newest| {
            self.visit(newest)?.0.set_state(State::Freed(block));
            Ok(())
        });
        (self.oldest, self.newest) = (self.oldest.or(block), block);
        self.held_bytes += guarded.run().len();
        self.era = guarded.era;
        linked
    }

    /// Lets the oldest block go, if at least `keep` bytes have come after it.
    #[inline]
    pub(crate) fn pop(&mut self, keep: usize) -> Result<Option<Guarded>, Misuse> {
        let Some(oldest) = self.oldest.filter(|_| self.held_bytes > keep) else {
            return Ok(None);
        };
        let (guarded, next) = self.visit(oldest)?;
        let rest = self.held_bytes - guarded.run().len();
        if rest < keep {
            return Ok(None);
        }
        (self.oldest, self.newest, self.held_bytes) = (next, next.and(self.newest), rest);
        self.patrol = self.patrol.filter(|&(block, _)| block != oldest);
        Ok(Some(guarded))
    }

    /// Reads some `bytes` of the newest block, which a plain heap would now be handing out, and as
    /// many of the others, in turn. So a program that only allocates finds a late write too.
    #[inline]
    pub(crate) fn patrol(&mut self, bytes: usize) -> Result<(), Misuse> {
        let (Some(oldest), Some(newest)) = (self.oldest, self.newest) else {
            return Ok(());
        };
        let (bytes, turn) = (bytes.max(PATROL_BYTES), self.patrol);
        let mut read = |block, from: usize| {
            let (guarded, next) = self.visit(block)?;
            let to = from.saturating_add(bytes);
            // New poison keeps one write from being reported twice.
            (guarded.vet_poison(from..to)).inspect_err(|_| guarded.poison())?;
            Ok(match to < guarded.poisoned_len() {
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
