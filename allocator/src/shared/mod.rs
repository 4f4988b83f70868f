//! What the shared heaps do, with no lock held, when a request does not fit.
//!
//! In order, until the request is met: grow from the source; give back all that is cached; take
//! purgeable buffers, the least recently used first; ask the kernel's hook. Whenever that leaves
//! memory idle, it goes back to the platform, which is then asked again.

mod callouts;
mod chunks;
mod methods;
mod purgeable;

use core::alloc::Layout;
use core::mem;
use core::ptr::{self, NonNull};

pub(crate) use self::callouts::Callouts;
use self::callouts::{Callee, call_out};
pub(crate) use self::chunks::{chunks, page_map};
pub(crate) use self::methods::shared_methods;
use self::purgeable::Unpinned;
pub use self::purgeable::{Pinned, Purgeable};
use crate::advice::{Advice, Sealed as _};
use crate::error::AllocError;
use crate::heap::{Effort, Heap, region_size_for};
use crate::source::{ChunkSource, Spare};

/// Called before a request fails, with its layout, and with no lock held. It frees what it can
/// spare, and returns whether it freed anything.
pub type PressureHook = fn(Layout) -> bool;

/// The most times that one request calls the hook.
const HOOK_CALLS: usize = 8;

/// The least and the most that a heap would like to grow by. Between them, it grows by half.
const GROWTH: (usize, usize) = (256 << 10, 64 << 20);

type Reclaim = unsafe fn(*const (), &Layout, bool, &mut usize) -> bool;

/// What a shared heap keeps beside its [`Heap`]s, under a lock.
pub(crate) struct State {
    hook: Option<PressureHook>,
    /// [`reclaim`] for the type that this is the state of, once there is a hook or a purgeable
    /// buffer. Programs that have neither then carry no code for them.
    reclaim: Option<Reclaim>,
    pub(crate) callouts: Callouts,
    unpinned: Unpinned,
    /// A block of the source's `reserve_bytes`, with its size in its first word.
    reserve: Option<NonNull<usize>>,
}

// SAFETY: the pointers lead to blocks of the heap, and to entries that are used only under the lock.
unsafe impl Send for State {}

impl State {
    pub(crate) const fn new() -> Self {
        Self {
            hook: None,
            reclaim: None,
            callouts: Callouts::new(),
            unpinned: Unpinned::EMPTY,
            reserve: None,
        }
    }
}

/// Which CPUs' caches to drain.
pub(crate) enum Reach {
    /// The caller's, if it has not allocated since it was last asked.
    Idle,
    /// The caller's now, and the others' when they next free.
    Here,
    /// All that can be reached now.
    Everywhere,
}

/// One or more [`Heap`]s behind locks. No method is called with a lock held.
pub(crate) trait Shared: Sized {
    type Advice: Advice;

    const IS_ONE_HEAP: bool;

    fn source(&self) -> Option<&dyn ChunkSource>;

    fn with_state<T>(&self, f: impl FnOnce(&mut State) -> T) -> T;

    /// Locks the heap that the caller allocates from, which is the one that grows for it.
    fn with_home<T>(&self, f: impl FnOnce(&mut Heap<Self::Advice>) -> T) -> T;

    /// Locks each heap in turn, until `f` gives a value.
    fn find_in_heaps<T>(&self, f: impl FnMut(&mut Heap<Self::Advice>) -> Option<T>) -> Option<T>;

    fn for_each_heap(&self, mut f: impl FnMut(&mut Heap<Self::Advice>)) {
        self.find_in_heaps(|heap| {
            f(heap);
            None::<()>
        });
    }

    /// Gives back what is cached in front of the heaps.
    fn drain_front(&self, _: Reach) {}

    /// Allocates, in every way that there is.
    fn allocate_block(&self, layout: Layout, zeroed: bool) -> Result<NonNull<u8>, AllocError>;

    /// # Safety
    /// `block` must be live, and come from `allocate_block` with `layout`.
    unsafe fn deallocate_block(&self, block: NonNull<u8>, layout: Layout);
}

