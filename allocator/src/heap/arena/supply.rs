//! Behind the fast path: where a block comes from, and what is tried before a request fails.

use self::Resort::*;
use super::Arena;
use crate::base::*;
use crate::guard::STEPWISE;
use crate::memory::{Advice, Block, Look, Order, Region, Unwiped};

/// How hard to try before a request fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effort {
    /// Bounded time. This is enough for a heap that can grow instead.
    Usual,
    /// The same, and the cache is not tended, nor does a block pause unless it is huge: either could
    /// lose the room that was just made for the request.
    Untended,
    /// The last try of a shared heap: a block may slide down. If the heap has not given back in
    /// steps what is cached, and dirty pages if the platform is short of them, that is done too.
    Utmost,
    /// The usual and then the utmost, and then count a failure: nothing else will be tried.
    Last,
}

impl Effort {
    #[inline]
    fn may_tend(self) -> bool {
        matches!(self, Self::Usual | Self::Last)
    }

    /// Whether all that could make room has been tried, or is to be.
    #[inline]
    pub(super) fn is_final(self) -> bool {
        matches!(self, Self::Utmost | Self::Last)
    }

    /// Whether that is for the arena to do, however long it takes.
    #[inline]
    pub(super) fn is_unbounded(self) -> bool {
        self == Self::Last || !STEPWISE && self == Self::Utmost
    }
}

/// One try at a request, in an arena and with an effort that the front end chooses. It gives
/// [`AllocError::Busy`] if it has taken a step, and is to be made again.
pub(crate) trait Attempt<A: Advice, T>: FnMut(&mut Arena<A>, Effort) -> Tried<T> {}

impl<A: Advice, T, F: FnMut(&mut Arena<A>, Effort) -> Tried<T>> Attempt<A, T> for F {}

/// A way to make room. A search of the runs follows each.
#[derive(Clone, Copy)]
enum Resort {
    /// This comes first, since it costs no cached block. It is all that a bounded effort does.
    LookHarder,
    EmptyCache,
    DissolveSlabs,
    /// The platform may have the pages once it has those that lie idle.
    Purge,
}

/// What is tried before a request fails, in order.
const LAST_RESORTS: [Resort; 4] = [LookHarder, EmptyCache, DissolveSlabs, Purge];

impl<A: Advice> Arena<A> {
    #[inline]
    pub(crate) fn allocate(&mut self, layout: Layout, effort: Effort) -> Tried<Block> {
        (self.allocate_cached(layout)).map_or_else(|| self.allocate_slow(layout, effort), Ok)
    }

    /// The slow path: allocates when the cache has missed.
    #[inline(always)]
    pub(crate) fn allocate_slow(&mut self, layout: Layout, effort: Effort) -> Tried<Block> {
        (self.supply(layout, effort)).ok_or_else(|| self.engine.refusal())
    }

    /// This only chooses, and each choice is a jump: the common ones then save no registers.
    #[inline(never)]
    fn supply(&mut self, layout: Layout, effort: Effort) -> Option<Block> {
        self.engine.patrol(layout.size());
        if COMPACT {
            return self.supply_any(layout, effort);
        }
        if self.pads(layout.size()) {
            if let Some(block) = self.cache.pop_medium(layout) {
                self.count_long(layout.size(), -1);
                return Some(self.counted(block));
            }
        } else if !self.cache_needs_tending(charge(layout.size())) {
            // A wary heap cuts no batches, so its stack could only have an aligned block further down.
            let may_refill =
                !self.cache.is_wary() || layout.align() > GRANULE || self.engine.has_slabs();
            return match self.cache.exact_class(layout.size()) {
                Some(class) if may_refill => self.supply_exact(class, layout, effort),
                _ => self.supply_from_run(layout, effort),
            };
        }
        self.supply_any(layout, effort)
    }

    #[inline(always)]
    fn counted(&mut self, block: Block) -> Block {
        self.counters.allocated(1, block.len());
        block
    }

    /// Whether the heap now pads and caches a block of `size`.
    #[inline(always)]
    fn pads(&self, size: usize) -> bool {
        is_paddable(size) && self.cache.medium_class(size).is_some() && self.policy().is_roomy()
    }

    #[inline(never)]
    fn supply_exact(&mut self, class: SizeClass, layout: Layout, effort: Effort) -> Option<Block> {
        match self.refill(class, layout, effort) {
            Some(block) => Some(self.counted(block)),
            None => self.supply_from_run(layout, effort),
        }
    }

    #[inline(never)]
    fn supply_from_run(&mut self, layout: Layout, effort: Effort) -> Option<Block> {
        match self.engine.cut_quickly(layout) {
            Some(block) => Some(self.counted(block)),
            None => self.supply_any(layout, effort),
        }
    }

    #[cfg_attr(target_pointer_width = "64", inline(never))]
    fn supply_any(&mut self, layout: Layout, effort: Effort) -> Option<Block> {
        if effort.may_tend() && self.cache_needs_tending(charge(layout.size())) {
            self.tend_cache();
        }
        let found = self.find_block(layout, effort);
        let block = found.or_else(|| self.last_resorts(layout, effort))?;
        Some(self.counted(block))
    }

    /// A block that is not yet counted, from wherever its size and the policy say.
    #[cfg_attr(target_pointer_width = "64", inline(always))]
    pub(super) fn find_block(&mut self, layout: Layout, effort: Effort) -> Option<Block> {
        let found = match self.cache.exact_class(layout.size().max(1)) {
            _ if COMPACT => None,
            Some(class) => self.refill(class, layout, effort),
            None if self.pads(layout.size()) => self.padded_block(layout),
            None => None,
        };
        found.or_else(|| self.engine.cut(layout, Look::Heads))
    }

