//! A Unix program's global allocator.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::NonNull;

use runheap::{
    ChunkReport, Corruption, Inspect, PageStretch, PurgePolicy, Scale, SmpHeap, Stats, TryStats,
};

use super::Madvise;
use super::source::Addresses;
use super::threads::{Threads, seated};

type Heap = SmpHeap<Threads, Madvise, Addresses>;

// SAFETY: `Addresses` grants the private pages that the advice is for.
pub(super) static HEAP: Heap = unsafe { SmpHeap::with_parts(Threads, Madvise, Addresses) };

/// runheap as a Unix program's allocator: an [`SmpHeap`] over `mmap` and `madvise`, with a cache
/// for each thread.
///
/// ```
/// use runheap_arch::hosted::HostedHeap;
///
/// #[global_allocator]
/// static HEAP: HostedHeap = HostedHeap::new();
///
/// # fn main() {
/// drop(std::hint::black_box(vec![1u8; 1 << 19]));
/// assert!(HEAP.purge() >= 1 << 18);
/// # }
/// ```
///
/// All values of this type are the same heap, the process's. A thread's cache goes back when the
/// thread ends, and thread-local destructors may allocate before and after that. The child of a
/// `fork` may go on allocating. As with `malloc`, a signal handler may not.
///
/// A thread whose very first heap call comes in the last round of its `pthread` key destructors leaks
/// 128 bytes, and its cache is as an idle thread's: the system runs no destructor that is set so late.
#[derive(Clone, Copy, Debug, Default)]
pub struct HostedHeap(());

impl HostedHeap {
    /// A handle on the process's heap, which maps nothing until it is used.
    pub const fn new() -> Self {
        Self(())
    }

    /// Drains every thread's cache, and gives every idle page back to the system now. Returns the
    /// bytes that went. Without Linux's `membarrier`, other threads drain theirs at their next free.
    pub fn purge(&self) -> usize {
        heap().purge()
    }

    /// One bounded step of decay, for a program to call about once a second: pages that have stayed
    /// idle since the last step go back. Returns the bytes that went.
    pub fn decay(&self) -> usize {
        heap().decay()
    }

    /// Sets when pages go back without being asked.
    pub fn set_purge_policy(&self, policy: PurgePolicy) {
        heap().set_purge_policy(policy);
    }

    /// The heap's statistics. Blocks in other threads' caches count as live.
    pub fn stats(&self) -> Stats {
        heap().stats()
    }

    /// Bytes charged for live blocks, and for those in other threads' caches.
    pub fn used(&self) -> usize {
        heap().used()
    }

    /// Bytes of address space that the heap has mapped, less [`used`](Self::used).
    pub fn free(&self) -> usize {
        heap().free()
    }

    /// Whether `block` lies in memory that the heap has mapped.
    pub fn owns(&self, block: NonNull<u8>) -> bool {
        heap().owns(block)
    }

    /// The state of every page: see [`SmpHeap::page_map`].
    pub fn page_map(&self) -> impl Iterator<Item = PageStretch> + use<> {
        heap().page_map()
    }

    /// A report on each chunk: see [`SmpHeap::chunks`].
    pub fn chunks(&self, scale: Scale) -> impl Iterator<Item = ChunkReport> + use<> {
        heap().chunks(scale)
    }

    /// Audits the heap and this thread's cache.
    ///
    /// # Errors
    /// The first invariant that is found broken.
    pub fn check(&self) -> Result<(), Corruption> {
        heap().check()
    }
}

impl Inspect for HostedHeap {
    fn stats(&self) -> Stats {
        self.stats()
    }

    fn check(&self) -> Result<(), Corruption> {
        self.check()
    }

    fn chunks(&self, scale: Scale) -> impl Iterator<Item = ChunkReport> {
        self.chunks(scale)
    }

    fn page_map(&self) -> impl Iterator<Item = PageStretch> {
        self.page_map()
    }
}

impl TryStats for HostedHeap {
    fn try_stats(&self) -> Option<Stats> {
        heap().try_stats()
    }
}

/// The heap, for a call that may be the first to take its locks.
fn heap() -> &'static Heap {
    seated(|| &HEAP)
}

// SAFETY: every call goes to the one `SmpHeap`.
unsafe impl GlobalAlloc for HostedHeap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        seated(move || unsafe { HEAP.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { heap().alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        seated(move || unsafe { HEAP.dealloc(block, layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { heap().realloc(block, layout, new_size) }
    }
}
