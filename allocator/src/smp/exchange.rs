//! Behind the fast path: blocks move between a CPU's cache and the shared heaps.

use core::alloc::Layout;
use core::mem;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;

use super::local::{Local, Status};
use super::{Cpus, SHARDS, SmpHeap, rounded};
use crate::advice::Advice;
use crate::cache::{Cache, Shape};
use crate::class::{SizeClass, THRIFTY_MAX};
use crate::error::AllocError;
use crate::heap::{Effort, Heap};
use crate::runs::Unwiped;
use crate::shared::{self, Shared, State};
use crate::source::{ChunkSource, Source, Spare};
use crate::units::{GRANULE, PAGE};

/// A cache is sized as if at least this many CPUs shared the heap.
const MIN_SHARERS: usize = 4;

/// The share of a heap past which a CPU's cache grows no more.
const MAX_SHARE: usize = 64 << 20;

impl<C: Cpus, A: Advice + Send, S: Source + Sync> SmpHeap<C, A, S> {
    /// [`allocate_uncached`](Self::allocate_uncached) in the form that `alloc` can jump to.
    #[inline(never)]
    pub(super) fn alloc_uncached(&self, layout: Layout) -> *mut u8 {
        self.allocate_uncached(layout)
            .map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    #[inline]
    pub(super) fn allocate_uncached(&self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
        self.allocate_quickly(layout).or_else(|error| {
            let layout = rounded(layout);
            self.relieve(layout, error, |heap, effort| {
                heap.allocate_with(layout, effort)
            })
        })
    }

    /// Allocates in bounded time: from this CPU's cache, or else from a shared heap.
    #[inline]
    pub(super) fn allocate_quickly(&self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
        self.with_local(|local| {
            let class = SizeClass::of(layout.size());
            match class.and_then(|class| local.cache.stack(class)?.take_aligned(layout.align())) {
                Some(block) => {
                    local.allocations += 1;
                    Ok(block)
                }
                None => self.refill(local, rounded(layout)),
            }
        })
    }

    /// Takes a block from a shared heap, and a batch of its like if this CPU has none.
    #[inline(never)]
    fn refill(&self, local: &mut Local, layout: Layout) -> Result<NonNull<u8>, AllocError> {
        self.obtain(local, |local, heap| {
            if let Some(class) = SizeClass::of(layout.size())
                && let Some(mut stack) = local.cache.stack(class)
                && stack.len() == 0
            {
                // SAFETY: `take_batch` says how many blocks of the class it wrote.
                unsafe { stack.fill(stack.batch(), |slots| heap.take_batch(class, slots)) };
                if let Some(block) = stack.take_aligned(layout.align()) {
                    return Ok(block);
                }
            }
            match heap.allocate_cached(layout) {
                Some(block) => Ok(block),
                None => heap.allocate_with(layout, Effort::Usual),
            }
        })
    }

    /// Runs `attempt` on this CPU's home. A heap that can't grow goes on to the others, and the one
    /// that has room becomes the home.
    #[inline]
    fn obtain<T>(
        &self,
        local: &mut Local,
        mut attempt: impl FnMut(&mut Local, &mut Heap<A>) -> Result<T, AllocError>,
    ) -> Result<T, AllocError> {
        self.catch_up(local);
        let mut error = AllocError::NoRoom;
        let homes = if self.source.get().is_some() {
            1
        } else {
            SHARDS
        };
        for index in (usize::from(local.home)..).take(homes) {
            let result = self.visit(local, index, |local, heap| {
                attempt(local, heap).inspect(|_| local.allocations += 1)
            });
            match result {
                Ok(done) => {
                    local.home = (index % SHARDS) as u8;
                    return Ok(done);
                }
                Err(AllocError::NoRoom) => {}
                Err(other) => error = other,
            }
        }
        Err(error)
    }

    /// [`shared::relieve`], for a request that counts as an allocation if it is met.
    #[cold]
    fn relieve<T>(
        &self,
        layout: Layout,
        error: AllocError,
        attempt: impl FnMut(&mut Heap<A>, Effort) -> Result<T, AllocError>,
    ) -> Result<T, AllocError> {
        let done = shared::relieve(self, layout, error, attempt)?;
        self.count_allocation();
        Ok(done)
    }

    pub(super) fn count_allocation(&self) {
        self.with_local(|local| {
            self.visit(local, local.home.into(), |local, _| local.allocations += 1)
        });
    }

    /// # Safety
    /// `block` must be a live block of this heap, allocated for `size`.
    #[inline(never)]
    pub(super) unsafe fn deallocate_uncached(&self, block: NonNull<u8>, size: usize) {
        // SAFETY: the cache serves the class, and by *Rounded* the block is as long as it. The same
        // holds for the blocks that a full stack sheds.
        let surplus = self.with_local(|local| unsafe {
            if local.drains == self.drains.load(Relaxed)
                && let Some(class) = local.class_of(size)
                && local.cache.push(class, block)
            {
                return false;
            }
            self.shed(local, block, size)
        });
        if surplus {
            shared::release_empty_chunks(self, Spare::Keep);
        }
    }

    /// Frees a block for which the cache has no room: it makes room, or else the block goes to its
    /// shared heap. Returns whether a chunk became surplus.
    ///
    /// # Safety
    /// `block` must be a live block of this heap, allocated for `size`.
    #[inline(never)]
    unsafe fn shed(&self, local: &mut Local, block: NonNull<u8>, size: usize) -> bool {
        let mut surplus = self.catch_up(local);
        let class = SizeClass::of(size);
        let owner = &mut local.owner;
        // SAFETY: by *Stacked* the cached blocks are unused, and by *Rounded* the shared heaps know
        // them, and this block, by the length of their class.
        unsafe {
            if let Some(class) = class
                && let Some(mut stack) = local.cache.stack(class)
            {
                stack.drain(stack.batch(), |blocks| {
                    surplus |= self.give_back(owner, blocks, class.len())
                });
                local.cache.push(class, block);
                return surplus;
            }
            surplus |= self.give_back(owner, &mut [block], class.map_or(size, SizeClass::len));
        }
        if class.is_some() && local.status != Status::Offline && self.wanted_share(local).is_some()
        {
            // A CPU that only frees gets its cache from the heap that it frees to.
            self.visit(local, local.owner.into(), |_, _| ());
        }
        surplus
    }

    /// Frees `blocks`, each to the shared heap that owns it, starting with `owner` and leaving it at
    /// the last that had any. Returns whether a chunk became surplus.
    ///
    /// # Safety
    /// They must be blocks that the shared heaps know by `size`, and unused from now on.
    #[inline]
    unsafe fn give_back(
        &self,
        owner: &mut u8,
        mut blocks: &mut [NonNull<u8>],
        size: usize,
    ) -> bool {
        let mut surplus = false;
        for index in (usize::from(*owner)..).take(SHARDS) {
            if blocks.is_empty() {
                break;
            }
            *owner = (index % SHARDS) as u8;
            blocks = self.shard(index).with(&self.cpus, |shard| {
                // SAFETY: the caller's promise.
                let rest = unsafe { shard.heap.give_batch(blocks, size) };
                surplus |= self.source.get().is_some() && shard.heap.has_surplus_chunk();
                rest
            });
        }
        surplus
    }

    /// Does what was asked of this CPU, or of any, while it was on its fast path. Returns whether a
    /// chunk became surplus.
    #[inline]
    pub(super) fn catch_up(&self, local: &mut Local) -> bool {
        let is_behind = local.status == Status::New
            || local.drains != self.drains.load(Relaxed)
            || !self.deferred.is_empty();
        is_behind && self.catch_up_now(local)
    }

    #[cold]
    fn catch_up_now(&self, local: &mut Local) -> bool {
        if local.status == Status::New {
            // Before the lock: a process sets up `fork` here, and no child may inherit one held.
            self.cpus.slot_in_use();
            let seat = self.common.with(&self.cpus, |common| {
                let emptiest = common
                    .seats
                    .iter_mut()
                    .zip(0..)
                    .min_by_key(|(cpus, _)| **cpus);
                emptiest.map_or(0, |(cpus, seat)| {
                    *cpus += 1;
                    seat
                })
            });
            self.online.fetch_add(1, Relaxed);
            (local.status, local.home, local.owner) = (Status::Seated(seat), seat, seat);
        }
        let drains = self.drains.load(Relaxed);
        let asked = mem::replace(&mut local.drains, drains) != drains;
        (asked && self.discard_cache(local, Cache::NONE)) | self.free_deferred(local)
    }

    pub(super) fn free_deferred(&self, local: &mut Local) -> bool {
        let mut surplus = false;
        for (block, size) in self.deferred.take() {
            // SAFETY: `deallocate_nowait` put the block there with its rounded size.
            surplus |= unsafe { self.give_back(&mut local.owner, &mut [block], size) };
        }
        surplus
    }

    /// Gives back this CPU's cache and the blocks that wait to be freed, and reports its counts.
    pub(super) fn drain(&self, local: &mut Local) {
        self.discard_cache(local, Cache::NONE);
        self.free_deferred(local);
        self.report(local);
    }

    /// Tells a shared heap of this CPU's allocations.
    pub(super) fn report(&self, local: &mut Local) {
        self.shard(local.home.into())
            .with(&self.cpus, |shard| shard.hear(local));
    }

    /// Gives this CPU the cache `new`, and frees all of the one that it had. Returns whether a chunk
    /// became surplus.
    #[cold]
    fn discard_cache(&self, local: &mut Local, new: Cache) -> bool {
        let mut old = mem::replace(&mut local.cache, new);
        let mut surplus = false;
        // SAFETY: by *Stacked* the blocks are unused, and by *Rounded* they are known by their
        // class's length. `visit` allocated the table, which is not used again.
        unsafe {
            for class in SizeClass::first(old.classes()) {
                let Some(mut stack) = old.stack(class) else {
                    break;
                };
                stack.drain(usize::MAX, |blocks| {
                    surplus |= self.give_back(&mut local.owner, blocks, class.len())
                });
            }
            if let Some((table, len)) = old.table() {
                surplus |= self.give_back(&mut local.owner, &mut [table], len);
            }
        }
        surplus
    }

    /// Runs `f` on a shared heap. While there, it reports this CPU's counts, and gets it a new
    /// cache if the one that it has no longer suits.
    #[inline]
    fn visit<T>(
        &self,
        local: &mut Local,
        index: usize,
        f: impl FnOnce(&mut Local, &mut Heap<A>) -> T,
    ) -> T {
        let (result, cache) = self.shard(index).with(&self.cpus, |shard| {
            let result = f(local, &mut shard.heap);
            shard.hear(local);
            let size = shard.heap.nominal_size();
            if size > self.largest_shard.load(Relaxed) {
                self.largest_shard.fetch_max(size, Relaxed);
            }
            let share = self
                .wanted_share(local)
                .filter(|_| local.status != Status::Offline);
            (
                result,
                share.and_then(|share| new_cache(&mut shard.heap, share)),
            )
        });
        if let Some(cache) = cache {
            self.discard_cache(local, cache);
        }
        result
    }

    /// One CPU's share of the heap, a power of two, if this one's cache does not suit it.
    #[inline]
    fn wanted_share(&self, local: &Local) -> Option<usize> {
        let shards = if self.source.get().is_some() {
            SHARDS
        } else {
            1
        };
        let sharers = self
            .online
            .load(Relaxed)
            .div_ceil(shards)
            .max(MIN_SHARERS)
            .next_power_of_two();
        let share = (self.largest_shard.load(Relaxed) >> sharers.trailing_zeros()).min(MAX_SHARE);
        let made_for = local.cache.made_for();
        let suits = made_for / 2 <= share.max(Shape::MIN_HEAP) && share < 2 * made_for;
        (!suits).then(|| 1 << share.max(Shape::MIN_HEAP).ilog2())
    }
}

/// A cache for a CPU that has `share` of the heap, unless `heap` is nearly full.
#[cold]
fn new_cache(heap: &mut Heap<impl Advice>, share: usize) -> Option<Cache> {
    let shape = Shape::for_heap(share, THRIFTY_MAX);
    let layout = Layout::from_size_align(Cache::table_len(shape), CACHE_LINE).ok()?;
    let table = (!heap.is_nearly_full())
        .then(|| heap.allocate_with(layout, Effort::Usual))?
        .ok()?;
    // SAFETY: the block is new, and of the length asked for.
    Some(unsafe { Cache::new(table, shape, share) })
}

/// The alignment of a CPU's table, so that its busiest words share no line with another's block.
const CACHE_LINE: usize = 8 * GRANULE;

impl<A: Advice> super::Shard<A> {
    #[inline]
    fn hear(&mut self, local: &mut Local) {
        local.active |= local.allocations > 0;
        self.allocations += mem::take(&mut local.allocations);
    }
}

impl<C: Cpus, A: Advice + Send, S: Source + Sync> Shared for SmpHeap<C, A, S> {
    type Advice = A;

