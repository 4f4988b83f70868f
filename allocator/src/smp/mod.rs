//! A heap for many CPUs.
//!
//! ```text
//!    CPU 0      CPU 1      CPU 2       each has a cache that no other CPU touches
//!      |          |          |         blocks move in batches, under a lock
//!   heap 0     heap 1     heap 2 ...   shared heaps: a CPU allocates from its home,
//!                                      and a block goes back to the one that owns its address
//! ```
//!
//! This file is the public face and the fast path. `exchange` moves blocks between the caches and
//! the shared heaps, and `survey` looks at all of them.
//!
//! # Invariants
//! - **Masked**: a lock is taken only inside `Cpus::with_slot`, and only one at a time. The
//!   exception is `freeze`, which takes them all, in one order.
//! - **Rounded**: the shared heaps know a block of up to [`THRIFTY_MAX`] by its class's length, so
//!   any CPU can cache it without a look at their maps.

#[cfg(feature = "checked")]
mod checked;
mod cpus;
mod deferred;
mod exchange;
mod freeze;
mod local;
mod lock;
#[cfg(all(test, loom))]
mod loom;
mod resize;
mod survey;
mod sync;

use core::alloc::{GlobalAlloc, Layout};
use core::fmt;
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;

pub use self::cpus::{CpuSlot, Cpus};
use self::deferred::Deferred;
use self::local::{Local, Status};
use self::lock::Lock;
use self::sync::AtomicUsize;
use crate::advice::{Advice, NoAdvice};
use crate::class::{SMALL_MAX, SizeClass, THRIFTY_MAX};
use crate::error::{AllocError, RegionError};
use crate::heap::Heap;
use crate::shared::{Shared, State, shared_methods};
use crate::source::{NoSource, Source};

/// The number of shared heaps.
const SHARDS: usize = 8;

/// Regions go to one shared heap until it has this many bytes, and then to the next.
const SHARD_BYTES: usize = 16 << 20;

/// One shared heap.
struct Shard<A: Advice> {
    heap: Heap<A>,
    /// Allocations that CPUs have reported here. The heap's own count is of its batches' blocks.
    allocations: u64,
}

/// What is shared, but by no one shard.
struct Common {
    state: State,
    /// The CPUs that were given each shard as their home.
    seats: [usize; SHARDS],
}

/// A heap with a cache for each CPU: a `#[global_allocator]` that interrupt handlers may use.
///
/// Most calls are one push or pop inside [`Cpus::with_slot`], with no atomic operation. Blocks may
/// be freed on any CPU. A CPU with no slot yet works on the shared heaps directly.
///
/// There are eight shared heaps. With a source, each grows on its own, so CPUs rarely meet.
/// Without one, regions are dealt out to them: add a large region in parts to spread the CPUs, at
/// the price that no block can span two parts.
///
/// A CPU's cache holds at most 6 MiB, and at most a quarter of its share of the heap (three
/// quarters, of a share under 512 KiB). That is the most it can strand: a request that is about to
/// fail drains its own CPU's cache, and the others drain theirs at their next free. Sizes from 64
/// to 1,024 granules (1 to 16 KiB on a 64-bit target) are rounded up to an eighth of a doubling.
///
/// In an NMI, only [`allocate_nowait`](Self::allocate_nowait) and
/// [`deallocate_nowait`](Self::deallocate_nowait) may be used.
pub struct SmpHeap<C, A: Advice = NoAdvice, S = NoSource> {
    cpus: C,
    source: S,
    /// Counts the calls on all CPUs to drain their caches. Like the next two, it orders nothing.
    drains: AtomicUsize,
    /// The CPUs that are seated.
    online: AtomicUsize,
    /// The greatest size that a shard has had, for policy's sake.
    largest_shard: AtomicUsize,
    deferred: Deferred,
    common: Lock<Common>,
    shards: [Lock<Shard<A>>; SHARDS],
}

#[inline]
fn is_rounded(size: usize) -> bool {
    SMALL_MAX < size && size <= THRIFTY_MAX
}

