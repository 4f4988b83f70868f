//! What the heaps with locks have in common: growing, reclaiming, and giving memory back.

mod callouts;
mod long;
pub(super) mod pressure;
mod source;

pub(super) use self::callouts::Callouts;
pub(super) use self::long::{
    allocate_long, allocate_with_room, is_long, regrow, resize_long, trim,
};
pub(super) use self::pressure::make_room;
pub(super) use self::source::release_empty_chunks;
use crate::base::*;
use crate::guard::{Finding, Guard, HARDENED, Hooks, SEALED, STEPWISE};
use crate::heap::report::View;
use crate::heap::{Arena, Attempt, Decay, Effort, Purge};
use crate::memory::purgeable::{Owner, Unpinned};
use crate::memory::{Advice, Block, Spare};
use crate::platform::ChunkSource;

/// Called before a request fails, with its layout, and with no lock held. It frees what it can
/// spare, and returns whether it freed anything.
pub type PressureHook = fn(Layout) -> bool;

/// What a shared heap keeps beside its arenas, under a lock.
pub(crate) struct State {
    pub(super) hook: Option<PressureHook>,
    /// Set once there is a hook or a purgeable buffer, so other programs carry no code for them.
    reclaim: Option<pressure::Reclaim>,
    pub(super) callouts: Callouts,
    unpinned: Unpinned,
    /// A block of the source's `reserve_bytes`.
    reserve: Option<Block>,
}

impl State {
    pub(super) const fn new() -> Self {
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
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    /// The caller's, if it has not allocated since it was last asked.
    Idle,
    /// The caller's now, and the others' when they next free.
    Here,
    /// The same, and now too those that can be taken with no help from their CPUs.
    Around,
    /// All that can be reached now, however long that takes.
    Everywhere,
}

/// One or more arenas behind locks. No method is called with a lock held.
///
/// # Safety
/// `with_state` must be as [`HasState`] says, and `allocate_zeroed` give a block of zeros that has
/// the layout.
pub(crate) unsafe trait Shared: Sized {
    type Advice: Advice;

    const ARENAS: usize;

    fn source(&self) -> Option<&dyn ChunkSource>;

    fn with_state<T>(&self, f: impl FnOnce(&mut State) -> T) -> T;

    /// The number of the arena that the caller allocates from, which is the one that grows for it.
    fn home(&self) -> usize {
        0
    }

    /// Whether the caller would rather have its home grow than use another arena.
    fn stays_home(&self) -> bool {
        false
    }

    /// What a step of decay is to do with the spare chunk.
    fn age_spare(&self) -> Spare {
        Spare::Keep
    }

    fn with_arena<T>(&self, index: usize, f: impl FnOnce(&mut Arena<Self::Advice>) -> T) -> T;

    fn with_home<T>(&self, f: impl FnOnce(&mut Arena<Self::Advice>) -> T) -> T {
        self.with_arena(self.home(), f)
    }

    /// Locks each arena in turn, until `f` gives a value.
    fn find_in_arenas<T>(
        &self,
        mut f: impl FnMut(&mut Arena<Self::Advice>) -> Option<T>,
    ) -> Option<T> {
        (0..Self::ARENAS).find_map(|index| self.with_arena(index, &mut f))
    }

    /// Counts a block that an arena has given to a user, if the arena's own count does not do.
    fn count_allocation(&self) {}

    fn for_each_arena(&self, mut f: impl FnMut(&mut Arena<Self::Advice>)) {
        self.find_in_arenas(|arena| {
            f(arena);
            None::<()>
        });
    }

    /// Gives back what is cached in front of the arenas.
    fn drain_front(&self, _: Reach) {}

    fn allocate_zeroed(&self, layout: Layout) -> Tried<Block>;

    fn free_block(&self, block: Block);

    /// Frees a purgeable buffer's block. It never comes through `dealloc`, so it is wiped here.
    #[inline(always)]
    fn free_buffer(&self, mut block: Block) {
        block.wipe_from(0);
        self.free_block(block);
    }

    /// Marks the block at `addr`, which is going to its user.
    fn mark(&self, addr: usize);

    /// A chunk has left an arena, and is about to go to the source.
    fn forget_chunks(&self) {}
}

/// The pointer of a block that is going to its user.
#[inline(always)]
pub(super) fn hand_out(heap: &impl Shared, block: Block) -> NonNull<u8> {
    SEALED.then(|| heap.mark(block.addr()));
    block.into_raw()
}

/// The same, as `GlobalAlloc` gives it.
#[inline(always)]
pub(super) fn or_null(heap: &impl Shared, result: Tried<Block>) -> *mut u8 {
    result.map_or(ptr::null_mut(), |block| hand_out(heap, block).as_ptr())
}

/// The same for what has come of resizing the block at `old`, which is its user's again if that failed.
#[inline(always)]
pub(super) fn resized(heap: &impl Shared, old: *mut u8, result: Tried<Block>) -> *mut u8 {
    (SEALED && result.is_err()).then(|| heap.mark(old.addr()));
    or_null(heap, result)
}

/// A shared heap of any type.
///
/// # Safety
/// `lend_state` must run `f` once, on the same state each time and under its lock, or unwind.
pub(crate) unsafe trait HasState {
    fn lend_state(&self, f: &mut dyn FnMut(&mut State));
}

// SAFETY: `Shared` promises the same.
unsafe impl<H: Shared> HasState for H {
    fn lend_state(&self, f: &mut dyn FnMut(&mut State)) {
        self.with_state(f);
    }
}

impl<H: Shared> View for H {
    type Advice = H::Advice;

