//! The frame allocator, for many CPUs and their interrupt handlers.
//!
//! The map has 17 locks. One is for the index, and each of the others, a *stripe*, is for the sections
//! whose number leaves that remainder. They are taken in that order.
//!
//! # Invariants
//! - **Striped**: who holds any lock may read the table, the stores' bounds and the epoch. Who holds
//!   a stripe has its sections alone, and who holds the index's lock has the index. Only with all
//!   the locks is there a `&mut FrameMap`.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use lock_api::{Mutex, RawMutex};

use super::audit::FrameStats;
use super::index::{CLAIMS, Epoch};
use super::map::{FrameMap, give_within};
use super::report::report_free;
use super::request::{FRAME_BYTES, FrameError, Request, Shape};
use super::roam::{Roamer, Sections, take_nearby};
use super::section::{SECTION_FRAMES, Section};
use super::table::{SECTION, Table};
use crate::base::*;
use crate::platform::{ChunkSource, Grant, Refused, Spin};

const STRIPES: usize = 16;

/// It has its cache line to itself, and the one that is fetched along with it.
#[repr(align(128))]
struct Apart<T>(T);

/// A [`FrameMap`] behind locks, so that CPUs seldom wait for each other. With a lock `R` that masks
/// interrupts, such as `runheap_arch::IrqSpin`, their handlers may use it too.
///
/// With a [direct map](FrameMap::set_direct_map) it is a [`ChunkSource`], from which a heap grows and
/// to which it gives chunks back. With the feature `x86_64`, a reference to it is that crate's
/// `FrameAllocator` and `FrameDeallocator`.
pub struct SharedFrames<'a, R = Spin> {
    index: Apart<Mutex<R, ()>>,
    stripes: [Apart<Mutex<R, ()>>; STRIPES],
    /// For each CPU, a frame of the section that it has claimed. It is only a hint.
    homes: [Apart<AtomicUsize>; CLAIMS],
    cpu_number: fn() -> usize,
    map: UnsafeCell<FrameMap<'a>>,
}

// SAFETY: by *Striped*, and a `FrameMap` may be sent.
unsafe impl<R: Sync> Sync for SharedFrames<'_, R> {}

impl<'a, R: RawMutex> SharedFrames<'a, R> {
    /// One with no frames, until [`init`](Self::init). `cpu_number` tells the CPUs apart, so that up to
    /// 16 can each work in a section of its own. It may give any number: `|| 0` is right, but slower.
    pub const fn new(cpu_number: fn() -> usize) -> Self {
        Self {
            index: Apart(Mutex::new(())),
            stripes: [const { Apart(Mutex::new(())) }; STRIPES],
            homes: [const { Apart(AtomicUsize::new(0)) }; CLAIMS],
            cpu_number,
            map: UnsafeCell::new(FrameMap::empty()),
        }
    }

    /// Gives it its frames.
    ///
    /// # Errors
    /// [`InUse`](FrameError::InUse), if it has had frames before.
    pub fn init(&self, map: FrameMap<'a>) -> Result<(), FrameError> {
        self.with_all(|old| {
            let is_first = old.sections.is_empty();
            is_first.then(|| *old = map).ok_or(FrameError::InUse)
        })
    }

