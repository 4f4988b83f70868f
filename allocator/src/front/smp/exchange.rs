//! Behind the fast path: blocks move between a CPU's cache and the shared heaps.
#![forbid(unsafe_code)]

use core::sync::atomic::Ordering::Relaxed;

use super::local::{Local, Status};
use super::{SHARDS, Shard, SmpHeap, is_rounded};
use crate::base::*;
use crate::front::shared::Chores;
use crate::guard::{Guard, Hooks};
use crate::heap::{Arena, Effort};
use crate::memory::{Advice, Batch, Block, Cache};
use crate::platform::{Cpus, Source};

/// What a wait for its home adds to a CPU's crowding. Any other visit takes one off.
const WAIT: u16 = 32;

/// The crowding at which a CPU moves to another shared heap.
const CROWDED: u16 = 64 * WAIT;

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
        let block = self.supply(|cache, arena| {
            let lent = class.and_then(|class| arena.lend(cache, class, layout));
            lent.map_or_else(|| arena.allocate(layout, Effort::Usual), Ok)
        })?;
        if let Some(class) = class {
            self.deepen(class, self.local.home);
        }
        Ok(block)
    }

    /// Runs `attempt` on this CPU's home, and then on the other shared heaps. The one that has room
    /// becomes the home. If none has, the home is its seat again, which is the one to grow.
    #[inline]
    pub(super) fn supply<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Cache, &mut Arena<A>) -> Tried<T>,
    ) -> Tried<T> {
        self.catch_up();
        let (mut error, local) = (AllocError::NoRoom, &mut *self.local);
        let homes = if local.stays_home() { 1 } else { SHARDS };
        for index in (usize::from(local.home)..).take(homes) {
            let (result, has_waited) = self.way.lock_with_news(index, |shard, has_waited| {
                let result = attempt(&mut local.cache, &mut shard.arena);
                local.allocations += u64::from(result.is_ok());
                shard.hear(local);
                (result, has_waited)
            });
            match result {
                Ok(done) => {
                    local.home = (index % SHARDS) as u8;
                    match has_waited {
                        true => self.note_wait(),
                        false => local.crowding = local.crowding.saturating_sub(1),
                    }
                    return Ok(done);
                }
                Err(AllocError::NoRoom) => {}
                Err(other) => error = other,
            }
        }
        local.home = local.seat();
        Err(error)
    }

    /// A CPU that keeps waiting moves on to the next shared heap that has room. If chunks are to be
    /// had for nothing it goes to its seat instead, and [stays there](Local::stays_home) a while.
    #[cold]
    fn note_wait(&mut self) {
        let (local, source) = (&mut *self.local, self.way.heap.source.get());
        (local.crowding, local.home) = match local.crowding.saturating_add(WAIT) {
            crowding @ ..CROWDED => (crowding, local.home),
            _ if source.is_some_and(|it| it.is_plentiful()) => (u16::MAX, local.seat()),
            _ => (0, (local.home + 1) % SHARDS as u8),
        };
    }

    #[inline]
    pub(super) fn free(self, block: Block) {
        let kept = match self.is_current() && block.size() <= THRIFTY_MAX {
            true => self.local.cache.push(block),
            false => Err(block),
        };
        kept.unwrap_or_else(|block| self.shed(block));
    }

    /// Frees a block for which the cache has no room: it makes room, or else the block goes to its
    /// shared heap.
    #[inline(never)]
    fn shed(mut self, block: Block) {
        // A CPU that has just been told to drain is in no hurry for a new cache.
        let class = class_of(block.size()).filter(|_| self.is_current());
        self.catch_up();
        if let Some(class) = class {
            self.deepen(class, self.local.owner);
        }
        let Local { cache, owner, .. } = &mut *self.local;
        match class.and_then(|class| cache.stack(class)) {
            Some(mut stack) if stack.depth() > 0 => {
                if stack.len() == stack.depth() {
                    self.way.give_back(owner, stack.drain(stack.batch()));
                }
                stack.push(block);
            }
            _ => _ = self.with_owner(block.addr(), |arena| arena.free(block)),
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

    /// Whether this CPU has answered the last call to drain.
    #[inline]
    fn is_current(&self) -> bool {
        self.local.drains == self.way.heap.drains.load(Relaxed)
    }

    /// Does what was asked of this CPU, or of any, while it was on its fast path.
    #[inline]
    pub(super) fn catch_up(&mut self) {
        if self.local.status == Status::New
            || !self.is_current()
            || !self.way.heap.deferred.is_empty()
        {
            self.catch_up_now();
        }
    }

    #[cold]
    fn catch_up_now(&mut self) {
        let (heap, local) = (self.way.heap, &mut *self.local);
        if local.status == Status::New {
            // Before the lock: a process may set up `fork` here, and no child may inherit one held.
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
            self.drop_cache();
        }
        self.free_deferred();
    }

    pub(super) fn free_deferred(&mut self) {
        for mut block in self.way.heap.deferred.take() {
            let (heap, addr) = (self.way.heap, block.addr());
            self.with_owner(addr, |arena| {
                // It is still marked if its heap was locked when it was put aside.
                heap.chart(arena, addr, false);
                block.leave_tombstone();
                arena.free(block);
            });
        }
    }

    /// Gives back this CPU's cache and the blocks that wait to be freed, and reports its counts.
    pub(super) fn drain(&mut self) {
        self.drop_cache();
        self.free_deferred();
        self.report();
        self.local.crowding = 0;
    }

    /// Tells a shared heap of this CPU's allocations.
    pub(super) fn report(&mut self) {
        (self.way).lock(self.local.home.into(), |shard| shard.hear(self.local));
    }
}

impl<C: Cpus, A: Advice + Send, S: Source + Sync> Way<'_, C, A, S> {
    /// Runs `f` on the shared heap with that `index`, and collects the chores that it leaves.
    #[inline(always)]
    pub(super) fn lock<T>(&mut self, index: usize, f: impl FnOnce(&mut Shard<A>) -> T) -> T {
        self.lock_with_news(index, |shard, _| f(shard))
    }

    /// The same, and tells `f` whether it had to wait.
    #[inline(always)]
    fn lock_with_news<T>(&mut self, index: usize, f: impl FnOnce(&mut Shard<A>, bool) -> T) -> T {
        let heap = self.heap;
        heap.shard(index)
            .with_news(&heap.cpus, |shard, has_waited| {
                let result = f(shard, has_waited);
                shard.post(&heap.totals);
                if let Some(chores) = &mut self.chores {
                    chores.collect(heap, &mut shard.arena);
                    chores.has_surplus_chunk |=
                        shard.posted.has_spare && heap.totals.spares.load(Relaxed) > 1;
                }
                result
            })
    }

    /// Frees each block of `batch` to the shared heap that owns it, starting with `owner` and
    /// leaving it at the last that had any.
    #[inline]
    pub(super) fn give_back(&mut self, owner: &mut u8, mut batch: Batch<'_>) {
        for index in (usize::from(*owner)..).take(SHARDS) {
            if batch.count() == 0 {
                break;
            }
            *owner = (index % SHARDS) as u8;
            self.lock(index, |shard| shard.arena.take_back(&mut batch));
        }
    }
}

impl Local {
    /// Whether it would rather have its home grow than use another shared heap.
    #[inline]
    pub(super) fn stays_home(&self) -> bool {
        self.crowding >= CROWDED
    }
}

impl<A: Advice> Shard<A> {
    #[inline]
    fn hear(&mut self, local: &mut Local) {
        local.active |= local.allocations > 0;
        self.allocations += mem::take(&mut local.allocations);
    }
}
