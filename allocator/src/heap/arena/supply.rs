//! Behind the fast path: where a block comes from, and what is tried before a request fails.

use self::Resort::*;
use super::Arena;
use crate::base::*;
use crate::guard::{Guard, Hooks};
use crate::memory::{Advice, Block, Cache, Look, Unwiped};

/// How hard to try before a request fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effort {
    /// Bounded time. This is enough for a heap that can grow instead.
    Usual,
    /// The same, and the cache is not tended: a new table could take the room that was just made
    /// for the request.
    Untended,
    /// As untended, but also give back all that is cached, and all dirty pages if the platform is
    /// short of them.
    Utmost,
    /// The usual and then the utmost, and then count a failure: nothing else will be tried.
    Last,
}

impl Effort {
    /// Whether nothing is to be given back for the request.
    #[inline]
    pub(super) fn is_bounded(self) -> bool {
        matches!(self, Self::Usual | Self::Untended)
    }
}

/// One try at a request, in an arena and with an effort that the front end chooses.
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
                return Some(self.counted(block));
            }
        } else if layout.align() <= GRANULE && !self.cache_needs_tending(charge(layout.size())) {
            return match layout.size() <= SMALL_MAX && self.engine.has_slabs() {
                true => self.supply_from_slab(layout, effort),
                false => self.supply_from_run(layout, effort),
            };
        }
        self.supply_any(layout, effort)
    }

    #[inline(always)]
    fn counted(&mut self, block: Block) -> Block {
        self.counters.allocated(1, block.len());
        block
    }

    /// Whether a block of `size` is a medium one that the heap now pads and caches.
    #[inline(always)]
    fn pads(&self, size: usize) -> bool {
        is_medium(size) && self.cache.serves(SizeClass::medium(size)) && self.policy().is_roomy()
    }

    #[inline(never)]
    fn supply_from_slab(&mut self, layout: Layout, effort: Effort) -> Option<Block> {
        match self.slab_block(layout) {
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
        let may_tend = matches!(effort, Effort::Usual | Effort::Last);
        if may_tend && self.cache_needs_tending(charge(layout.size())) {
            self.tend_cache();
        }
        let found = self.find_block(layout);
        let block = found.or_else(|| self.last_resorts(layout, effort))?;
        Some(self.counted(block))
    }

    /// A block that is not yet counted, from wherever its size and the policy say.
    #[cfg_attr(target_pointer_width = "64", inline(always))]
    pub(super) fn find_block(&mut self, layout: Layout) -> Option<Block> {
        let (is_padded, is_small) = (self.pads(layout.size()), layout.size() <= SMALL_MAX);
        let cached = (!COMPACT && (is_padded || is_small)).then(|| self.cache.take(layout));
        let found = match cached.flatten() {
            None if is_padded => self.padded_block(layout),
            None if is_small && self.engine.has_slabs() => self.aligned_slab_block(layout),
            cached => cached,
        };
        found.or_else(|| self.engine.cut(layout, Look::Heads))
    }

    /// Padding is earned by frees, so a heap that only fills wastes nothing on it.
    #[inline]
    fn padded_block(&mut self, layout: Layout) -> Option<Block> {
        let credit = &mut self.cache.history()?.credit;
        *credit = credit.checked_sub(1)?;
        self.engine.cut_padded(layout)
    }

    /// A slab's blocks are as aligned as their length, and no more.
    #[inline(never)]
    fn aligned_slab_block(&mut self, layout: Layout) -> Option<Block> {
        (charge(layout.size()) & (layout.align() - 1) == 0).then(|| self.slab_block(layout))?
    }

    /// A small block from a slab. If its stack is empty, a batch comes with it.
    #[inline(always)]
    fn slab_block(&mut self, layout: Layout) -> Option<Block> {
        let may_add_slab = self.policy().is_roomy();
        match self.cache.stack(SizeClass::small(layout.size())) {
            Some(mut stack) if stack.len() == 0 => {
                let count = stack.slab_batch();
                self.engine.fill(&mut stack, count, may_add_slab);
                self.cache.pop_small(layout)
            }
            _ => self.engine.take_from_slab(layout),
        }
    }

    /// Tries what else `effort` allows, after [`find_block`](Self::find_block) has failed.
    #[cold]
    fn last_resorts(&mut self, layout: Layout, effort: Effort) -> Option<Block> {
        let may_give_back = !effort.is_bounded() && layout.size() <= self.unused();
        let is_thorough = may_give_back && !Guard::CACHES;
        let look = if is_thorough { Look::All } else { Look::Deep };
        let is_refused = |it: &Self| it.engine.refusal() == AllocError::PagesRefused;
        // A heap that can have no slabs and takes no advice needs no code for them.
        let count = if COMPACT && !A::IS_TAKEN { 2 } else { 4 };
        for resort in &LAST_RESORTS[..count] {
            match resort {
                LookHarder => {}
                _ if !may_give_back => break,
                EmptyCache => self.empty_all(),
                DissolveSlabs if self.engine.has_slabs() => self.dissolve_slabs(100),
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
            self.counters.allocated(1, charge(layout.size()));
            return Ok(block);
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

    /// Cuts a block from the runs, and spends no byte on padding, a slab or a cache.
    pub(crate) fn allocate_exact(&mut self, layout: Layout) -> Option<Block> {
        let block = self.engine.cut(layout, Look::Heads)?;
        Some(self.counted(block))
    }

    /// Whether the cache is missing, outgrown or stale, as a request for `len` bytes finds it.
    #[inline]
    pub(super) fn cache_needs_tending(&mut self, len: usize) -> bool {
        let policy = self.policy();
        match policy.has_outgrown(self.cache.made_for()) {
            true => policy.wants_cache_for(len),
            false => {
                !policy.is_roomy() && self.cache.history().is_some_and(|it| policy.is_stale(it))
            }
        }
    }

    #[cold]
    pub(super) fn tend_cache(&mut self) {
        let policy = self.policy();
        if policy.allows_cache() && !policy.has_outgrown(self.cache.made_for()) {
            (self.cache.history().into_iter()).for_each(|it| it.low_water = usize::MAX);
            return self.empty_cache();
        }
        self.empty_all();
        let (shape, made_for, has_slabs) = policy.new_cache();
        let table = |layout| self.engine.cut(layout, Look::Heads);
        if policy.allows_cache()
            && let Some(cache) = Cache::new(shape, (made_for, 1), table)
        {
            self.cache = cache;
            if has_slabs {
                self.engine.open_slabs();
            }
        }
    }
}
