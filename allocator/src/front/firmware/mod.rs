//! A heap that is locked by critical sections, for firmware.

mod fixed;
mod inner;
mod masked;

use core::cell::Cell;
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::Relaxed;

use critical_section::Mutex;

pub use self::fixed::StaticHeap;
use self::inner::{Chosen, Core};
use self::masked::Masked;
use crate::base::*;
use crate::heap::describe;
use crate::memory::Region;

/// A heap that allocates, frees and resizes in constant time, each in a critical section: a
/// `#[global_allocator]` that interrupt handlers may use, and that needs no compare-and-swap. It has
/// embedded-alloc's methods.
///
/// The time grows only with the number of regions. Blocks are copied and wiped outside the critical
/// section. As with any TLSF, a request may be refused though a free run that is only a little longer
/// would hold it. `docs/firmware-costs.md` has the bounds, none of which holds under the feature
/// `checked`.
///
/// The program must link an implementation of the `critical-section` crate.
///
/// ```
/// use runheap::FirmwareHeap;
///
/// static HEAP: FirmwareHeap = FirmwareHeap::empty();
///
/// // SAFETY: this runs once.
/// unsafe { runheap::init!(HEAP, 1024) };
/// assert_eq!(HEAP.used(), 0);
/// ```
///
/// A handler that cannot be masked, such as an NMI's, may interrupt a call. Its own requests then
/// fail, and the blocks that it frees are leaked. The methods that have no way to say so panic.
pub struct FirmwareHeap(
    /// Its extra flag says that it has had its `init`.
    Masked<Chosen>,
);

/// [`FirmwareHeap`], under one of embedded-alloc's names.
pub type LlffHeap = FirmwareHeap;
/// [`FirmwareHeap`], under the other of embedded-alloc's names.
pub type TlsfHeap = FirmwareHeap;

impl FirmwareHeap {
    /// A heap with no memory: every request fails until it is given some.
    pub const fn empty() -> Self {
        Self(Masked::new(<Chosen as Core>::EMPTY))
    }

    /// Gives the heap the `size` bytes at `start_addr`, as embedded-alloc's `init` does.
    ///
    /// 100 bytes can serve a block. If there are too few for that, the heap stays empty: its size is
    /// zero, and [`explain`](TryStats::explain) says so. [`add_region`](Self::add_region) gives an
    /// error instead.
    ///
    /// # Panics
    /// If it has been called before, or there are not even two words.
    ///
    /// # Safety
    /// The bytes must be valid to read and write, and the heap's alone, for as long as it or any of
    /// its blocks is in use. They need not be initialised.
    #[inline]
    pub unsafe fn init(&self, start_addr: usize, size: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.init_at(ptr::with_exposed_provenance_mut(start_addr), size) }
    }

    /// [`init`](Self::init), with no `unsafe`.
    ///
    /// # Panics
    /// As that does.
    #[inline]
    pub fn init_from_slice(&self, mem: &'static mut [MaybeUninit<u8>]) {
        // SAFETY: the bytes are exclusive, and live for ever.
        unsafe { self.init_at(mem.as_mut_ptr().cast(), mem.len()) }
    }

    /// # Safety
    /// As for [`init`](Self::init).
    #[inline]
    unsafe fn init_at(&self, start: *mut u8, size: usize) {
        assert!(size >= GRANULE, "a heap needs at least two aligned words");
        let had_init = critical_section::with(|_| {
            let had_init = self.0.extra.load(Relaxed);
            self.0.extra.store(true, Relaxed);
            had_init
        });
        assert!(!had_init, "the heap is already initialised");
        // SAFETY: the caller's promise.
        let region = unsafe { Region::new(start, size, false) };
        if let Ok(plan) = Chosen::plan(region) {
            _ = self.insist(|heap| Core::add(heap, plan, false));
        }
    }

    /// Gives the heap another region, of any alignment. Requests try the `init` region, and then these
    /// in the order that they came, and blocks never span two. A 64th of the region is cleared: outside
    /// the critical section, unless another call is adding a region just then.
    ///
    /// # Errors
    /// If the region is too small or too large, wraps, or overlaps one that the heap has.
    ///
    /// # Safety
    /// Unless this fails, the bytes must be valid to read and write, and the heap's alone, for as
    /// long as it or any of its blocks is in use. They need not be initialised.
    pub unsafe fn add_region(&self, start: *mut u8, len: usize) -> Result<(), RegionError> {
        /// The first and last address of a region that is being laid out, and so is in no heap yet.
        static CLAIM: Mutex<Cell<Option<[usize; 2]>>> = Mutex::new(Cell::new(None));

        // SAFETY: the caller's promise.
        let region = unsafe { Region::new(start, len, false) };
        let (first, last) = (start.addr(), region.last()?);
        let claimed = critical_section::with(|section| {
            let claim = CLAIM.borrow(section).get();
            let is_claimed = claim.is_some_and(|[low, high]| low <= last && first <= high);
            if is_claimed || self.insist(|heap| Core::overlaps(heap, first, last)) {
                return Err(RegionError::Overlaps);
            }
            if claim.is_none() {
                CLAIM.borrow(section).set(Some([first, last]));
                return Ok(Some(region));
            }
            // There is room for one claim, so a call that meets another does all its work here.
            self.insist(|heap| Core::add(heap, Chosen::plan(region)?, true))
                .map(|()| None)
        })?;
        let Some(plan) = claimed.map(Chosen::plan) else {
            return Ok(());
        };
        critical_section::with(|section| {
            CLAIM.borrow(section).set(None);
            self.insist(|heap| Core::add(heap, plan?, true))
        })
    }

    /// Allocates as `GlobalAlloc::alloc` does, but says why it failed, and accepts a size of zero.
    /// The block is freed with `GlobalAlloc::dealloc`.
    ///
    /// # Errors
    /// If there is no room, or the caller has interrupted another call.
    #[inline]
    pub fn allocate(&self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
        NonNull::new(Chosen::alloc(&self.0, layout)).ok_or_else(|| match self.0.with(|_| ()) {
            Some(()) => AllocError::NoRoom,
            None => AllocError::Busy,
        })
    }

    /// Bytes in all regions, metadata included.
    pub fn size(&self) -> usize {
        self.insist(Core::size)
    }

    /// Bytes charged for live blocks: each one's size, rounded up to two words.
    pub fn used(&self) -> usize {
        self.insist(Core::used)
    }

    /// Bytes in all regions, less [`used`](Self::used).
    pub fn free(&self) -> usize {
        self.insist(Core::free)
    }

    /// The statistics, which are exact. Their time grows only with the number of regions.
    pub fn stats(&self) -> Stats {
        self.insist(Core::stats)
    }

    /// Audits every invariant, in one critical section that grows with the heap.
    ///
    /// # Errors
    /// The first invariant that is found broken.
    pub fn check(&self) -> Result<(), Corruption> {
        self.insist(Core::check)
    }

    /// Whether `block` lies in one of the heap's regions.
    pub fn owns(&self, block: NonNull<u8>) -> bool {
        self.holds(block).unwrap_or_else(|| interrupted())
    }

    /// The same, unless the caller has interrupted another call.
    pub(crate) fn holds(&self, block: NonNull<u8>) -> Option<bool> {
        let addr = block.addr().get();
        self.0.with(|heap| Core::overlaps(heap, addr, addr))
    }

    /// A report on each region: see [`Heap::chunks`](crate::Heap::chunks). Each takes one critical
    /// section, which grows with the region's free runs.
    pub fn chunks(&self, scale: Scale) -> impl Iterator<Item = ChunkReport> {
        let mut cursor = Some(0);
        iter::from_fn(move || self.insist(|heap| heap.chunk(&mut cursor, scale)))
    }

    /// The state of every page: see [`Heap::page_map`](crate::Heap::page_map). Each stretch takes one
    /// critical section, which grows with its region's free runs.
    pub fn page_map(&self) -> impl Iterator<Item = PageStretch> {
        let mut cursor = Some(0);
        iter::from_fn(move || self.insist(|heap| heap.stretch(&mut cursor)))
    }

    fn insist<T>(&self, f: impl FnOnce(&mut Chosen) -> T) -> T {
        self.0.with(f).unwrap_or_else(|| interrupted())
    }
}

