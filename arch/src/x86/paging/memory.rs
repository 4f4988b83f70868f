//! The lock around the page tables, and the traits that a heap and a kernel use them through.

use core::ops::Range;
use core::ptr::{self, NonNull};

use runheap::{ChunkSource, Contents, Grant, PageAdvice, Refused};
use spin::mutex::SpinMutex;
use x86_64::VirtAddr;
use x86_64::instructions::interrupts;
use x86_64::structures::paging::frame::PhysFrameRange;
use x86_64::structures::paging::mapper::MapToError;
use x86_64::structures::paging::page::PageRange;
use x86_64::structures::paging::{
    FrameAllocator, FrameDeallocator, Mapper, Page, PageTableFlags, PhysFrame, Size4KiB, Translate,
};

use super::cpus::{SHOOTDOWN, initial_apic_id};
use super::tables::Tables;
use super::{PAGE_BYTES, host_page};

/// The most that a grant holds beyond need. Pages that were never used are never made volatile, so
/// their frames are out of the kernel's reach.
const MAX_SPARE_BYTES: u64 = 8 << 20;

/// Tells a hypervisor about frames whose contents nothing needs, as a [`Balloon`](super::Balloon)
/// does.
///
/// # Safety
/// Once `report` has returned, with any result, the frames must keep what is written to them. It
/// must not unwind.
pub unsafe trait FrameReporter {
    /// Lets the host drop the memory behind `frames`.
    ///
    /// # Errors
    /// If the host could not be told.
    ///
    /// # Safety
    /// Nothing may need the frames' contents, or touch them until this returns.
    unsafe fn report(&mut self, frames: &[PhysFrameRange]) -> Result<(), Refused>;

    /// The size of the host's pages: a power of two from 4 KiB to 2 MiB. A host drops only whole
    /// ones, so this crate reports only ranges that are aligned to it.
    fn host_page_bytes(&self) -> usize {
        PAGE_BYTES as usize
    }
}

/// A kernel's page tables and frame allocator, and an area of addresses for heaps. A reference to
/// it is a heap's [`PageAdvice`] and [`ChunkSource`], and the kernel's `FrameAllocator`.
///
/// As advice, it [governs](PageAdvice#words) the pages that it has mapped in that area, and no
/// others. One that the heap has given up is *volatile*: it keeps its frame until the kernel's
/// frame allocator runs out.
///
/// ```no_run
/// use runheap::{LockedHeap, Spin};
/// use runheap_arch::paging::PagedMemory;
/// use x86_64::{VirtAddr, structures::paging::OffsetPageTable};
/// # use x86_64::structures::paging::{FrameAllocator, PhysFrame, Size4KiB};
/// # struct MyFrames;
/// # unsafe impl FrameAllocator<Size4KiB> for MyFrames {
/// #     fn allocate_frame(&mut self) -> Option<PhysFrame> { None }
/// # }
///
/// type Memory = PagedMemory<OffsetPageTable<'static>, MyFrames>;
/// static MEMORY: Memory = Memory::new();
/// #[global_allocator]
/// static HEAP: LockedHeap<Spin, &Memory, &Memory> =
///     // SAFETY: `MEMORY` governs the pages that it maps.
///     unsafe { LockedHeap::with_parts(&MEMORY, &MEMORY) };
///
/// fn init_heap(mapper: OffsetPageTable<'static>, frames: MyFrames) {
///     // SAFETY: these are the active tables, and nothing else uses these addresses.
///     unsafe { MEMORY.init(mapper, frames, VirtAddr::new(0x4000_0000_0000), 1 << 40) };
/// }
/// ```
///
/// Any CPU may call it, from an interrupt handler too: it masks interrupts while it holds its
/// lock. A heap's lock is taken before this one, so the mapper and the frame allocator must not use
/// a heap that uses this. Until [`init`](Self::init), it refuses everything.
pub struct PagedMemory<M, F> {
    tables: SpinMutex<Option<Tables<M, F>>>,
    flush: fn(PageRange),
    relax: fn(),
    caller: fn() -> usize,
}

