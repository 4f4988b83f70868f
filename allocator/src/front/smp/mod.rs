//! A heap for many CPUs.
//!
//! ```text
//!    CPU 0      CPU 1      CPU 2       each has a cache, paid for from one budget
//!      |          |          |         blocks move in batches, under a lock
//!   heap 0     heap 1     heap 2 ...   shared heaps: a CPU allocates from its home,
//!                                      and a block goes back to the one that owns its address
//! ```
//!
//! This file is the public face and the fast path. `requests` is the slow path, `exchange` moves
//! blocks between the caches and the shared heaps, `budget` sizes the caches and takes them back,
//! `marks` knows which blocks are live, `totals` sums the shared heaps, and `survey` looks at everything.
//!
//! # Invariants
//! - **Masked**: a lock is taken only inside `Cpus::with_slot`, and no other while a shared
//!   heap's is held. The exception is `freeze`, which takes them all, in one order.
//! - **Rounded**: the shared heaps know a block of up to [`THRIFTY_MAX`] by its class's length, so
//!   any CPU can cache it without a look at their maps.

mod budget;
mod exchange;
mod freeze;
mod local;
#[cfg(all(test, loom))]
mod loom;
mod marks;
mod requests;
mod survey;
mod totals;

use core::sync::atomic::Ordering::Relaxed;

use self::local::{Local, Status};
use self::totals::{Posted, Totals};
use super::methods::{shared_methods, view_methods};
use super::shared::{self, Shared, State, or_null};
use crate::base::*;
use crate::guard::{Guard, Hooks};
use crate::heap::{Arena, reallocate, report};
use crate::memory::deferred::Deferred;
use crate::memory::{Adopted, Advice, Atlas, Block, Orphans, Region, Spare, with_size};
use crate::platform::{AtomicUsize, Cpus, Lock, NoAdvice, NoSource, Source};

/// The number of shared heaps.
const SHARDS: usize = 8;

/// Regions go to one shared heap until it has this many bytes, and then to the next.
const SHARD_BYTES: usize = 16 << 20;

/// One shared heap.
struct Shard<A: Advice> {
    arena: Arena<A>,
    /// Allocations that CPUs have reported here. The heap's own count is of its batches' blocks.
    allocations: u64,
    posted: Posted,
}

/// What is shared, but by no one shard.
struct Common {
    state: State,
    /// The CPUs that have each shard as their seat.
    seats: [usize; SHARDS],
    adopted: Adopted,
}

/// A heap with a cache for each CPU: a `#[global_allocator]` that interrupt handlers may use.
///
/// Most calls are one push or pop inside [`Cpus::with_slot`], with no atomic operation. Blocks may
/// be freed on any CPU. A CPU with no slot yet works on the shared heaps directly.
///
/// There are eight shared heaps, and a CPU uses the free memory of them all before it asks a source.
/// Regions are dealt out to them: add a large region in parts to spread the CPUs' cache misses over
/// more locks, at the price that no block can span two parts.
///
/// All caches together hold at most an eighth of the heap, and one holds at most 6 MiB. A request
/// that is about to fail drains its own CPU's cache, and those that [`Cpus::for_each_slot`] reaches.
/// Any others drain at their CPU's next free. Sizes from 64 to 1,024 granules (1 to 16 KiB on a
/// 64-bit target) are rounded up to an eighth of a doubling.
///
/// In an NMI, only [`allocate_nowait`](Self::allocate_nowait) and
/// [`deallocate_nowait`](Self::deallocate_nowait) may be used.
pub struct SmpHeap<C, A: Advice = NoAdvice, S = NoSource> {
    cpus: C,
    source: S,
    /// Counts the calls on all CPUs to drain their caches. Like the next, it orders nothing.
    drains: AtomicUsize,
    /// The CPUs that are seated.
    online: AtomicUsize,
    deferred: Deferred,
    orphans: Orphans,
    totals: Totals,
    atlas: Atlas,
    common: Lock<Common>,
    shards: [Lock<Shard<A>>; SHARDS],
}