/// Makes room for `layout` in ever more costly ways, and runs `attempt` after each. A first attempt
/// has failed with `error`.
#[cold]
pub(crate) fn relieve<H: Shared, T>(
    heap: &H,
    layout: Layout,
    mut error: AllocError,
    mut attempt: impl FnMut(&mut Heap<H::Advice>, Effort) -> Result<T, AllocError>,
) -> Result<T, AllocError> {
    if error == AllocError::NoRoom
        && let Some(done) = grow(heap, layout, &mut attempt)
    {
        return Ok(done);
    }
    if !H::IS_ONE_HEAP
        && let Some(done) = heap.find_in_heaps(|heap| attempt(heap, Effort::Usual).ok())
    {
        return Ok(done);
    }
    let (mut hook_calls, mut has_reclaimed, mut may_recycle) = (0, false, true);
    let result = loop {
        heap.drain_front(Reach::Here);
        // What buffers leave empty goes back to the source, which may then grant any length.
        let mut could_fit = heap.source().is_some() && region_size_for(layout).is_some();
        let done = heap.find_in_heaps(|heap| {
            could_fit |= layout.size() < heap.size();
            let result = attempt(heap, Effort::Utmost);
            if let Err(refused @ AllocError::PagesRefused) = result {
                error = refused;
            }
            result.ok()
        });
        if let Some(done) = done {
            break Ok(done);
        }
        // The platform may be short of memory that the heap holds idle, or that was just reclaimed.
        let is_refused = H::Advice::IS_TAKEN && error == AllocError::PagesRefused;
        if (heap.source().is_some() || is_refused)
            && mem::take(&mut may_recycle)
            && (give_back_idle(heap) || has_reclaimed)
        {
            match grow(heap, layout, &mut attempt) {
                Some(done) => break Ok(done),
                None => continue,
            }
        }
        (has_reclaimed, may_recycle) = (true, true);
        let reclaim = heap.with_state(|state| state.reclaim);
        // SAFETY: `allow_reclaim` chose the function for the type of this heap.
        if !reclaim.is_some_and(|reclaim| unsafe {
            reclaim(
                ptr::from_ref(heap).cast(),
                &layout,
                could_fit,
                &mut hook_calls,
            )
        }) {
            // There may be nothing to take because other threads have freed it all meanwhile.
            let last_look = |_| heap.find_in_heaps(|heap| attempt(heap, Effort::Utmost).ok());
            break reclaim.and_then(last_look).ok_or_else(|| {
                heap.with_home(Heap::count_failure);
                error
            });
        }
    };
    if heap.source().is_some() {
        release_empty_chunks(heap, Spare::Keep);
    }
    result
}

/// Gives back dirty pages and every empty chunk, and returns whether there were any. Unlike
/// [`purge`], it waits for no other CPU.
fn give_back_idle(heap: &impl Shared) -> bool {
    let mut any = false;
    // A chunk counts even if it has no dirty page: the source may be short of addresses.
    heap.for_each_heap(|heap| any |= (heap.purge() > 0) | heap.has_empty_chunk());
    release_empty_chunks(heap, Spare::Release);
    any
}

pub(crate) fn set_hook(heap: &impl Shared, hook: Option<PressureHook>) {
    allow_reclaim(heap);
    heap.with_state(|state| state.hook = hook);
}

fn allow_reclaim<H: Shared>(heap: &H) {
    heap.with_state(|state| state.reclaim = Some(reclaim::<H>));
}

/// Takes one purgeable buffer, or else calls the hook. Returns whether anything was freed.
///
/// # Safety
/// `heap` must point at an `H`.
unsafe fn reclaim<H: Shared>(
    heap: *const (),
    layout: &Layout,
    could_fit: bool,
    hook_calls: &mut usize,
) -> bool {
    // SAFETY: the caller's promise.
    let heap = unsafe { &*heap.cast::<H>() };
    // Buffers are not thrown away for a request that is hopeless.
    if could_fit && purgeable::take_oldest(heap).is_some() {
        return true;
    }
    *hook_calls += 1;
    let hook = heap
        .with_state(|state| state.hook)
        .filter(|_| *hook_calls <= HOOK_CALLS);
    hook.and_then(|hook| call_out(heap, Callee::Hook, || call_hook(&hook, layout))) == Some(true)
}

/// The hook is safe code, and may panic. A global allocator must not unwind, so this ABI aborts.
extern "C" fn call_hook(hook: &PressureHook, layout: &Layout) -> bool {
    hook(*layout)
}