impl<M, F> Default for PagedMemory<M, F> {
    fn default() -> Self {
        Self::new()
    }
}

impl<M, F> PagedMemory<M, F> {
    /// For a kernel with one CPU, or with any number that the feature `boot` started.
    pub const fn new() -> Self {
        Self::with_shootdown(SHOOTDOWN.0, SHOOTDOWN.1)
    }

    /// For a kernel that starts its own CPUs, or uses PCIDs.
    ///
    /// `flush` returns once no TLB holds any of the pages. `relax` is called over and over by a
    /// CPU that waits for the lock. Both run with interrupts masked, so `relax` has to serve the
    /// flushes that the lock's holder asks for. Neither may unwind, or use this or its heaps.
    pub const fn with_shootdown(flush: fn(PageRange), relax: fn()) -> Self {
        Self {
            tables: SpinMutex::new(None),
            flush,
            relax,
            caller: initial_apic_id,
        }
    }

    /// Sets the source's [`caller`](ChunkSource::caller), which is the CPU's APIC id by default. A
    /// kernel that preempts its tasks names the task here: otherwise one that is preempted within
    /// the pressure hook keeps the next task on that CPU from calling it. It must not unwind.
    #[must_use]
    pub const fn with_caller(mut self, caller: fn() -> usize) -> Self {
        self.caller = caller;
        self
    }

    fn locked<T>(&self, f: impl FnOnce(&mut Option<Tables<M, F>>) -> T) -> T {
        interrupts::without_interrupts(|| {
            loop {
                if !self.tables.is_locked()
                    && let Some(mut tables) = self.tables.try_lock()
                {
                    break f(&mut tables);
                }
                (self.relax)();
            }
        })
    }

    fn with<T>(&self, f: impl FnOnce(&mut Tables<M, F>) -> Option<T>) -> Option<T> {
        self.locked(|tables| f(tables.as_mut()?))
    }
}

impl<M: Mapper<Size4KiB> + Translate, F: FrameAllocator<Size4KiB>> PagedMemory<M, F> {
    /// Hands over the tables and the frames, and the `len` bytes of addresses at `start`. Only
    /// addresses that are used cost anything, so give many times as many as there is RAM.
    ///
    /// # Panics
    /// If it has been called before, or the area is not whole pages at canonical addresses above 0.
    ///
    /// # Safety
    /// - Nothing is mapped in the area, and nothing else ever maps there.
    /// - What `mapper` maps in the area is seen wherever a heap's blocks are used.
    /// - The mapper, the frame allocator, and the functions that this was built with never unwind,
    ///   and never use a heap that uses this. Those of [`with_shootdown`](Self::with_shootdown) do
    ///   as it says. After [`new`](Self::new) without `boot`, only one CPU and one PCID use the area.
    pub unsafe fn init(&self, mapper: M, frames: F, start: VirtAddr, len: u64) {
        let start = start.as_u64();
        let is_one_half = |end: &u64| (end - 1) >> 47 == start >> 47;
        let end = (start.checked_add(len))
            .filter(|_| start > 0 && (start | len).is_multiple_of(PAGE_BYTES))
            .filter(is_one_half)
            .expect("the area must be whole pages at canonical addresses above 0");
        let is_first = self.locked(|tables| {
            let is_first = tables.is_none();
            // SAFETY: the caller's promise.
            tables.get_or_insert_with(|| unsafe {
                Tables::new(mapper, frames, start..end, self.flush)
            });
            is_first
        });
        assert!(is_first, "`init` was called twice");
    }