#[inline]
fn is_rounded(size: usize) -> bool {
    Guard::CACHES && SMALL_MAX < size && size <= THRIFTY_MAX
}

/// The layout by which the shared heaps know a block: see *Rounded*.
#[inline]
fn rounded(layout: Layout) -> Layout {
    match is_rounded(layout.size()) {
        // A class's length is valid at any alignment that one of its sizes is valid at.
        true => with_size(layout, medium_len(layout.size())).unwrap_or(layout),
        false => layout,
    }
}

impl<C: Cpus> SmpHeap<C> {
    /// A heap with no memory yet.
    pub const fn new(cpus: C) -> Self {
        Self::with_advice(cpus, NoAdvice)
    }
}

impl<C: Cpus, A: Advice + Send + Copy> SmpHeap<C, A> {
    /// A heap with no memory yet, that gives the idle pages of its regions to `advice`. Each shared
    /// heap gets a copy of it, so it is usually a reference.
    pub const fn with_advice(cpus: C, advice: A) -> Self {
        // SAFETY: there is no source to grant anything.
        unsafe { Self::with_parts(cpus, advice, NoSource) }
    }
}

impl<C: Cpus, S: Source + Sync> SmpHeap<C, NoAdvice, S> {
    /// A heap with no memory yet, that grows from `source`. Dropping it releases no chunks.
    pub const fn with_source(cpus: C, source: S) -> Self {
        // SAFETY: there is no advice to give.
        unsafe { Self::with_parts(cpus, NoAdvice, source) }
    }
}

impl<C: Cpus, A: Advice + Send + Copy, S: Source + Sync> SmpHeap<C, A, S> {
    /// [`with_advice`](SmpHeap::with_advice) and [`with_source`](SmpHeap::with_source) together.
    ///
    /// # Safety
    /// The advice must [govern](crate::PageAdvice#words) all memory that the source grants: it
    /// must be able to take those pages away and bring them back.
    pub const unsafe fn with_parts(cpus: C, advice: A, source: S) -> Self {
        const fn of<A: Advice>(advice: A) -> Lock<Shard<A>> {
            Lock::new(Shard {
                arena: Arena::new(advice),
                allocations: 0,
                posted: Posted::NOTHING,
            })
        }
        let a = advice;
        Self {
            cpus,
            source,
            drains: AtomicUsize::new(0),
            online: AtomicUsize::new(0),
            deferred: Deferred::new(),
            orphans: Orphans::new(),
            totals: Totals::new(),
            atlas: Atlas::new(),
            common: Lock::new(Common {
                state: State::new(),
                seats: [0; SHARDS],
                adopted: Adopted::NONE,
            }),
            shards: [of(a), of(a), of(a), of(a), of(a), of(a), of(a), of(a)],
        }
    }
}

impl<C: Cpus, A: Advice + Send, S: Source + Sync> SmpHeap<C, A, S> {
    /// Gives `region` to the first shared heap that is short of [`SHARD_BYTES`], or to the smallest.
    fn add(&self, region: Region) -> Result<(), RegionError> {
        let (mut index, mut smallest) = (0, (usize::MAX, 0));
        let refusal = self.find_in_arenas(|arena| {
            smallest = smallest.min((arena.engine.size().max(SHARD_BYTES - 1), index));
            index += 1;
            arena.engine.admits(&region).err()
        });
        refusal.map_or(Ok(()), Err)?;
        self.with_arena(smallest.1, |arena| arena.engine.add(region))
    }

    /// Runs `f` with this CPU's own state, if it has a slot.
    #[inline(always)]
    fn with_local<T>(&self, f: impl FnOnce(Option<&mut Local>) -> T) -> T {
        // SAFETY: by the contract of `Cpus` the slot is this call's alone.
        (self.cpus).with_slot(|slot| f(slot.map(|slot| unsafe { Local::of(slot) })))
    }