fn interrupted() -> ! {
    panic!("a handler has interrupted the heap")
}

inspect!([] FirmwareHeap, identity);

impl TryStats for FirmwareHeap {
    fn try_stats(&self) -> Option<Stats> {
        self.0.with(Core::stats)
    }

    fn explain(&self, request: Layout) -> Shortage {
        // A bin may span half of its least length.
        Shortage::new(request, self.try_stats(), 3)
    }
}

impl Default for FirmwareHeap {
    fn default() -> Self {
        Self::empty()
    }
}

impl fmt::Debug for FirmwareHeap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe(
            f,
            "FirmwareHeap",
            self.0.with(|it| [Core::size(it), Core::used(it)]),
        )
    }
}

// SAFETY: the heap hands out each block once, as long and as aligned as asked, and never unwinds.
// The provided `alloc_zeroed` wipes the block after the critical section has ended.
unsafe impl GlobalAlloc for FirmwareHeap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        Chosen::alloc(&self.0, layout)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { Chosen::dealloc(&self.0, block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { Chosen::realloc(&self.0, block, layout, size) }
    }
}

/// Gives a [`FirmwareHeap`] a static array of the given size, as embedded-alloc's `init!` does.
///
/// # Panics
/// As [`FirmwareHeap::init`] does.
///
/// # Safety
/// It must be in an `unsafe` block, and run at most once.
#[macro_export]
macro_rules! init {
    ($heap:expr, $size:expr $(,)?) => {{
        static mut RUNHEAP_MEMORY: [::core::mem::MaybeUninit<u8>; $size] =
            [::core::mem::MaybeUninit::uninit(); $size];
        $heap.init((&raw mut RUNHEAP_MEMORY).expose_provenance(), $size)
    }};
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_interrupts_another_is_turned_away() {
        let heap = FirmwareHeap::empty();
        heap.init_from_slice(Box::leak(Box::new_uninit_slice(1024)));
        let layout = Layout::new::<[u64; 4]>();
        let block = heap.allocate(layout).unwrap().as_ptr();

        // SAFETY: the block is live, and has this layout.
        heap.insist(|_| unsafe {
            assert_eq!(heap.allocate(layout), Err(AllocError::Busy));
            assert!(heap.realloc(block, layout, 64).is_null());
            heap.dealloc(block, layout);
            assert_eq!(heap.try_stats(), None);
        });
        assert_eq!((heap.used(), heap.check()), (32, Ok(())));
        assert_eq!(heap.try_stats(), Some(heap.stats()));
    }
}