    /// Sets strict mode, in which any touch of a page that turns volatile from now on faults. It
    /// costs a flush of the TLBs for each advice call. Before `init` this does nothing.
    ///
    /// A handler tells such a fault by [`is_use_after_free`](super::is_use_after_free).
    pub fn set_strict(&self, strict: bool) {
        self.locked(|tables| tables.iter_mut().for_each(|it| it.strict = strict));
    }

    /// Maps at least `len` bytes of the area for good: a region for a heap that takes this as its
    /// advice, and has no source. Returns `None` if frames or addresses are short.
    pub fn map_region(&self, len: usize) -> Option<NonNull<[u8]>> {
        self.grant(len, len)
    }

    fn grant(&self, min_len: usize, wanted_len: usize) -> Option<NonNull<[u8]>> {
        let least = (min_len.max(1) as u64).checked_next_multiple_of(PAGE_BYTES)?;
        // A whole number of such requests, so that more of the same leave no tail.
        let wanted = ((wanted_len as u64).min(MAX_SPARE_BYTES) / least).max(1) * least;
        let range = self.with(|tables| tables.grant(least, wanted))?;
        let start = NonNull::new(ptr::with_exposed_provenance_mut(range.start as usize))?;
        let len = (range.end - range.start) as usize;
        Some(NonNull::slice_from_raw_parts(start, len))
    }

    /// How many frames could be taken from volatile pages now.
    pub fn reclaimable_frames(&self) -> usize {
        self.with(|tables| Some(tables.reclaimable_frames()))
            .unwrap_or(0)
    }

    /// Moves up to `frames` frames from volatile pages to the kernel's own frame allocator, and
    /// returns how many. Code that allocates its frames through this type never needs to.
    pub fn reclaim(&self, frames: usize) -> usize
    where
        F: FrameDeallocator<Size4KiB>,
    {
        let one = |tables: &mut Tables<M, F>| {
            let frame = tables.take_volatile_frame()?;
            // SAFETY: the frame came from this allocator, and no page leads to it any more.
            unsafe { tables.supply.frames.deallocate_frame(frame) };
            Some(())
        };
        (0..frames).map_while(|_| self.with(one)).count()
    }

    /// Tells the host about the frames of volatile pages that it has not heard of, and returns
    /// their bytes. The pages keep their frames. Call it after a heap's `purge` or `decay`.
    ///
    /// A frame waits, and is not counted, until all frames in its
    /// [page of the host's](FrameReporter::host_page_bytes) belong to neighbouring volatile pages.
    ///
    /// It holds the lock for at most 16 MiB at a time. If `reporter` refuses, it stops, and the
    /// next call tries the rest again.
    pub fn report_to(&self, reporter: &mut impl FrameReporter) -> usize {
        let mut ahead = self.with(|tables| Some(tables.used())).unwrap_or_default();
        let (mut frames, page) = (0, host_page(reporter.host_page_bytes()));
        // SAFETY: nothing touches a volatile page, and under the lock none can stop being one.
        let mut report = |frames: &[PhysFrameRange]| unsafe { reporter.report(frames) };
        while !ahead.is_empty()
            && let Some(more) =
                self.with(|tables| tables.report_some(&mut ahead, page, &mut report).ok())
        {
            frames += more;
        }
        frames * PAGE_BYTES as usize
    }

    /// `Mapper::map_to`, with frames for new tables taken from volatile pages if need be.
    ///
    /// # Errors
    /// As for `Mapper::map_to`. Before `init`, there are no frames.
    ///
    /// # Safety
    /// As for `Mapper::map_to`, and `page` must be outside the area.
    pub unsafe fn map_to(
        &self,
        page: Page,
        frame: PhysFrame,
        flags: PageTableFlags,
    ) -> Result<(), MapToError<Size4KiB>> {
        // SAFETY: the caller's promise.
        self.with(|tables| Some(unsafe { tables.map(page, frame, flags) }))
            .unwrap_or(Err(MapToError::FrameAllocationFailed))
    }