    /// Its frames, for one owner again.
    pub fn into_inner(self) -> FrameMap<'a> {
        let mut map = self.map.into_inner();
        map.release_claims();
        map
    }

    /// The parts of the map that any lock lets one read.
    ///
    /// # Safety
    /// The caller holds a lock while it uses these.
    #[inline(always)]
    unsafe fn common(&self) -> (&Table<'a>, &Epoch) {
        // SAFETY: by *Striped*. No reference to the rest of the map is made.
        unsafe { (&(*self.map.get()).table, &(*self.map.get()).epoch) }
    }

    #[inline(always)]
    fn stripe(&self, number: u64) -> &Mutex<R, ()> {
        &self.stripes[(number % STRIPES as u64) as usize].0
    }

    /// # Safety
    /// The caller holds the stripe of this slot's section, and has no other reference to that.
    #[inline(always)]
    unsafe fn section(&self, slot: usize) -> Option<NonNull<Section>> {
        // SAFETY: by *Striped*.
        unsafe { &(*self.map.get()).sections }.pointer(slot)
    }

    /// Runs `f` on the section of the first of the `count` frames at `address`.
    #[inline(always)]
    fn in_section<T>(
        &self,
        address: u64,
        count: u64,
        f: impl FnOnce(&mut Section, &Epoch) -> Result<T, FrameError>,
    ) -> Result<T, FrameError> {
        let _held = self.stripe(address / FRAME_BYTES / SECTION).lock();
        // SAFETY: a lock is held.
        let (table, epoch) = unsafe { self.common() };
        let slot = table.locate(address, count)?;
        // SAFETY: that is the slot of the section whose stripe is held.
        let section = unsafe { self.section(slot).map(|mut it| it.as_mut()) };
        f(section.ok_or(FrameError::NotOwned)?, epoch)
    }

    fn with_index<T>(&self, f: impl FnOnce(&mut Roamer<'_, 'a, Striped<'_, 'a, R>>) -> T) -> T {
        let _held = self.index.0.lock();
        // SAFETY: the index's lock is held.
        let ((table, epoch), index) = unsafe { (self.common(), &mut (*self.map.get()).index) };
        let sections = Striped {
            frames: self,
            table,
        };
        f(&mut Roamer {
            table,
            index,
            epoch,
            sections,
        })
    }

    fn with_all<T>(&self, f: impl FnOnce(&mut FrameMap<'a>) -> T) -> T {
        /// Unlocks the last lock first, as one that masks interrupts needs.
        struct Reversed<G>([Option<G>; STRIPES]);
        impl<G> Drop for Reversed<G> {
            fn drop(&mut self) {
                self.0.iter_mut().rev().for_each(|guard| *guard = None);
            }
        }
        let _index = self.index.0.lock();
        let _stripes = Reversed(self.stripes.each_ref().map(|it| Some(it.0.lock())));
        // SAFETY: all the locks are held.
        f(unsafe { &mut *self.map.get() })
    }

    /// [`FrameMap::allocate`].
    ///
    /// # Errors
    /// [`NoRoom`](FrameError::NoRoom) only if no free frames fit, or
    /// [`Malformed`](FrameError::Malformed).
    #[inline]
    pub fn allocate(&self, request: Request) -> Result<u64, FrameError> {
        let cpu = (self.cpu_number)() % CLAIMS;
        let shape = request.small().filter(|_| !request.is_limited());
        if let Some(shape) = shape {
            let home = self.homes[cpu].0.load(Relaxed) as u64;
            let taken = self.in_section(home.wrapping_mul(FRAME_BYTES), 1, |section, epoch| {
                let offset = section
                    .listing
                    .is_claimed
                    .then(|| take_nearby(section, shape, epoch));
                offset.flatten().ok_or(FrameError::NoRoom)
            });
            if let Ok(offset) = taken {
                return Ok((home - home % SECTION + offset as u64) * FRAME_BYTES);
            }
        }
        self.search(cpu, request, shape)
    }

    #[cold]
    fn search(
        &self,
        cpu: usize,
        request: Request,
        shape: Option<Shape>,
    ) -> Result<u64, FrameError> {
        let found = shape.and_then(|shape| {
            self.with_index(|roamer| {
                let found = roamer.roam(cpu, shape, request.limit);
                found.or_else(|| roamer.in_lowest(shape, request.limit))
            })
        });
        // Frames may have come and gone meanwhile, so only a search with all the locks can refuse.
        let frame = found.map_or_else(|| self.with_all(|map| map.search(cpu, request)), Ok)?;
        if shape.is_some() {
            self.homes[cpu].0.store(frame as usize, Relaxed);
        }
        Ok(frame * FRAME_BYTES)
    }

    /// [`FrameMap::free`].
    ///
    /// # Errors
    /// [`AlreadyFree`](FrameError::AlreadyFree), [`NotOwned`](FrameError::NotOwned) or
    /// [`Malformed`](FrameError::Malformed). Then none of the frames is freed.
    ///
    /// # Safety
    /// If the frames are all allocated, nothing may use them again.
    #[inline]
    pub unsafe fn free(&self, address: u64, count: u64) -> Result<(), FrameError> {
        let offset = (address / FRAME_BYTES % SECTION) as usize;
        if count > (SECTION_FRAMES - offset) as u64 {
            // SAFETY: the caller's promise.
            return self.with_all(|map| unsafe { map.free(address, count) });
        }
        if self.in_section(address, count, |it, _| {
            give_within(it, offset, count as usize)
        })? {
            self.list(address / FRAME_BYTES / SECTION);
        }
        Ok(())
    }

    #[inline(never)]
    fn list(&self, number: u64) {
        // A section never goes, but its slot may have changed.
        self.with_index(|roamer| roamer.list(roamer.table.slots_below(number)));
    }

    /// [`FrameMap::allocate_at`].
    ///
    /// # Errors
    /// As there.
    pub fn allocate_at(&self, address: u64, count: u64) -> Result<(), FrameError> {
        self.with_all(|map| map.allocate_at(address, count))
    }

    /// [`FrameMap::add`].
    ///
    /// # Errors
    /// As there.
    ///
    /// # Safety
    /// Nothing else may use the frames that are new to the map.
    pub unsafe fn add(&self, range: Range<u64>) -> Result<(), FrameError> {
        // SAFETY: the caller's promise.
        self.with_all(|map| unsafe { map.add(range) })
    }

    /// [`FrameMap::reserve`].
    ///
    /// # Errors
    /// As there.
    pub fn reserve(&self, range: Range<u64>) -> Result<(), FrameError> {
        self.with_all(|map| map.reserve(range))
    }

    /// [`FrameMap::move_to`].
    ///
    /// # Errors
    /// As there.
    pub fn move_to(&self, memory: &'a mut [MaybeUninit<u8>]) -> Result<(), FrameError> {
        self.with_all(|map| map.move_to(memory))
    }

    /// [`FrameMap::take_region`].
    pub fn take_region(&self, bytes: usize) -> Option<&'a mut [MaybeUninit<u8>]> {
        self.with_all(|map| map.take_region(bytes))
    }

    /// [`FrameMap::report_free`]. No lock is held during a report, and its frames, which are at most
    /// 32 MiB, can't be allocated.
    pub fn report_free(&self, report: impl FnMut(Range<u64>) -> Result<(), Refused>) -> u64 {
        report_free(|step| self.with_all(step), report)
    }

    /// [`FrameMap::stats`], with all the locks held.
    pub fn stats(&self) -> FrameStats {
        self.with_all(|map| map.stats())
    }

    /// [`FrameMap::check`], with all the locks held.
    ///
    /// # Errors
    /// As there.
    pub fn check(&self) -> Result<(), Corruption> {
        self.with_all(|map| map.audit(true))
    }
}