    const IS_ONE_HEAP: bool = false;

    #[inline]
    fn source(&self) -> Option<&dyn ChunkSource> {
        self.source.get()
    }

    fn with_state<T>(&self, f: impl FnOnce(&mut State) -> T) -> T {
        self.cpus
            .with_slot(|_| self.common.with(&self.cpus, |common| f(&mut common.state)))
    }

    fn with_home<T>(&self, f: impl FnOnce(&mut Heap<A>) -> T) -> T {
        self.with_local(|local| {
            self.shard(local.home.into())
                .with(&self.cpus, |shard| f(&mut shard.heap))
        })
    }

    fn find_in_heaps<T>(&self, mut f: impl FnMut(&mut Heap<A>) -> Option<T>) -> Option<T> {
        self.shards.iter().find_map(|shard| {
            self.cpus
                .with_slot(|_| shard.with(&self.cpus, |shard| f(&mut shard.heap)))
        })
    }

    fn drain_front(&self, reach: shared::Reach) {
        let drain = || self.with_local(|local| self.drain(local));
        match reach {
            shared::Reach::Idle => self.with_local(|local| {
                self.report(local);
                if !mem::take(&mut local.active) {
                    self.drain(local);
                }
            }),
            shared::Reach::Here => {
                self.drains.fetch_add(1, Relaxed);
                drain();
            }
            shared::Reach::Everywhere => {
                self.drains.fetch_add(1, Relaxed);
                self.cpus.on_each_cpu(&drain);
            }
        }
    }

    #[inline]
    fn allocate_block(&self, layout: Layout, zeroed: bool) -> Result<NonNull<u8>, AllocError> {
        when_checked!(crate::checked::allocate(self, layout, zeroed));
        if !zeroed {
            return self.allocate(layout);
        }
        let block = if layout.size() < 2 * PAGE {
            Unwiped::whole(self.allocate(layout)?)
        } else {
            self.allocate_unwiped(rounded(layout))?
        };
        // SAFETY: the block was allocated for at least this size.
        Ok(unsafe { block.wipe(layout.size()) })
    }

    #[inline]
    unsafe fn deallocate_block(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.deallocate(block, layout) }
    }
}

impl<C: Cpus, A: Advice + Send, S: Source + Sync> SmpHeap<C, A, S> {
    /// Allocates a block that is long enough for pages that are already zero to matter.
    #[inline(never)]
    fn allocate_unwiped(&self, layout: Layout) -> Result<Unwiped, AllocError> {
        let attempt = |heap: &mut Heap<A>, effort| heap.allocate_unwiped(layout, effort);
        self.with_local(|local| self.obtain(local, |_, heap| attempt(heap, Effort::Usual)))
            .or_else(|error| self.relieve(layout, error, attempt))
    }
}