    /// Lends the mapper and the frame allocator to `f`, under the lock: if `f` uses this or its
    /// heaps, it may wait for ever. Returns `None` before `init`.
    ///
    /// # Safety
    /// `f` must leave the area's entries alone, and must not replace the mapper.
    pub unsafe fn with_parts<T>(&self, f: impl FnOnce(&mut M, &mut F) -> T) -> Option<T> {
        self.with(|tables| Some(f(&mut tables.mapper, &mut tables.supply.frames)))
    }

    /// Runs `f` on the addresses of `pages`, if they were ever mapped in the area.
    fn with_range(
        &self,
        pages: NonNull<[u8]>,
        f: impl FnOnce(&mut Tables<M, F>, Range<u64>) -> bool,
    ) -> Result<(), Refused> {
        let start = pages.addr().get() as u64;
        let end = start + pages.len() as u64;
        let done = self.with(|tables| {
            let used = tables.used();
            (used.start <= start && end <= used.end && f(tables, start..end)).then_some(())
        });
        done.ok_or(Refused)
    }
}

// SAFETY: only a page that is marked volatile loses its frame or its access. `commit` gives every
// page a frame, or leaves them all volatile.
unsafe impl<M, F> PageAdvice for PagedMemory<M, F>
where
    M: Mapper<Size4KiB> + Translate,
    F: FrameAllocator<Size4KiB>,
{
    fn page_size(&self) -> usize {
        PAGE_BYTES as usize
    }

    unsafe fn make_volatile(&self, pages: NonNull<[u8]>) -> Result<(), Refused> {
        self.with_range(pages, |tables, range| {
            // SAFETY: the range is in the area, and the caller will not touch it.
            unsafe { tables.retire(range) };
            true
        })
    }

    unsafe fn make_non_volatile(&self, pages: NonNull<[u8]>) -> Result<Contents, Refused> {
        self.with_range(pages, |tables, range| {
            // SAFETY: the range is in the area, and the caller says that it is volatile.
            unsafe { tables.commit(range.clone(), range.end) == range.end }
        })?;
        // A balloon promises no zeros, and writing them here would make the host find the memory.
        Ok(Contents::Unknown)
    }
}

// SAFETY: a grant is pages that are in use, at addresses that no other grant has.
unsafe impl<M, F> ChunkSource for PagedMemory<M, F>
where
    M: Mapper<Size4KiB> + Translate,
    F: FrameAllocator<Size4KiB>,
{
    fn grow(&self, min_len: usize, wanted_len: usize) -> Option<Grant> {
        let bytes = self.grant(min_len, wanted_len)?;
        Some(Grant::new(bytes.cast(), bytes.len()))
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>) {
        // A grant is in the area, so this is never refused.
        let _ = self.with_range(chunk, |tables, range| {
            // SAFETY: no grant lengthens another, so this is one, and it is done with.
            unsafe { tables.release(range) };
            true
        });
    }

    fn caller(&self) -> usize {
        (self.caller)()
    }

    // An interrupt that comes during a call is taken as the lock is released, still within it.
    fn is_reentrant(&self) -> bool {
        true
    }
}

// SAFETY: the frame is from the kernel's allocator, or from a page that no longer leads to it.
unsafe impl<M, F> FrameAllocator<Size4KiB> for &PagedMemory<M, F>
where
    M: Mapper<Size4KiB> + Translate,
    F: FrameAllocator<Size4KiB>,
{
    fn allocate_frame(&mut self) -> Option<PhysFrame> {
        self.with(Tables::take_frame)
    }
}

impl<M, F: FrameDeallocator<Size4KiB>> FrameDeallocator<Size4KiB> for &PagedMemory<M, F> {
    unsafe fn deallocate_frame(&mut self, frame: PhysFrame) {
        self.with(|tables| {
            // SAFETY: the caller's promise.
            unsafe { tables.supply.frames.deallocate_frame(frame) };
            Some(())
        });
    }
}