    const STEP: usize = 16_384;

    fn look<T>(&self, mut f: impl FnMut(&Arena<H::Advice>) -> Option<T>) -> Option<T> {
        self.find_in_arenas(|arena| f(arena))
    }
}

// SAFETY: `Shared` promises the same.
unsafe impl<H: Shared + Sync> Owner for H {
    fn with_ring(&self, f: &mut dyn FnMut(&mut Unpinned)) {
        self.with_state(|state| f(&mut state.unpinned));
    }

    fn allocate_zeroed(&self, layout: Layout) -> Tried<Block> {
        Shared::allocate_zeroed(self, layout)
    }

    fn free(&self, block: Block) {
        self.free_buffer(block);
    }
}

/// What a call finds to do under a lock, and must do with none.
#[derive(Default)]
#[must_use]
pub(super) struct Chores {
    pub(super) has_surplus_chunk: bool,
    /// Whether other CPUs are to give up their caches, so that the caller can have one.
    pub(super) is_starved: bool,
    finding: Option<Finding>,
}

impl Chores {
    #[inline(always)]
    pub(super) fn collect<H: Shared>(&mut self, heap: &H, arena: &mut Arena<H::Advice>) {
        self.has_surplus_chunk |=
            heap.source().is_some() && arena.engine.has_empty_chunk(Spare::Keep);
        self.finding = self.finding.or_else(|| arena.engine.take_finding());
    }

    #[inline(always)]
    pub(super) fn run(self, heap: &impl Shared) {
        if self.is_starved {
            heap.drain_front(Reach::Around);
        }
        if self.has_surplus_chunk {
            release_empty_chunks(heap, Spare::Keep);
        }
        Guard::report(self.finding);
    }
}

/// Reports a misuse that any arena has come across, after a call that may have been in them all.
pub(super) fn report_findings(heap: &impl Shared) {
    if HARDENED {
        Guard::report(heap.find_in_arenas(|arena| arena.engine.take_finding()));
    }
}

pub(super) fn allow_reclaim(heap: &impl Shared) {
    heap.with_state(|state| state.reclaim = Some(pressure::reclaim));
}

/// Runs `f` on the arena that owns `addr`, if one does.
fn with_owner<H: Shared, T>(
    heap: &H,
    addr: usize,
    f: impl FnOnce(&mut Arena<H::Advice>) -> T,
) -> Option<T> {
    let mut f = Some(f);
    heap.find_in_arenas(|arena| f.take_if(|_| arena.engine.owns(addr)).map(|f| f(arena)))
}

/// Makes `attempt` in one arena, and again with a new hold for as long as it only takes a step.
fn persist<H: Shared, T>(
    heap: &H,
    index: usize,
    effort: Effort,
    attempt: &mut impl Attempt<H::Advice, T>,
) -> Tried<T> {
    loop {
        match heap.with_arena(index, |arena| attempt(arena, effort)) {
            Err(AllocError::Busy) if STEPWISE => {}
            result => return result,
        }
    }
}

/// Takes steps in each arena, each with a hold of its own, from a stage that `start` gives until
/// `step` says that it is done. Returns the bytes that they made volatile.
fn in_steps<H: Shared, S>(
    heap: &H,
    start: impl Fn() -> S,
    step: impl Fn(&mut Arena<H::Advice>, &mut S) -> bool,
) -> usize {
    let mut bytes = 0;
    for index in 0..H::ARENAS {
        let (mut stage, mut is_done) = (start(), false);
        while !is_done {
            heap.with_arena(index, |arena| {
                let before = arena.purged_bytes();
                is_done = step(arena, &mut stage);
                bytes += arena.purged_bytes().wrapping_sub(before);
            });
        }
    }
    bytes
}

/// Gives back all that can go now, and returns its bytes.
pub(super) fn purge(heap: &impl Shared) -> usize {
    // Draining may cross the threshold, and what goes back then counts too.
    let mut bytes = 0usize;
    heap.for_each_arena(|arena| bytes = bytes.wrapping_sub(arena.purged_bytes()));
    heap.drain_front(Reach::Everywhere);
    in_steps(heap, || Purge::Cache, Arena::purge_step);
    heap.for_each_arena(|arena| bytes = bytes.wrapping_add(arena.purged_bytes()));
    bytes + release_empty_chunks(heap, Spare::Release)
}

/// Takes one step of decay in each arena, and returns the bytes that went back.
pub(super) fn decay(heap: &impl Shared) -> usize {
    heap.drain_front(Reach::Idle);
    let bytes = in_steps(heap, || Decay::Start, Arena::decay_step);
    bytes + release_empty_chunks(heap, heap.age_spare())
}

/// Takes unpinned buffers, the least recently used first, until they come to `bytes` or there are
/// none. Returns what they came to.
pub(super) fn evict(heap: &impl Shared, bytes: usize) -> usize {
    let mut taken = 0;
    while taken < bytes
        && let Some((block, len)) = heap.with_state(|state| state.unpinned.take_oldest())
    {
        heap.free_buffer(block);
        taken += len;
    }
    taken
}
