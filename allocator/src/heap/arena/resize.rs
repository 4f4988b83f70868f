//! Changing the size of a live block: the one `realloc`, for every front end.

use super::{Arena, Effort};
use crate::base::*;
use crate::guard::{Guard, Hooks, STEPWISE};
use crate::memory::{Advice, Block, Kind, Lost, Order, Unwiped};

/// Copying this many bytes to a cached block costs less than the splits and merges of a padded block
/// that changes its length and leaves the cache's care.
const CHEAP_COPY: usize = 2 * SMALL_MAX;

/// A block of up to this many bytes costs too little to copy to be given room to grow.
const SHORT_COPY: usize = SMALL_MAX / 4;

/// What has been found for a block that must grow.
pub(crate) enum Second {
    /// It has its new size where it lies.
    Same,
    /// A new block for its contents.
    Fresh(Block),
    /// It has grown downward, and its contents are these bytes of it. They are to be moved down,
    /// with no lock held, and then it is to be [narrowed](Arena::narrow).
    Widened(Range<usize>),
}

impl From<Unwiped> for Second {
    fn from(block: Unwiped) -> Self {
        Self::Fresh(block.into())
    }
}

/// A front end's way to its arenas, for the length of one call.
pub(crate) trait Access {
    /// A cached block for `new`, if the front end would move `block` there with no look at the maps.
    fn cached(&mut self, block: &Block, new: Layout) -> Option<Block>;

    /// [`Arena::resize`], in the arena that owns the block.
    fn resize(&mut self, block: &mut Block, new: Layout, insist: bool) -> Tried<bool>;

    /// Allocates in bounded time.
    fn allocate_bounded(&mut self, layout: Layout) -> Tried<Block>;

    /// Allocates a block that has [`room`](Order::room), if that takes no more than growing.
    fn allocate_with_room(&mut self, order: Order) -> Option<Block>;

    /// [`Arena::regrow`], after each way of making room. A bounded request has failed with `error`.
    /// It gives a new block for the contents, unless the old one has its new size.
    fn regrow(&mut self, block: &mut Block, new: Layout, error: AllocError)
    -> Tried<Option<Block>>;

    /// Copies `from` to `to`, frees it, and returns `to`.
    fn move_block(&mut self, from: Block, to: Block) -> Block;
}

/// Gives `block` the layout `new`, which has its alignment. If this fails, the block is as it was.
/// Only the fast path is in line, so that the block stays in registers there.
#[inline(always)]
pub(crate) fn reallocate(mut via: impl Access, mut block: Block, new: Layout) -> Tried<Block> {
    // To shrink never fails, so the bytes that it loses are done with.
    block.wipe_from(new.size());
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
    if !COMPACT && let Some(second) = better_place(&mut via, block.size(), new) {
        return Ok(via.move_block(block, second));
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

/// A place for a block of `size` that could not stay, if the usual request would not do for it.
#[inline(always)]
fn better_place(via: &mut impl Access, size: usize, new: Layout) -> Option<Block> {
    let mut with = |room| {
        via.allocate_with_room(Order {
            room,
            ..Order::new(new)
        })
    };
    match new.size() {
        // One that grows by less than half could be copied at every step. So it goes where it can
        // grow by half, or if memory is short, by a sixteenth.
        to if size > SHORT_COPY && (size..size + size / 2).contains(&to) => {
            with(to / 2).or_else(|| with(to / 16))
        }
        // One that leaves most of its own chunk is worth asking a source for.
        to if charge(size) >= HUGE && to < size => with(0),
        _ => None,
    }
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
            Kind::Own => to < HUGE.max(place.capacity() / 2),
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
            if effort.is_unbounded() {
                self.drop_cache();
            } else if self.prepare_to_grow(it, new) {
                return Err(AllocError::Busy);
            }
            if Self::resize(self, it, new, true) == Some(true) {
                return Ok(Second::Same);
            }
            let (len, may_slide) = (it.len(), !COMPACT && effort.is_final());
            if may_slide
                && let Some(contents) = self
                    .engine
                    .locate(&mut *it)
                    .ok()
                    .and_then(|place| place.widen(new))
            {
                self.counters.freed(1, len);
                self.counters.allocated(1, charge(new.size()));
                self.counters.widened = self.counters.widened.wrapping_add(1);
                return Ok(Second::Widened(contents));
            }
        }
        match STEPWISE && (new.size() | new.align()) > PIECE && effort != Effort::Last {
            true => self.begin(Order::new(new), effort).map(Second::from),
            false => self.allocate_slow(new, effort).map(Second::Fresh),
        }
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

    #[inline(never)]
    fn allocate_with_room(&mut self, order: Order) -> Option<Block> {
        self.policy().allows(order).then_some(())?;
        let order = Order {
            in_pieces: false,
            ..order
        };
        let mut tries = iter::repeat_with(|| self.begin(order, Effort::Usual));
        tries
            .find(|it| !matches!(it, Err(AllocError::Busy)))?
            .ok()
            .map(Block::from)
    }

    #[inline(always)]
    fn regrow(&mut self, block: &mut Block, new: Layout, _: AllocError) -> Tried<Option<Block>> {
        Ok(match Arena::regrow(self, block, new, Effort::Last)? {
            Second::Fresh(second) => Some(second),
            Second::Widened(contents) if !COMPACT => {
                block.move_down(contents);
                while self.narrow(block, new) {}
                None
            }
            Second::Widened(_) | Second::Same => None,
        })
    }

    #[cfg_attr(target_pointer_width = "64", inline(always))]
    #[cfg_attr(not(target_pointer_width = "64"), inline(never))]
    fn move_block(&mut self, mut from: Block, mut to: Block) -> Block {
        to.take_from(&mut from);
        self.free(from);
        to
    }
}
