//! The slow path of a shared heap: what it does, with no lock held, when a request does not fit.
#![forbid(unsafe_code)]

use core::cell::Cell;

use self::Step::*;
use super::callouts::{Callee, call_out};
use super::source::{grow, release_empty_chunks};
use super::{HasState, PressureHook, Reach, Shared, in_steps, persist, report_findings};
use crate::base::*;
use crate::guard::STEPWISE;
use crate::heap::{Arena, Attempt, Effort, Purge, region_size_for};
use crate::memory::{Block, Order, Sealed as _, Search, Spare, Unwiped};

/// The most times that one request calls the hook.
pub(crate) const HOOK_CALLS: usize = 8;

/// A way to make room. The request is tried again after each.
#[derive(Clone, Copy)]
enum Step {
    /// Try the arenas that are not the caller's home.
    AskOthers,
    Grow,
    /// Give back all that is cached, by CPUs and by arenas.
    EmptyCaches,
    /// The platform may be short of memory that the heap holds idle. Give that back, and ask again.
    Recycle,
}

/// What is tried before a request fails, in order. Then, for as long as a purgeable buffer can be
/// taken or the kernel's hook frees something, the last two are tried again.
const STEPS: [Step; 4] = [AskOthers, Grow, EmptyCaches, Recycle];

/// Makes room for `layout` in ever more costly ways, and runs `attempt` after each. A first attempt
/// has failed with `error`.
#[cold]
pub(crate) fn make_room<H: Shared, T: From<Unwiped>>(
    heap: &H,
    layout: Layout,
    error: AllocError,
    mut attempt: impl Attempt<H::Advice, T>,
) -> Tried<T> {
    // Buffers are not thrown away for a request that is hopeless. But what they leave empty goes
    // back to a source, which may then grant any length.
    let has_source = heap.source().is_some();
    let could_fit = Cell::new(has_source && region_size_for(layout).is_some());
    let (error, mut steps, mut hook_calls) = (Cell::new(error), &STEPS[..], 0);
    let mut try_in = |arena: &mut Arena<H::Advice>, effort| {
        could_fit.set(could_fit.get() || layout.size() < arena.engine.size());
        let result = attempt(arena, effort);
        if let (Err(AllocError::PagesRefused), Effort::Utmost) = (&result, effort) {
            error.set(AllocError::PagesRefused);
        }
        result
    };
    let order = Order::new(layout);
    let done = loop {
        let has_reclaimed = steps.len() < STEPS.len();
        let done = steps.iter().find_map(|step| {
            let is_refused = H::Advice::IS_TAKEN && error.get() == AllocError::PagesRefused;
            let effort = match step {
                Grow if !is_refused => return grow(heap, order, &mut try_in),
                AskOthers if H::ARENAS > 1 && !heap.stays_home() => Effort::Usual,
                EmptyCaches => {
                    // Other CPUs are disturbed once, and not for a request that is hopeless.
                    heap.drain_front(match could_fit.get() && !has_reclaimed {
                        true => Reach::Around,
                        false => Reach::Here,
                    });
                    Effort::Utmost
                }
                Recycle
                    if (has_source || is_refused) && (give_back_idle(heap) || has_reclaimed) =>
                {
                    match grow(heap, order, &mut try_in) {
                        None => Effort::Utmost,
                        done => return done,
                    }
                }
                Grow | AskOthers | Recycle => return None,
            };
            try_each(heap, layout, effort, &mut try_in)
        });
        let reclaim = done.is_none().then(|| heap.with_state(|it| it.reclaim));
        let Some(Some(reclaim)) = reclaim else {
            break done;
        };
        let caller = heap.source().map_or(0, |source| source.caller());
        let need = (layout, could_fit.get(), caller);
        match reclaim(heap, &need, &mut hook_calls) {
            Reclaimed::Buffer(block) => heap.free_buffer(block),
            Reclaimed::ByHook => {}
            // There may be nothing to take because other threads have freed it all meanwhile.
            Reclaimed::Nothing => break try_each(heap, layout, Effort::Utmost, &mut try_in),
        }
        steps = &STEPS[2..];
    };
    if done.is_none() {
        heap.with_home(Arena::count_failure);
    }
    release_empty_chunks(heap, Spare::Keep);
    report_findings(heap);
    done.ok_or(error.get())
}

/// Makes `attempt` in each arena in turn. For the utmost effort, it does there what an arena does as
/// its last resorts, but with no hold that grows with the heap.
fn try_each<H: Shared, T>(
    heap: &H,
    layout: Layout,
    effort: Effort,
    attempt: &mut impl Attempt<H::Advice, T>,
) -> Option<T> {
    (0..H::ARENAS).find_map(|index| {
        // A request that is larger than the heap is no reason to give anything back.
        let could_fit = || heap.with_arena(index, |arena| layout.size() < arena.engine.size());
        if !STEPWISE || effort != Effort::Utmost || !could_fit() {
            return persist(heap, index, effort, attempt).ok();
        }
        for step in [Arena::drop_cache_step, Arena::dissolve_step] {
            while !heap.with_arena(index, step) {}
            if let Ok(done) = persist(heap, index, effort, attempt) {
                return Some(done);
            }
        }
        let (mut search, mut is_found) = (Search::NEW, false);
        // The attempt is made in the hold that finds the run, so nobody else can take that first.
        let mut search_on = |arena: &mut Arena<H::Advice>, effort| {
            if !is_found {
                is_found =
                    (arena.engine.search_step(layout, &mut search)).ok_or(AllocError::Busy)?;
            }
            match is_found {
                true => attempt(arena, effort),
                false => Err(AllocError::NoRoom),
            }
        };
        persist(heap, index, effort, &mut search_on).ok()
    })
}

/// Gives back dirty pages and every empty chunk, and returns whether there were any. Unlike
/// `purge`, it waits for no other CPU.
fn give_back_idle(heap: &impl Shared) -> bool {
    let mut any = in_steps(heap, || Purge::Cache, Arena::purge_step) > 0;
    // A chunk counts even if it has no dirty page: the source may be short of addresses.
    heap.for_each_arena(|it| any |= it.engine.has_empty_chunk(Spare::Release));
    release_empty_chunks(heap, Spare::Release);
    any
}

pub(super) enum Reclaimed {
    Buffer(Block),
    ByHook,
    Nothing,
}

/// The request, whether it could fit, and who makes it.
type Need = (Layout, bool, usize);
pub(super) type Reclaim = fn(&dyn HasState, &Need, &mut usize) -> Reclaimed;

/// Takes one purgeable buffer, or else calls the hook.
pub(super) fn reclaim(heap: &dyn HasState, need: &Need, hook_calls: &mut usize) -> Reclaimed {
    let (&(layout, could_fit, caller), mut buffer, mut hook) = (need, None, None);
    heap.lend_state(&mut |state| {
        buffer = could_fit.then(|| state.unpinned.take_oldest()).flatten();
        hook = state.hook;
    });
    if let Some((block, _)) = buffer {
        return Reclaimed::Buffer(block);
    }
    *hook_calls += 1;
    let key = (Callee::Hook, caller);
    let call = |hook| call_out(heap, key, || call_hook(&hook, &layout));
    match hook.filter(|_| *hook_calls <= HOOK_CALLS).and_then(call) {
        Some(true) => Reclaimed::ByHook,
        _ => Reclaimed::Nothing,
    }
}

/// The hook is safe code, and may panic. A global allocator must not unwind, so this ABI aborts.
pub(crate) extern "C" fn call_hook(hook: &PressureHook, layout: &Layout) -> bool {
    hook(*layout)
}
