//! Behind the fast path: blocks move between a CPU's cache and the shared heaps.
#![forbid(unsafe_code)]

use core::sync::atomic::Ordering::Relaxed;

use super::local::{Local, Status};
use super::{SHARDS, Shard, SmpHeap, is_rounded};
use crate::base::*;
use crate::front::shared::Chores;
use crate::guard::{Guard, Hooks};
use crate::heap::{Arena, Effort};
use crate::memory::{Advice, Batch, Block, Cache, Shape};
use crate::platform::{Cpus, Source};

/// A cache is sized as if at least this many CPUs shared the heap.
const MIN_SHARERS: usize = 4;

/// The share of a heap past which a CPU's cache grows no more.
const MAX_SHARE: usize = 64 << 20;

/// The alignment of a CPU's table, so that its busiest words share no line with another's block.
const CACHE_LINE: usize = 8 * GRANULE;

/// The class of a block of `size`, if a CPU's cache could ever serve it.
#[inline]
fn class_of(size: usize) -> Option<SizeClass> {
    (Guard::CACHES && size <= THRIFTY_MAX).then(|| SizeClass::of(size))?
}

/// One CPU at work on the heap, inside `Cpus::with_slot`.
pub(super) struct Cpu<'a, C, A: Advice, S> {
    pub(super) way: Way<'a, C, A, S>,
    pub(super) local: &'a mut Local,
}

/// A CPU's way to the shared heaps.
pub(super) struct Way<'a, C, A: Advice, S> {
    pub(super) heap: &'a SmpHeap<C, A, S>,
    /// What is left for the caller to do. A call that can do none leaves them for the next.
    pub(super) chores: Option<&'a mut Chores>,
}

impl<C: Cpus, A: Advice + Send, S: Source + Sync> Cpu<'_, C, A, S> {
    /// Allocates in bounded time: from this CPU's cache, or else from a shared heap.
    #[inline]
    pub(super) fn allocate(self, layout: Layout) -> Tried<Block> {
        let latest = is_rounded(layout.size()).then(|| self.local.cache.pop_medium(layout));
        let Some(Some(block)) = latest else {
            return self.refill(layout);
        };
        self.local.allocations += 1;
        Ok(block)
    }

    /// Looks deeper in the cache. Then takes a block from a shared heap,
    /// and a batch of its like if this CPU has none.
    #[inline(never)]
    fn refill(mut self, layout: Layout) -> Tried<Block> {
        let class = class_of(layout.size());
        if let Some(block) = class.and_then(|_| self.local.cache.take(layout)) {
            self.local.allocations += 1;
            return Ok(block);
        }
        self.supply(|cache, arena| {
            let lent = class.and_then(|class| {
                arena.lend(cache, class);
                cache.take(layout)
            });
            lent.map_or_else(|| arena.allocate(layout, Effort::Usual), Ok)
        })
    }

    /// Runs `attempt` on this CPU's home. A heap that can't grow goes on to the others, and the one
    /// that has room becomes the home.
    #[inline]
    pub(super) fn supply<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Cache, &mut Arena<A>) -> Tried<T>,
    ) -> Tried<T> {
        self.catch_up();
        let mut error = AllocError::NoRoom;
        let homes = self.way.heap.source.get().map_or(SHARDS, |_| 1);
        for index in (usize::from(self.local.home)..).take(homes) {
            let result = self.visit(index, |local, arena| {
                attempt(&mut local.cache, arena).inspect(|_| local.allocations += 1)
            });
            match result {
                Ok(done) => {
                    self.local.home = (index % SHARDS) as u8;
                    return Ok(done);
                }
                Err(AllocError::NoRoom) => {}
                Err(other) => error = other,
            }
        }
        Err(error)
    }

    #[inline]
    pub(super) fn free(self, block: Block) {
        let is_current = self.local.drains == self.way.heap.drains.load(Relaxed);
        let kept = match is_current && block.size() <= THRIFTY_MAX {
            true => self.local.cache.push(block),
            false => Err(block),
        };
        kept.unwrap_or_else(|block| self.shed(block));
    }

    /// Frees a block for which the cache has no room: it makes room, or else the block goes to its
    /// shared heap.
    #[inline(never)]
    fn shed(mut self, block: Block) {
        self.catch_up();
        let (class, Local { cache, owner, .. }) = (class_of(block.size()), &mut *self.local);
        if let Some(mut stack) = class.and_then(|class| cache.stack(class)) {
            self.way.give_back(owner, stack.drain(stack.batch()));
            return stack.push(block);
        }
        self.with_owner(block.addr(), |arena| arena.free(block));
        if class.is_some() && self.way.heap.wanted_share(self.local).is_some() {
            // A CPU that only frees gets its cache from the heap that it frees to.
            self.visit(self.local.owner.into(), |_, _| ());
        }
    }

    /// Runs `f` on the shared heap that owns `addr`, or if none does, on any.
    #[inline]
    pub(super) fn with_owner<T>(
        &mut self,
        addr: usize,
        f: impl FnOnce(&mut Arena<A>) -> T,
    ) -> Option<T> {
        let (first, mut f) = (usize::from(self.local.owner), Some(f));
        (first..first + SHARDS).find_map(|index| {
            self.local.owner = (index % SHARDS) as u8;
            self.way.lock(index, |Shard { arena, .. }| {
                let is_due = |_: &mut _| arena.engine.owns(addr) || index == first + SHARDS - 1;
                f.take_if(is_due).map(|f| f(arena))
            })
        })
    }

    /// Does what was asked of this CPU, or of any, while it was on its fast path.
    #[inline]
    pub(super) fn catch_up(&mut self) {
        if self.local.status == Status::New
            || self.local.drains != self.way.heap.drains.load(Relaxed)
            || !self.way.heap.deferred.is_empty()
        {
            self.catch_up_now();
        }
    }

    #[cold]
    fn catch_up_now(&mut self) {
        let (heap, local) = (self.way.heap, &mut *self.local);
        if local.status == Status::New {
            // Before the lock: a process sets up `fork` here, and no child may inherit one held.
            heap.cpus.slot_in_use();
            let seat = heap.common.with(&heap.cpus, |common| {
                let emptiest = (0..SHARDS).min_by_key(|&seat| common.seats[seat]);
                let seat = emptiest.unwrap_or(0) % SHARDS;
                common.seats[seat] += 1;
                seat as u8
            });
            heap.online.fetch_add(1, Relaxed);
            (local.status, local.home, local.owner) = (Status::Seated(seat), seat, seat);
        }
        let drains = heap.drains.load(Relaxed);
        if mem::replace(&mut local.drains, drains) != drains {
            self.replace_cache(Cache::NONE);
        }
        self.free_deferred();
    }

    pub(super) fn free_deferred(&mut self) {
        for block in self.way.heap.deferred.take() {
            self.with_owner(block.addr(), |arena| arena.free(block));
        }
    }

    /// Gives back this CPU's cache and the blocks that wait to be freed, and reports its counts.
    pub(super) fn drain(&mut self) {
        self.replace_cache(Cache::NONE);
        self.free_deferred();
        self.report();
    }

    /// Tells a shared heap of this CPU's allocations.
    pub(super) fn report(&mut self) {
        (self.way).lock(self.local.home.into(), |shard| shard.hear(self.local));
    }

    /// Gives this CPU the cache `new`, and frees all of the one that it had.
    #[cold]
    fn replace_cache(&mut self, new: Cache) {
        let mut old = mem::replace(&mut self.local.cache, new);
        for class in old.classes() {
            if let Some(mut stack) = old.stack(class) {
                (self.way).give_back(&mut self.local.owner, stack.drain(usize::MAX));
            }
        }
        if let Some(table) = old.into_table() {
            self.with_owner(table.addr(), |arena| arena.free(table));
        }
    }

    /// Runs `f` on a shared heap. While there, it reports this CPU's counts, and gets it a new
    /// cache if the one that it has no longer suits.
    #[inline]
    pub(super) fn visit<T>(
        &mut self,
        index: usize,
        f: impl FnOnce(&mut Local, &mut Arena<A>) -> T,
    ) -> T {
        let (heap, local) = (self.way.heap, &mut *self.local);
        let (result, cache) = self.way.lock(index, |shard| {
            let result = f(local, &mut shard.arena);
            shard.hear(local);
            let size = shard.arena.policy().nominal_size();
            if size > heap.largest_shard.load(Relaxed) {
                heap.largest_shard.fetch_max(size, Relaxed);
            }
            let share = heap.wanted_share(local);
            (result, share.and_then(|it| new_cache(&mut shard.arena, it)))
        });
        if let Some(cache) = cache {
            self.replace_cache(cache);
        }
        result
    }
}