    /// Runs `f` on the state of each CPU that the platform can keep out of it.
    fn for_each_local(&self, f: impl Fn(&mut Local) + Sync) {
        // SAFETY: by the contract of `Cpus` the slot is this call's alone.
        (self.cpus).for_each_slot(&|slot| f(unsafe { Local::of(slot) }));
    }

    fn with_shard<T>(&self, index: usize, f: impl FnOnce(&mut Shard<A>) -> T) -> T {
        let and_post = |shard: &mut Shard<A>| (f(shard), shard.post(&self.totals)).0;
        (self.cpus).with_slot(|_| self.shard(index).with(&self.cpus, and_post))
    }

    #[inline]
    fn shard(&self, index: usize) -> &Lock<Shard<A>> {
        &self.shards[index % SHARDS]
    }

    #[inline]
    fn allocate_block(&self, layout: Layout) -> Tried<Block> {
        (self.allocate_cached(layout)).map_or_else(|| self.allocate_slow(layout), Ok)
    }

    #[inline(always)]
    fn allocate_cached(&self, layout: Layout) -> Option<Block> {
        self.with_local(|local| {
            let local = local?;
            let block = local.cache.pop_exact(layout)?;
            local.allocations = local.allocations.wrapping_add(1);
            Some(block)
        })
    }

    #[inline(always)]
    fn free_cached(&self, block: Block) -> Result<(), Block> {
        let is_current = |local: &&mut Local| local.drains == self.drains.load(Relaxed);
        self.with_local(|local| match local.filter(is_current) {
            Some(local) => local.cache.push_exact(block),
            None => Err(block),
        })
    }

    /// The entry for a block that is not small, or that the cache did not take.
    ///
    /// # Safety
    /// As for `GlobalAlloc::dealloc`.
    #[inline(never)]
    unsafe fn dealloc_slow(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise, and *Rounded*.
        self.free_slow(unsafe { Block::from_raw(block, rounded(layout)) });
    }

    fn take_resident(&self, layout: Layout) -> Option<Block> {
        let take = |index| self.with_shard(index, |it| it.take_resident(layout, &self.totals));
        (self.allocate_cached(layout)).or_else(|| (0..SHARDS).find_map(take))
    }

    /// As [`allocate_resident`](Self::allocate_resident), but it never waits, and does not use this
    /// CPU's cache. It may be called from anywhere, an NMI included.
    ///
    /// # Errors
    /// [`AllocError::Busy`] if a shared heap that might have had room was locked. It may be locked
    /// by the very code that was interrupted, so don't wait for it.
    pub fn allocate_nowait(&self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
        self.cpus.with_slot(|_| {
            let mut error = AllocError::NoRoom;
            for shard in &self.shards {
                let take = |shard: &mut Shard<A>| {
                    let block = shard.take_resident(layout, &self.totals);
                    block.inspect(|block| _ = self.chart(&shard.arena, block.addr(), true))
                };
                match shard.try_with(take) {
                    Some(Some(block)) => return Ok(block.into_raw()),
                    Some(None) => {}
                    None => error = AllocError::Busy,
                }
            }
            Err(error)
        })
    }

    /// Frees a block with no lock and no cache. It may be called from anywhere, an NMI included.
    /// The block is put aside, and is really freed by the next request that misses its cache.
    ///
    /// # Safety
    /// As for `GlobalAlloc::dealloc`.
    pub unsafe fn deallocate_nowait(&self, block: NonNull<u8>, layout: Layout) {
        if !self.admit(block.addr().get(), false) {
            return;
        }
        // SAFETY: the caller's promise, and *Rounded*.
        let mut block = unsafe { Block::from_raw(block, rounded(layout)) };
        block.wipe_from(0);
        let (addr, mut block, mut finding, mut was_busy) = (block.addr(), Some(block), None, false);
        // A guarded block is vetted and freed now, unless its heap may be one that is locked. Then
        // it has to be taken on trust until it is really freed.
        let mut try_in = |Shard { arena, .. }: &mut Shard<A>| {
            if let Some(block) = block.take_if(|_| arena.engine.owns(addr)) {
                arena.free_exact(block, true);
                finding = arena.engine.take_finding();
            }
        };
        for shard in self.shards.iter().filter(|_| !Guard::CACHES) {
            let tried = self.cpus.with_slot(|_| shard.try_with(&mut try_in));
            was_busy |= tried.is_none();
        }
        match block {
            Some(block) if Guard::CACHES || was_busy => self.deferred.push(block),
            Some(_) => Guard::report(Guard::stray(addr)),
            None => Guard::report(finding),
        }
    }

