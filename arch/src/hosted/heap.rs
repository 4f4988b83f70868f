//! A Unix program's global allocator.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Release};

use runheap::{
    ChunkReport, Corruption, CpuSlot, Cpus, Inspect, PageStretch, PurgePolicy, Scale, SmpHeap,
    Stats, TryStats,
};

use super::exit::OnExit;
use super::{Madvise, Mmap};

/// Address space costs nothing until it is touched, and few chunks are quick to search.
const MIN_GRANT: usize = if usize::BITS >= 64 {
    256 << 20
} else {
    8 << 20
};

static HEAP: SmpHeap<Threads, Madvise, Mmap> =
    // SAFETY: `Mmap` grants the private pages that the advice is for.
    unsafe { SmpHeap::with_parts(Threads, Madvise, Mmap::new().min_grant_bytes(MIN_GRANT)) };

std::thread_local! {
    /// It has no destructor, so it can still be reached from those of other thread-locals.
    static SLOT: CpuSlot = const { CpuSlot::new() };
}

/// Threads as CPUs.
struct Threads;

// SAFETY: only `HEAP` has a `Threads`. A slot is its thread's own, and the heap does not call
// `with_slot` inside itself. Signal handlers may not allocate, as with `malloc`.
unsafe impl Cpus for Threads {
    #[inline]
    fn with_slot<T>(&self, f: impl FnOnce(Option<&CpuSlot>) -> T) -> T {
        // SAFETY: a thread-local with no destructor stays where it is while its thread runs.
        f(SLOT
            .try_with(ptr::from_ref)
            .ok()
            .map(|slot| unsafe { &*slot }))
    }

    fn relax(&self) {
        // The holder may have been preempted.
        // SAFETY: the call has no preconditions.
        unsafe { libc::sched_yield() };
    }

    fn slot_in_use(&self) {
        set_up();
        EXIT.arm();
    }
}

/// Tells the heap that a thread is ending.
static EXIT: OnExit = OnExit::new(|| HEAP.cpu_offline());

/// The first call sets up `fork`, before any lock has been taken.
fn set_up() {
    // SAFETY: the handlers are functions of this program, and take no arguments.
    EXIT.key(|| unsafe {
        libc::pthread_atfork(
            Some(before_fork),
            Some(after_fork::<false>),
            Some(after_fork::<true>),
        );
    });
}

/// Fork handlers nest in the order of their registration, and any that is older than the heap's runs
/// while the heap is frozen. So this goes ahead of the program's constructors, whose priorities
/// start at 101.
#[cfg(target_os = "linux")]
#[used]
#[unsafe(link_section = ".init_array.00100")]
static SET_UP_AT_LOAD: extern "C" fn() = {
    extern "C" fn at_load() {
        set_up();
    }
    at_load
};

std::thread_local! {
    /// Threads that race to set up may each add the handlers, and only the outermost ones act.
    static FORK_DEPTH: AtomicUsize = const { AtomicUsize::new(0) };
}

extern "C" fn before_fork() {
    if FORK_DEPTH.with(|depth| depth.fetch_add(1, Acquire)) == 0 {
        HEAP.freeze();
    }
}

extern "C" fn after_fork<const IN_CHILD: bool>() {
    if FORK_DEPTH.with(|depth| depth.fetch_sub(1, Release)) == 1 {
        // SAFETY: `before_fork` froze the heap on this thread. A child has no other thread, and
        // neither `Mmap` nor a hook forks.
        unsafe {
            if IN_CHILD {
                HEAP.thaw_alone()
            } else {
                HEAP.thaw()
            }
        }
    }
}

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
/// A thread whose very first heap call comes in the last round of its `pthread` key destructors may
/// leak its cache, since the system runs no destructor that is set so late.
#[derive(Clone, Copy, Debug, Default)]
pub struct HostedHeap(());

impl HostedHeap {
    /// A handle on the process's heap, which maps nothing until it is used.
    pub const fn new() -> Self {
        Self(())
    }

    /// Drains this thread's cache, and gives every idle page back to the system now. Returns the
    /// bytes that went. Other threads drain their caches at their next free.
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
fn heap() -> &'static SmpHeap<Threads, Madvise, Mmap> {
    set_up();
    &HEAP
}

// SAFETY: every call goes to the one `SmpHeap`.
unsafe impl GlobalAlloc for HostedHeap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { HEAP.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { HEAP.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { HEAP.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { HEAP.realloc(block, layout, new_size) }
    }
}