impl<C: Cpus, A: Advice + Send, S: Source + Sync> Way<'_, C, A, S> {
    /// Runs `f` on the shared heap with that `index`, and collects the chores that it leaves.
    #[inline(always)]
    fn lock<T>(&mut self, index: usize, f: impl FnOnce(&mut Shard<A>) -> T) -> T {
        self.heap.shard(index).with(&self.heap.cpus, |shard| {
            let result = f(shard);
            if let Some(chores) = &mut self.chores {
                chores.collect(self.heap, &mut shard.arena);
            }
            result
        })
    }

    /// Frees each block of `batch` to the shared heap that owns it, starting with `owner` and
    /// leaving it at the last that had any.
    #[inline]
    fn give_back(&mut self, owner: &mut u8, mut batch: Batch<'_>) {
        for index in (usize::from(*owner)..).take(SHARDS) {
            if batch.count() == 0 {
                break;
            }
            *owner = (index % SHARDS) as u8;
            self.lock(index, |shard| shard.arena.take_back(&mut batch));
        }
    }
}

impl<C, A: Advice, S: Source> SmpHeap<C, A, S> {
    /// One CPU's share of the heap, a power of two, if it may have a cache and its own does not suit.
    #[inline]
    fn wanted_share(&self, local: &Local) -> Option<usize> {
        let shards = self.source.get().map_or(1, |_| SHARDS);
        let sharers = self.online.load(Relaxed).div_ceil(shards).max(MIN_SHARERS);
        let share =
            self.largest_shard.load(Relaxed) >> sharers.next_power_of_two().trailing_zeros();
        let (share, made_for) = (share.min(MAX_SHARE), local.cache.shape().made_for());
        let least = share.max(Shape::MIN_HEAP);
        let suits = made_for / 2 <= least && share < 2 * made_for;
        (!suits && local.status != Status::Offline).then(|| 1 << least.ilog2())
    }
}

/// A cache for a CPU that has `share` of the heap, if `arena` can spare one.
#[cold]
fn new_cache(arena: &mut Arena<impl Advice>, share: usize) -> Option<Cache> {
    arena.policy().allows_cache().then_some(())?;
    let table = |layout| arena.allocate_slow(layout, Effort::Usual).ok();
    Cache::new(Shape::for_cpu(share), CACHE_LINE, table)
}

impl<A: Advice> Shard<A> {
    #[inline]
    fn hear(&mut self, local: &mut Local) {
        local.active |= local.allocations > 0;
        self.allocations += mem::take(&mut local.allocations);
    }
}