/// The sections, for one who holds the index's lock.
struct Striped<'s, 'a, R> {
    frames: &'s SharedFrames<'a, R>,
    table: &'s Table<'a>,
}

impl<R: RawMutex> Sections for Striped<'_, '_, R> {
    #[inline]
    fn with<T>(&mut self, slot: usize, f: impl FnOnce(&mut Section) -> T) -> T {
        let _held = self.frames.stripe(self.table.numbers[slot]).lock();
        // SAFETY: that is its stripe.
        let section = unsafe { self.frames.section(slot).map(|mut it| it.as_mut()) };
        f(section.expect("each number has a section"))
    }
}

// SAFETY: a grant is frames that were free and are now allocated, which `set_direct_map`'s caller
// has made valid at that address. The map is never replaced once it has had frames.
unsafe impl<R: RawMutex> ChunkSource for SharedFrames<'static, R> {
    fn grow(&self, min_len: usize, wanted_len: usize) -> Option<Grant> {
        let halved = |&len: &usize| (len > min_len).then(|| (len / 2).max(min_len));
        let mut lens = iter::successors(Some(wanted_len.max(min_len).max(1)), halved);
        lens.find_map(|len| {
            let len = len.max(1).checked_next_multiple_of(FRAME_BYTES as usize)?;
            Some(Grant::new(self.with_all(|map| map.take_mapped(len))?, len))
        })
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>) {
        self.with_all(|map| {
            let address = chunk.addr().get().wrapping_sub(map.direct_map.unwrap_or(0));
            // SAFETY: the caller gives up a grant, which is these frames.
            let _ = unsafe { map.free(address as u64, chunk.len() as u64 / FRAME_BYTES) };
        });
    }

    fn caller(&self) -> usize {
        0
    }

    fn is_reentrant(&self) -> bool {
        true
    }
}

impl<R> fmt::Debug for SharedFrames<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedFrames").finish_non_exhaustive()
    }
}