/// Asks the source, once, for enough to serve `layout`, and runs `attempt` on what it gives.
fn grow<H: Shared, T>(
    heap: &H,
    layout: Layout,
    attempt: &mut impl FnMut(&mut Heap<H::Advice>, Effort) -> Result<T, AllocError>,
) -> Option<T> {
    let source = heap.source()?;
    let reserve = Layout::array::<usize>(source.reserve_bytes().div_ceil(size_of::<usize>()))
        .ok()
        .filter(|reserve| reserve.size() > 0);
    let min_len =
        region_size_for(layout)?.checked_add(reserve.map_or(Some(0), region_size_for)?)?;
    let by_half = heap
        .with_home(|heap| heap.size() / 2)
        .clamp(GROWTH.0, GROWTH.1);
    let grown = call_out(heap, Callee::Source, || {
        set_reserve(heap, None);
        let grant = source.grow(min_len, min_len.max(by_half));
        // The request is met under the same lock, so nobody else can take the room first. The
        // reserve comes before it, since it may spend what is left on a slab or a cache.
        let (reserve, done) = heap.with_home(|heap| {
            // SAFETY: the source's contract makes the bytes this heap's.
            let taken = grant.is_some_and(|grant| unsafe { heap.accept(grant) });
            let reserve = reserve.and_then(|layout| take_reserve(heap, layout));
            (reserve, taken.then(|| attempt(heap, Effort::Utmost)))
        });
        if let (Some(grant), None) = (grant, &done) {
            // SAFETY: the heap did not take the grant, so nothing uses it.
            unsafe { source.release(grant.bytes) };
        }
        set_reserve(heap, reserve);
        done?.ok()
    });
    grown.flatten()
}

/// A block of `layout`, which is one or more words, with its size in the first.
fn take_reserve(heap: &mut Heap<impl Advice>, layout: Layout) -> Option<NonNull<usize>> {
    let block = heap.allocate_exact(layout)?.cast::<usize>();
    // SAFETY: the block is new, and at least a word long.
    unsafe { block.write(layout.size()) };
    Some(block)
}

/// Sets the reserve to a block from [`take_reserve`], or to none, and frees the one that there was.
fn set_reserve(heap: &impl Shared, new: Option<NonNull<usize>>) {
    if let Some(old) = heap.with_state(|state| mem::replace(&mut state.reserve, new)) {
        // SAFETY: it was allocated just as `new` was, and its size written in it.
        heap.find_in_heaps(|heap| unsafe {
            let layout = Layout::from_size_align_unchecked(old.read(), align_of::<usize>());
            heap.owns(old.cast())
                .then(|| heap.deallocate_exact(old.cast(), layout))
        });
    }
}

/// Hands empty chunks back to the source, and returns the bytes of memory that go with them.
#[cold]
pub(crate) fn release_empty_chunks(heap: &impl Shared, spare: Spare) -> usize {
    let Some(source) = heap.source() else {
        return 0;
    };
    // A free that is nested in the source leaves its chunk for the next one.
    let released = call_out(heap, Callee::Source, || {
        let mut bytes = 0;
        while let Some((chunk, resident)) = heap.find_in_heaps(|heap| heap.take_empty_chunk(spare))
        {
            // SAFETY: the heap has given up the chunk, which is all that it was granted there.
            unsafe { source.release(chunk) };
            bytes += resident;
        }
        bytes
    });
    released.unwrap_or(0)
}

/// Gives back all that can go now, and returns its bytes.
pub(crate) fn purge(heap: &impl Shared) -> usize {
    // Draining may cross the threshold, and what goes back then counts too.
    let mut bytes = 0usize;
    heap.for_each_heap(|heap| bytes = bytes.wrapping_sub(heap.purged_bytes()));
    heap.drain_front(Reach::Everywhere);
    heap.for_each_heap(|heap| {
        heap.purge();
        bytes = bytes.wrapping_add(heap.purged_bytes());
    });
    bytes + release_empty_chunks(heap, Spare::Release)
}

/// Takes one step of decay in each heap, and returns the bytes that went back.
pub(crate) fn decay(heap: &impl Shared) -> usize {
    heap.drain_front(Reach::Idle);
    let (mut bytes, mut surplus) = (0, false);
    heap.for_each_heap(|heap| {
        bytes += heap.decay();
        surplus |= heap.has_surplus_chunk();
    });
    bytes
        + if surplus {
            release_empty_chunks(heap, Spare::Keep)
        } else {
            0
        }
}

/// Takes unpinned buffers, the least recently used first, until they come to `bytes` or there are
/// none. Returns what they came to.
pub(crate) fn evict(heap: &impl Shared, bytes: usize) -> usize {
    let mut taken = 0;
    while taken < bytes
        && let Some(len) = purgeable::take_oldest(heap)
    {
        taken += len;
    }
    taken
}
