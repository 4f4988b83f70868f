//! Whole requests that miss a CPU's cache: they may mask and unmask many times.

use core::sync::atomic::Ordering::Relaxed;

use super::exchange::{Cpu, Way};
use super::local::Local;
use super::{SHARDS, SmpHeap, rounded};
use crate::base::*;
use crate::front::shared::{self, Chores, Reach, Shared, State, is_long, or_null};
use crate::guard::{Guard, Hooks};
use crate::heap::{Access, Arena, Attempt, Effort};
use crate::memory::{Advice, Block, Order, Spare, Unwiped};
use crate::platform::{ChunkSource, Cpus, Source};

impl<C: Cpus, A: Advice + Send, S: Source + Sync> SmpHeap<C, A, S> {
    /// Runs `f` as this CPU, whose state is a blank one if it has no slot.
    #[inline]
    pub(super) fn as_cpu<T>(
        &self,
        chores: Option<&mut Chores>,
        f: impl FnOnce(Cpu<'_, C, A, S>) -> T,
    ) -> T {
        self.with_local(|local| {
            let mut blank = None;
            let local = local.unwrap_or_else(|| blank.insert(Local::OFFLINE));
            let way = Way { heap: self, chores };
            f(Cpu { way, local })
        })
    }

    /// The same, and then does the chores, with interrupts as they were.
    #[inline]
    pub(super) fn work<T>(&self, f: impl FnOnce(Cpu<'_, C, A, S>) -> T) -> T {
        let mut chores = Chores::default();
        let result = self.as_cpu(Some(&mut chores), f);
        chores.run(self);
        result
    }

    /// [`allocate_slow`](Self::allocate_slow) in the form that `alloc` can jump to.
    #[inline(never)]
    pub(super) fn alloc_slow(&self, layout: Layout) -> *mut u8 {
        or_null(self, self.allocate_slow(layout))
    }

    #[inline]
    pub(super) fn allocate_slow(&self, layout: Layout) -> Tried<Block> {
        let layout = rounded(layout);
        if is_long(layout.size() | layout.align()) {
            return self.allocate_long(Order::new(layout));
        }
        let attempt = |arena: &mut Arena<A>, effort| arena.allocate_slow(layout, effort);
        let first = self.work(|cpu| cpu.allocate(layout));
        first.or_else(|error| self.make_room(layout, error, attempt))
    }

    #[inline]
    pub(super) fn free_slow(&self, block: Block) {
        let block = shared::trim(self, block);
        self.work(|cpu| cpu.free(block));
    }

    #[cold]
    fn allocate_long(&self, order: Order) -> Tried<Block> {
        self.work(|mut cpu| cpu.catch_up());
        shared::allocate_long(self, order, true)
    }

    /// Allocates a block that is long enough for pages that are already zero to matter.
    #[inline(never)]
    fn allocate_unwiped(&self, layout: Layout) -> Tried<Unwiped> {
        let attempt = |arena: &mut Arena<A>, effort| arena.allocate_unwiped(layout, effort);
        let first = self.work(|mut cpu| cpu.supply(|_, arena| attempt(arena, Effort::Usual)));
        first.or_else(|error| self.make_room(layout, error, attempt))
    }

    #[cold]
    fn make_room<T: From<Unwiped>>(
        &self,
        new: Layout,
        error: AllocError,
        f: impl Attempt<A, T>,
    ) -> Tried<T> {
        shared::make_room(self, new, error, f).inspect(|_| self.count_allocation())
    }

    #[inline(never)]
    fn resize_in_owner(&self, block: &mut Block, new: Layout, insist: bool) -> Tried<bool> {
        if is_long(block.size().max(new.size())) {
            return Ok(shared::resize_long(self, block, new, insist));
        }
        let addr = block.addr();
        let resize = |mut arena: &mut Arena<A>| Access::resize(&mut arena, block, new, insist);
        let result = self.work(|mut cpu| {
            // To a guard, a block whose free was put off looks live.
            (!Guard::CACHES).then(|| cpu.catch_up());
            cpu.with_owner(addr, resize)
        });
        result.unwrap_or(Ok(false))
    }
}

/// Every layout here is *Rounded*.
impl<C: Cpus, A: Advice + Send, S: Source + Sync> Access for &SmpHeap<C, A, S> {
    #[inline(always)]
    fn cached(&mut self, block: &Block, new: Layout) -> Option<Block> {
        (block.size().max(new.size()) <= THRIFTY_MAX).then(|| self.allocate_cached(new))?
    }

    /// Between cached sizes a copy costs less than a lock, so only longer blocks try to stay put.
    #[inline(always)]
    fn resize(&mut self, block: &mut Block, new: Layout, insist: bool) -> Tried<bool> {
        let is_cached = Guard::CACHES && block.size().max(new.size()) <= THRIFTY_MAX;
        Ok((insist || !is_cached) && self.resize_in_owner(block, new, insist)?)
    }

    #[inline(always)]
    fn allocate_bounded(&mut self, layout: Layout) -> Tried<Block> {
        if is_long(layout.size() | layout.align()) {
            return shared::allocate_long(*self, Order::new(layout), false);
        }
        (self.allocate_cached(layout)).map_or_else(|| self.work(|cpu| cpu.allocate(layout)), Ok)
    }

    #[cold]
    fn allocate_with_room(&mut self, order: Order) -> Option<Block> {
        // A block that is *Rounded* has its room already.
        let has_room = Guard::CACHES && order.room > 0 && order.layout.size() <= THRIFTY_MAX;
        (!has_room).then(|| shared::allocate_with_room(*self, order))?
    }

    #[cold]
    fn regrow(
        &mut self,
        block: &mut Block,
        new: Layout,
        error: AllocError,
    ) -> Tried<Option<Block>> {
        // `reallocate` leaves this try out of compact code, where a single arena makes it anyway.
        if COMPACT && self.resize_in_owner(block, new, true)? {
            return Ok(None);
        }
        shared::regrow(*self, block, new, error)
    }

    #[inline(always)]
    fn move_block(&mut self, mut from: Block, mut to: Block) -> Block {
        to.take_from(&mut from);
        self.free_block(from);
        to
    }
}

// SAFETY: there is one state, and a block of at least the layout is wiped.
unsafe impl<C: Cpus, A: Advice + Send, S: Source + Sync> Shared for SmpHeap<C, A, S> {
    type Advice = A;

    const ARENAS: usize = SHARDS;

    #[inline]
    fn source(&self) -> Option<&dyn ChunkSource> {
        self.source.get()
    }

    fn with_state<T>(&self, f: impl FnOnce(&mut State) -> T) -> T {
        (self.cpus).with_slot(|_| self.common.with(&self.cpus, |common| f(&mut common.state)))
    }

    fn home(&self) -> usize {
        self.with_local(|local| local.map_or(0, |local| local.home.into()))
    }

    fn stays_home(&self) -> bool {
        self.with_local(|local| local.is_some_and(|local| local.stays_home()))
    }

    fn age_spare(&self) -> Spare {
        match self.totals.spare_age.swap(1, Relaxed) {
            0 => Spare::Keep,
            _ => Spare::Release,
        }
    }

    fn with_arena<T>(&self, index: usize, f: impl FnOnce(&mut Arena<A>) -> T) -> T {
        self.with_shard(index, |shard| f(&mut shard.arena))
    }

    fn count_allocation(&self) {
        self.as_cpu(None, |mut cpu| {
            cpu.local.allocations += 1;
            cpu.report();
        });
    }

    fn drain_front(&self, reach: Reach) {
        let drain = || self.as_cpu(None, |mut cpu| cpu.drain());
        if reach == Reach::Idle {
            return self.as_cpu(None, |mut cpu| {
                cpu.report();
                if !mem::take(&mut cpu.local.active) {
                    cpu.drain();
                }
            });
        }
        self.drains.fetch_add(1, Relaxed);
        match reach {
            Reach::Everywhere => self.cpus.on_each_cpu(&drain),
            _ => drain(),
        }
        if reach != Reach::Here {
            self.take_caches();
        }
    }

    #[inline]
    fn allocate_zeroed(&self, layout: Layout) -> Tried<Block> {
        let block = match layout.size() {
            size if size < 2 * PAGE => Unwiped::whole(self.allocate_block(layout)?),
            size if is_long(size | layout.align()) => {
                return self.allocate_long(Order::zeroed(rounded(layout)));
            }
            _ => self.allocate_unwiped(rounded(layout))?,
        };
        Ok(block.wipe())
    }

    #[inline]
    fn free_block(&self, block: Block) {
        let kept = self.free_cached(block);
        kept.unwrap_or_else(|block| self.free_slow(block));
    }

    #[inline(always)]
    fn mark(&self, addr: usize) {
        self.set_mark(addr, true, true);
    }

    fn forget_chunks(&self) {
        self.atlas.end_epoch();
    }
}
