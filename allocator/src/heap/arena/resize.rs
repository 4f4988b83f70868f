//! Changing the size of a live block: the one `realloc`, for every front end.

use super::{Arena, Effort};
use crate::base::*;
use crate::guard::{Guard, Hooks};
use crate::memory::{Advice, Block, Kind, Lost};

/// Copying this many bytes to a cached block costs less than the splits and merges of a padded block
/// that changes its length and leaves the cache's care.
const CHEAP_COPY: usize = 2 * SMALL_MAX;

/// A new block for the contents, unless the old one has been given its new size.
pub(crate) type Second = Option<Block>;

/// A front end's way to its arenas, for the length of one call.
pub(crate) trait Access {
    /// A cached block for `new`, if the front end would move `block` there with no look at the maps.
    fn cached(&mut self, block: &Block, new: Layout) -> Option<Block>;

    /// [`Arena::resize`], in the arena that owns the block.
    fn resize(&mut self, block: &mut Block, new: Layout, insist: bool) -> Tried<bool>;

    /// Allocates in bounded time.
    fn allocate_bounded(&mut self, layout: Layout) -> Tried<Block>;

    /// [`Arena::regrow`], after each way of making room. A bounded request has failed with `error`.
    fn regrow(&mut self, block: &mut Block, new: Layout, error: AllocError) -> Tried<Second>;

    /// Copies `from` to `to`, frees it, and returns `to`.
    fn move_block(&mut self, from: Block, to: Block) -> Block;
}

/// Gives `block` the layout `new`, which has its alignment. If this fails, the block is as it was.
/// Only the fast path is in line, so that the block stays in registers there.
#[inline(always)]
pub(crate) fn reallocate(mut via: impl Access, mut block: Block, new: Layout) -> Tried<Block> {
    if block.absorbs(new) {
        return Ok(block);
    }
    match via.cached(&block, new) {
        Some(second) => Ok(via.move_block(block, second)),
        None => reallocate_slow(via, block, new),
    }
}

#[cfg_attr(target_pointer_width = "64", inline(never))]
fn reallocate_slow(mut via: impl Access, mut block: Block, new: Layout) -> Tried<Block> {
    if via.resize(&mut block, new, false)? {
        return Ok(block);
    }
    let second = via.allocate_bounded(new).map(Some).or_else(|error| {
        cold();
        match !COMPACT && via.resize(&mut block, new, true)? {
            true => Ok(None),
            false => via.regrow(&mut block, new, error),
        }
    });
    Ok(match second? {
        Some(second) => via.move_block(block, second),
        None => block,
    })
}

impl<A: Advice> Arena<A> {
    /// Gives `block` the layout `new` where it lies, and returns whether it could. A block that is
    /// cheap to move would rather do that, unless told to `insist`. Then shrinking never fails.
    /// `None` means that the block is misused.
    #[inline(never)]
    pub(crate) fn resize(&mut self, block: &mut Block, new: Layout, insist: bool) -> Option<bool> {
        let (from, to) = (block.len(), charge(new.size()));
        let place = match self.engine.locate(block) {
            Ok(place) => place,
            Err(lost) => return (lost == Lost::Stray).then_some(false),
        };
        let would_rather_move = match place.kind() {
            Kind::Slab => true,
            Kind::Padded => from.min(to) <= CHEAP_COPY && SizeClass::of(to) != SizeClass::of(from),
            Kind::Run => false,
        };
        let is_resized = (insist || !would_rather_move) && place.resize(new);
        if is_resized {
            self.counters.shrank(from);
            self.counters.grew(to);
        }
        Some(is_resized)
    }

    /// One more try for a block that could neither stay nor move, and may be another arena's. If
    /// `effort` allows, it has all that is cached to grow into, and slides down.
    #[cfg_attr(target_pointer_width = "64", inline(never))]
    pub(crate) fn regrow(&mut self, it: &mut Block, new: Layout, effort: Effort) -> Tried<Second> {
        // To a guard, another arena's block would be a misuse.
        if Guard::CACHES || self.engine.owns(it.addr()) {
            if !effort.is_bounded() {
                self.drop_cache();
            }
            if Self::resize(self, it, new, true) == Some(true) {
                return Ok(None);
            }
            let (len, may_slide) = (it.len(), !COMPACT && !effort.is_bounded());
            if may_slide
                && let Ok(place) = self.engine.locate(it)
                && place.slide_down(new).is_some()
            {
                self.counters.freed(1, len);
                self.counters.allocated(1, charge(new.size()));
                return Ok(None);
            }
        }
        self.allocate_slow(new, effort).map(Some)
    }
}

impl<A: Advice> Access for &mut Arena<A> {
    /// A short copy costs less than a split or a merge.
    #[inline(always)]
    fn cached(&mut self, block: &Block, new: Layout) -> Option<Block> {
        (!COMPACT && block.size() <= SMALL_MAX).then(|| self.allocate_cached(new))?
    }

    #[inline(always)]
    fn resize(&mut self, block: &mut Block, new: Layout, insist: bool) -> Tried<bool> {
        Arena::resize(self, block, new, insist).ok_or(AllocError::NoRoom)
    }

    #[inline(always)]
    fn allocate_bounded(&mut self, layout: Layout) -> Tried<Block> {
        self.allocate(layout, Effort::Usual)
    }

    #[inline(always)]
    fn regrow(&mut self, block: &mut Block, new: Layout, _: AllocError) -> Tried<Second> {
        Arena::regrow(self, block, new, Effort::Last)
    }

    #[cfg_attr(target_pointer_width = "64", inline(always))]
    #[cfg_attr(not(target_pointer_width = "64"), inline(never))]
    fn move_block(&mut self, from: Block, mut to: Block) -> Block {
        to.copy_from(&from);
        self.free(from);
        to
    }
}