    /// Gives back all that this CPU has cached, and keeps it from caching more. Call it on a CPU
    /// that is going offline, or a thread that is ending. The CPU can still use the heap.
    pub fn cpu_offline(&self) {
        self.as_cpu(None, |mut cpu| {
            cpu.drain();
            if let Status::Seated(seat) = cpu.local.status {
                self.online.fetch_sub(1, Relaxed);
                self.common.with(&self.cpus, |common| {
                    common.seats[usize::from(seat) % SHARDS] -= 1
                });
            }
            cpu.local.status = Status::Offline;
        });
        shared::release_empty_chunks(self, Spare::Keep);
    }

    /// Lets this CPU cache again, after [`cpu_offline`](Self::cpu_offline). A CPU that starts for
    /// the first time need not call it.
    pub fn cpu_online(&self) {
        self.with_local(|local| {
            if let Some(local) = local.filter(|local| local.status == Status::Offline) {
                local.status = Status::New;
            }
        });
    }

    view_methods!();
    shared_methods!();
}

impl<A: Advice> Shard<A> {
    #[inline]
    fn post(&mut self, totals: &Totals) {
        totals.post(&mut self.posted, &self.arena);
    }

    fn take_resident(&mut self, layout: Layout, totals: &Totals) -> Option<Block> {
        let block = self.arena.allocate_resident(rounded(layout));
        self.post(totals);
        block.inspect(|_| self.allocations += 1)
    }
}

impl<C, A: Advice, S> fmt::Debug for SmpHeap<C, A, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SmpHeap")
            .field("online", &self.online.load(Relaxed))
            .finish_non_exhaustive()
    }
}

// SAFETY: a block is in one cache, one shared heap or one user's hands at a time. It is as long and
// as aligned as asked, and nothing here unwinds.
unsafe impl<C: Cpus, A: Advice + Send, S: Source + Sync> GlobalAlloc for SmpHeap<C, A, S> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match self.allocate_cached(layout) {
            Some(block) => shared::hand_out(self, block).as_ptr(),
            None => self.alloc_slow(layout),
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        or_null(self, Shared::allocate_zeroed(self, layout))
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !self.admit(block.addr(), true) {
            return;
        }
        // SAFETY: the caller's promise. The cache takes only small blocks, which are not rounded.
        // Any other comes back unused, and is made anew.
        unsafe {
            let mut block = Block::from_raw(NonNull::new_unchecked(block), layout);
            block.bury();
            let kept = self.free_cached(block);
            kept.unwrap_or_else(|block| self.dealloc_slow(block.into_raw(), layout));
        }
    }

    #[inline(never)]
    unsafe fn realloc(&self, given: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let Some(new) = with_size(layout, new_size).filter(|_| self.admit(given.addr(), true))
        else {
            return ptr::null_mut();
        };
        // SAFETY: the caller's promise, and *Rounded*.
        let mut block = unsafe { Block::from_raw(NonNull::new_unchecked(given), rounded(layout)) };
        // What it loses within its class is beyond the sight of `reallocate`.
        (new_size < layout.size()).then(|| block.wipe_from(new_size));
        shared::resized(self, given, reallocate(self, block, rounded(new)))
    }
}