/// The layout by which the shared heaps know a block: see *Rounded*.
#[inline]
fn rounded(layout: Layout) -> Layout {
    if is_rounded(layout.size()) {
        // The class's length is under the next power of two, so it is valid at any alignment that
        // the size is valid at.
        Layout::from_size_align(SizeClass::medium(layout.size()).len(), layout.align())
            .unwrap_or(layout)
    } else {
        layout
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
    /// The advice must govern all memory that the source grants.
    pub const unsafe fn with_parts(cpus: C, advice: A, source: S) -> Self {
        let mut shards = [const { MaybeUninit::uninit() }; SHARDS];
        let mut index = 0;
        while index < SHARDS {
            shards[index].write(Lock::new(Shard {
                heap: Heap::with_advice(advice),
                allocations: 0,
            }));
            index += 1;
        }
        Self {
            cpus,
            source,
            drains: AtomicUsize::new(0),
            online: AtomicUsize::new(0),
            largest_shard: AtomicUsize::new(0),
            deferred: Deferred::new(),
            common: Lock::new(Common {
                state: State::new(),
                seats: [0; SHARDS],
            }),
            // SAFETY: the loop wrote every element, and `MaybeUninit` drops nothing.
            shards: unsafe { shards.as_ptr().cast::<[Lock<Shard<A>>; SHARDS]>().read() },
        }
    }
}

impl<C: Cpus, A: Advice + Send, S: Source + Sync> SmpHeap<C, A, S> {
    /// Gives the heap a region: see [`Heap::add_region`].
    ///
    /// # Errors
    /// As for `Heap::add_region`.
    ///
    /// # Safety
    /// As for `Heap::add_region`.
    pub unsafe fn add_region(&self, start: *mut u8, len: usize) -> Result<(), RegionError> {
        // SAFETY: the caller's promise.
        self.deal_region(start, len, |heap| unsafe { heap.add_region(start, len) })
    }

    /// Gives the heap a region that is all zero: see [`Heap::add_zeroed_region`].
    ///
    /// # Errors
    /// As for `Heap::add_region`.
    ///
    /// # Safety
    /// As for `Heap::add_zeroed_region`.
    pub unsafe fn add_zeroed_region(&self, start: *mut u8, len: usize) -> Result<(), RegionError> {
        // SAFETY: the caller's promise.
        self.deal_region(start, len, |heap| unsafe {
            heap.add_zeroed_region(start, len)
        })
    }

    fn deal_region(
        &self,
        start: *mut u8,
        len: usize,
        add: impl FnOnce(&mut Heap<A>) -> Result<(), RegionError>,
    ) -> Result<(), RegionError> {
        let (mut index, mut smallest) = (0, (usize::MAX, 0));
        let refusal = self.find_in_heaps(|heap| {
            smallest = smallest.min((
                if heap.size() < SHARD_BYTES {
                    0
                } else {
                    heap.size()
                },
                index,
            ));
            index += 1;
            heap.admits(start, len).err()
        });
        refusal.map_or_else(
            || {
                self.cpus.with_slot(|_| {
                    self.shard(smallest.1)
                        .with(&self.cpus, |shard| add(&mut shard.heap))
                })
            },
            Err,
        )
    }

    /// Runs `f` with this CPU's own state, which is a blank one if it has no slot.
    #[inline]
    fn with_local<T>(&self, f: impl FnOnce(&mut Local) -> T) -> T {
        self.cpus.with_slot(|slot| {
            let mut blank = None;
            // SAFETY: by the contract of `Cpus` the slot is this call's alone, and `f` never comes
            // back here.
            f(slot.map_or_else(
                || blank.insert(Local::OFFLINE),
                |slot| unsafe { &mut *slot.get() },
            ))
        })
    }

    #[inline]
    fn shard(&self, index: usize) -> &Lock<Shard<A>> {
        &self.shards[index % SHARDS]
    }

    /// Allocates as `GlobalAlloc::alloc` does, but says why it failed, and accepts a size of zero.
    /// The block is freed with `GlobalAlloc::dealloc`.
    ///
    /// # Errors
    /// If there is no room after growing, evicting and the hook, or the platform refuses pages.
    #[inline]
    pub fn allocate(&self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
        when_checked!(crate::checked::allocate(self, layout, false));
        match self.allocate_cached(layout) {
            Some(block) => Ok(block),
            None => self.allocate_uncached(layout),
        }
    }

    #[inline]
    fn allocate_cached(&self, layout: Layout) -> Option<NonNull<u8>> {
        let class = SizeClass::small(layout.size());
        // SAFETY: by the contract of `Cpus` the slot is this call's alone, and the cache serves the
        // class.
        self.cpus.with_slot(|slot| unsafe {
            let local = &mut *slot?.get();
            local
                .cache
                .serves_small(class)
                .then(|| local.pop(class, layout.align()))?
        })
    }

    /// # Safety
    /// `block` must be a live block of this heap, of `layout`.
    #[inline]
    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        when_checked!(
            // SAFETY: the caller's promise.
            unsafe { crate::checked::deallocate(self, block, layout) }
        );
        let class = SizeClass::small(layout.size());
        // SAFETY: by the contract of `Cpus` the slot is this call's alone. The cache serves the
        // class, and by *Charged* the block is long enough for it.
        let cached = self.cpus.with_slot(|slot| unsafe {
            slot.map(|slot| &mut *slot.get()).is_some_and(|local| {
                local.cache.serves_small(class)
                    && local.drains == self.drains.load(Relaxed)
                    && local.cache.push(class, block)
            })
        });
        if !cached {
            // SAFETY: the caller's promise.
            unsafe { self.deallocate_uncached(block, layout.size()) }
        }
    }

    /// Allocates from what is at hand. It never grows, advises, evicts or calls the hook, so the
    /// code behind a source or a hook can depend on it. Advice may not: it runs under a lock.
    ///
    /// # Errors
    /// If no block in this CPU's cache, and no free run with resident pages, fits.
    pub fn allocate_resident(&self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
        when_checked!(self.allocate_resident_checked(layout));
        let block = self.allocate_cached(layout).or_else(|| {
            self.cpus.with_slot(|_| {
                self.shards
                    .iter()
                    .find_map(|shard| shard.with(&self.cpus, |shard| shard.take_resident(layout)))
            })
        });
        block
            .ok_or(AllocError::NoRoom)
            .inspect_err(|_| self.with_home(Heap::count_failure))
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
                match shard.try_with(|shard| shard.take_resident(layout)) {
                    Some(Some(block)) => return Ok(block),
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
        when_checked!(
            // SAFETY: the caller's promise.
            unsafe { self.deallocate_nowait_checked(block, layout) }
        );
        // SAFETY: the caller's promise.
        unsafe { self.deferred.push(block, rounded(layout).size()) }
    }

    /// Gives back all that this CPU has cached, and keeps it from caching more. Call it on a CPU
    /// that is going offline, or a thread that is ending. The CPU can still use the heap.
    pub fn cpu_offline(&self) {
        self.with_local(|local| {
            self.drain(local);
            if let Status::Seated(seat) = local.status {
                self.online.fetch_sub(1, Relaxed);
                self.common.with(&self.cpus, |common| {
                    common.seats[usize::from(seat) % SHARDS] -= 1
                });
            }
            local.status = Status::Offline;
        });
        crate::shared::release_empty_chunks(self, crate::source::Spare::Keep);
    }

    /// Lets this CPU cache again, after [`cpu_offline`](Self::cpu_offline). A CPU that starts for
    /// the first time need not call it.
    pub fn cpu_online(&self) {
        self.with_local(|local| {
            if local.status == Status::Offline {
                local.status = Status::New;
            }
        });
    }

    shared_methods!();
}

impl<A: Advice> Shard<A> {
    fn take_resident(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        when_checked!(
            self.heap
                .take_resident_guarded(layout)
                .inspect(|_| self.allocations += 1)
        );
        let block = self.heap.take_resident(rounded(layout))?;
        self.allocations += 1;
        Some(block)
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
        when_checked!(
            self.allocate(layout)
                .map_or(ptr::null_mut(), NonNull::as_ptr)
        );
        match self.allocate_cached(layout) {
            Some(block) => block.as_ptr(),
            None => self.alloc_uncached(layout),
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.allocate_block(layout, true)
            .map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.deallocate(NonNull::new_unchecked(block), layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        when_checked!(
            // SAFETY: the caller's promise.
            unsafe {
                crate::checked::reallocate(self, NonNull::new_unchecked(block), layout, new_size)
                    .map_or(ptr::null_mut(), NonNull::as_ptr)
            }
        );
        // SAFETY: the caller's promise.
        unsafe { self.reallocate(NonNull::new_unchecked(block), layout, new_size) }
            .map_or(ptr::null_mut(), NonNull::as_ptr)
    }
}
