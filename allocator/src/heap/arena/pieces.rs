//! The steps by which a long block grows and shrinks, for a heap that is unlocked between them.

use super::Arena;
use crate::base::*;
use crate::guard::STEPWISE;
use crate::memory::{Advice, Block, Kind, Region, Unwiped, with_size};

impl<A: Advice> Arena<A> {
    /// Takes a step toward having the maps ready for `block` to grow to `new`, if that is far, and
    /// returns whether it did.
    pub(crate) fn prepare_to_grow(&mut self, block: &Block, new: Layout) -> bool {
        STEPWISE && (self.engine.locate(block)).is_ok_and(|it| it.prepare_a_piece(new.size()))
    }

    /// The same for its volatile pages, before a last try that may have to take them all at once.
    pub(crate) fn claim_to_grow(&mut self, block: &Block, new: Layout) -> bool {
        let claim = |it: &mut Self| {
            (it.engine.locate(block)).is_ok_and(|mut it| it.claim_a_piece(new.size()))
        };
        STEPWISE && A::IS_TAKEN && new.size() > PIECE && claim(self)
    }

    /// Cuts a piece from a block that was [widened](super::Second::Widened), which is counted as
    /// `new` already. Returns whether there is more to cut.
    #[cold]
    pub(crate) fn narrow(&mut self, block: &mut Block, new: Layout) -> bool {
        let size = new.size().max(block.len().saturating_sub(PIECE));
        let next = with_size(new, size).unwrap_or(new);
        let is_cut = self
            .engine
            .locate(block)
            .is_ok_and(|place| place.resize(next));
        self.counters.widened = self
            .counters
            .widened
            .saturating_sub((is_cut && next == new).into());
        is_cut && next != new
    }

    /// Whether `block` has room to grow to `new` where it lies. That is then kept for it.
    pub(crate) fn keep_room(&mut self, block: &Block, new: Layout) -> bool {
        let (end, len) = (block.addr() + block.len(), charge(new.size()));
        let has_room = (self.engine.locate(block)).is_ok_and(|it| it.can_grow_to(len));
        has_room.then(|| self.engine.keep(0, end..block.addr() + len));
        has_room
    }

    /// Grows `block` by a piece toward `new`, and returns whether it could.
    pub(crate) fn grow_a_piece(&mut self, block: &mut Block, new: Layout) -> bool {
        let (start, len) = (block.addr(), block.len());
        let has_grown = self.resize(block, next_piece(block, new), true) == Some(true);
        self.keep_rest(start..start + len, has_grown.then_some(block.len()), new);
        has_grown
    }

    /// The same for a block of zeros. If it can't grow, it comes back, unless it is a stray.
    pub(crate) fn grow_a_zeroed_piece(
        &mut self,
        block: Block,
        new: Layout,
    ) -> Result<Unwiped, Option<Block>> {
        let (start, len, next) = (block.addr(), block.len(), next_piece(&block, new));
        let grown = self
            .engine
            .locate(block)
            .map_err(|_| None)?
            .grow_unwiped(next.size());
        self.keep_rest(
            start..start + len,
            grown.as_ref().ok().map(Unwiped::len),
            new,
        );
        grown
            .inspect(|it| self.counters.grew(it.len() - len))
            .map_err(Some)
    }

    /// Keeps what is still needed for a block that `was` so, if it has `grown` to a new length.
    fn keep_rest(&mut self, was: Range<usize>, grown: Option<usize>, new: Layout) {
        let rest = grown.map_or(0..0, |len| was.start + len..was.start + charge(new.size()));
        self.engine.keep(was.end, rest);
    }

    /// Frees a block that could not be completed, as if it had never been allocated.
    pub(crate) fn retract(&mut self, block: Block) {
        self.free_exact(block, false);
        let counters = &mut self.counters;
        counters.allocations = counters.allocations.wrapping_sub(1);
        counters.deallocations = counters.deallocations.wrapping_sub(1);
    }

    /// Frees the top piece of `block`, if it is a plain run that has more than that above `size`.
    /// Returns whether it did.
    pub(crate) fn shrink_a_piece(&mut self, block: &mut Block, size: usize) -> bool {
        let is_run = self
            .engine
            .locate(&*block)
            .is_ok_and(|it| it.kind() == Kind::Run);
        let rest = block
            .len()
            .checked_sub(PIECE)
            .filter(|&rest| is_run && rest > size);
        let rest = rest.and_then(|rest| Layout::from_size_align(rest, 1).ok());
        rest.is_some_and(|rest| self.resize(block, rest, true) == Some(true))
    }

    /// Takes the chunk that is the own of `block` out of the heap, if there is one, for its source
    /// to resize.
    pub(crate) fn disown(&mut self, block: &Block) -> Option<NonNull<[u8]>> {
        let bytes = self.engine.disown(block)?;
        self.counters.shrank(block.len());
        Some(bytes)
    }

    /// Takes such a chunk in again, with its block as `layout`.
    pub(crate) fn own_again(&mut self, region: Region, layout: Layout, has_moved: bool) {
        if let Some(block) = self.engine.adopt(region, layout) {
            self.counters.freed(has_moved.into(), 0);
            self.counters.allocated(has_moved.into(), 0);
            self.counters.grew(block.len());
        }
    }
}

/// The layout of `block` once it has grown by a piece toward `new`.
fn next_piece(block: &Block, new: Layout) -> Layout {
    with_size(new, new.size().min(block.len().saturating_add(PIECE))).unwrap_or(new)
}