    /// Padding is earned by frees, so a heap that only fills wastes nothing on it.
    #[inline]
    fn padded_block(&mut self, layout: Layout) -> Option<Block> {
        if let Some(block) = self.cache.take(layout) {
            self.count_long(layout.size(), -1);
            return Some(block);
        }
        let credit = &mut self.cache.history()?.credit;
        *credit = credit.checked_sub(1)?;
        self.engine.cut_padded(layout)
    }

    /// A block of an exact `class` from deeper in its stack, or from a batch that is put there: one
    /// from the slabs, or else as many as the class has earned from the runs.
    #[inline(always)]
    fn refill(&mut self, class: SizeClass, layout: Layout, effort: Effort) -> Option<Block> {
        let (policy, len) = (self.policy(), class.exact_len());
        let mut stack = self.cache.stack(class)?;
        let is_empty = stack.len() == 0;
        if !is_empty && let Some(block) = self.cache.take(layout) {
            return Some(block);
        }
        // Each block of a batch is as aligned as its length, and no more.
        (len & (layout.align() - 1) == 0).then_some(())?;
        let is_recurring = self.cache.history()?.has_missed(class);
        stack = self.cache.stack(class)?;
        let count = policy.batch(len, stack.missed());
        if stack.depth() < 2 * count && is_recurring && effort.may_tend() {
            self.deepen(class);
            stack = self.cache.stack(class)?;
        }
        let has_slabs = is_empty && len <= SMALL_MAX && self.engine.has_slabs();
        if has_slabs {
            let count = stack.slab_batch();
            self.engine.fill(&mut stack, count, policy.allows_slab(len));
        }
        let is_met = has_slabs && (policy.allows_slab(len) || stack.len() > 0);
        if count > 1 && !is_met && effort.may_tend() {
            self.engine.cut_batch(&mut stack, count, layout.align());
            let left = &mut self.cache.history()?.until_review;
            *left = left.saturating_sub((count - 1) * len);
        }
        let block = self.cache.pop_exact(layout);
        block.or_else(|| has_slabs.then(|| self.engine.take_from_slab(layout))?)
    }

    /// Tries what else `effort` allows, after [`find_block`](Self::find_block) has failed.
    #[cold]
    fn last_resorts(&mut self, layout: Layout, effort: Effort) -> Option<Block> {
        let may_give_back = effort.is_unbounded() && layout.size() <= self.unused();
        let look = if may_give_back { Look::All } else { Look::Deep };
        let is_refused = |it: &Self| it.engine.refusal() == AllocError::PagesRefused;
        // A heap that can have no slabs and takes no advice needs no code for them.
        let count = if COMPACT && !A::IS_TAKEN { 2 } else { 4 };
        for resort in &LAST_RESORTS[..count] {
            match resort {
                LookHarder => {}
                _ if !may_give_back => break,
                EmptyCache => self.drop_cache(),
                DissolveSlabs if self.engine.has_slabs() => while !self.dissolve_step() {},
                Purge if is_refused(self) && self.purge() > 0 => {}
                DissolveSlabs | Purge => continue,
            }
            // The platform is not asked twice for the same pages.
            let is_futile = matches!(resort, LookHarder) && is_refused(self);
            let mut block = (!is_futile)
                .then(|| self.engine.cut(layout, look))
                .flatten();
            if block.is_none() && is_refused(self) {
                block = self.engine.cut_resident(layout);
            }
            if block.is_some() {
                return block;
            }
        }
        if effort == Effort::Last {
            self.count_failure();
        }
        None
    }

    /// Allocates a block that is to be zeroed. Only a long one can have pages that are zero already.
    #[inline]
    pub(crate) fn allocate_unwiped(&mut self, layout: Layout, effort: Effort) -> Tried<Unwiped> {
        if charge(layout.size()) >= 2 * PAGE
            && let Some(block) = self.engine.cut_unwiped(layout)
        {
            self.engine.patrol(layout.size());
            return Ok(self.counted_unwiped(block));
        }
        self.allocate(layout, effort).map(Unwiped::whole)
    }

    /// Allocates from what is at hand: it makes no advice call, and gives nothing back.
    pub(crate) fn allocate_resident(&mut self, layout: Layout) -> Option<Block> {
        self.allocate_cached(layout).or_else(|| {
            let block = self.engine.cut_resident(layout);
            let block = block.or_else(|| self.engine.take_from_slab(layout))?;
            Some(self.counted(block))
        })
    }

    /// Allocates for `order`, in a shared heap perhaps only a first piece.
    pub(crate) fn begin(&mut self, order: Order, effort: Effort) -> Tried<Unwiped> {
        let may_pause = STEPWISE && (effort != Effort::Untended || order.layout.size() >= HUGE);
        self.engine.patrol(order.layout.size());
        match self.engine.cut_order(order, may_pause) {
            Ok(first) => Ok(self.counted_unwiped(first)),
            Err(AllocError::PagesRefused) if order.room == 0 => {
                self.allocate_slow(order.layout, effort).map(Unwiped::whole)
            }
            Err(error) => Err(error),
        }
    }

    /// Makes `region` the chunk of a new, huge block.
    pub(crate) fn adopt(&mut self, region: Region, layout: Layout) -> Option<Unwiped> {
        let block = self.engine.adopt(region, layout)?;
        Some(self.counted_unwiped(block))
    }

    fn counted_unwiped(&mut self, block: Unwiped) -> Unwiped {
        self.counters.allocated(1, block.len());
        block
    }

    /// Cuts a block from the runs, and spends no byte on padding, a slab or a cache.
    pub(crate) fn allocate_exact(&mut self, layout: Layout) -> Option<Block> {
        let block = self.engine.cut(layout, Look::Heads)?;
        Some(self.counted(block))
    }
}
