//! Calls to a heap's source: memory enters and leaves here, with no lock held.

use super::Shared;
use super::callouts::{Callee, call_out};
use crate::base::*;
use crate::heap::{Arena, Effort, region_size_for};
use crate::memory::{Block, Region, Spare};
use crate::platform::ChunkSource;

/// The least and the most that a heap would like to grow by. Between them, it grows by half.
const GROWTH: (usize, usize) = (256 << 10, 64 << 20);

/// Runs `call`, unless the heap has no source, or this caller is inside it and may not enter twice.
fn enter<T>(heap: &impl Shared, call: impl FnOnce(&dyn ChunkSource) -> T) -> Option<T> {
    let source = heap.source()?;
    if source.is_reentrant() {
        return Some(call(source));
    }
    call_out(heap, (Callee::Source, source.caller()), || call(source))
}

/// Asks the source, once, for enough to serve `layout`, and runs `attempt` on what it gives.
pub(super) fn grow<H: Shared, T>(
    heap: &H,
    layout: Layout,
    attempt: impl FnOnce(&mut Arena<H::Advice>, Effort) -> Option<T>,
) -> Option<T> {
    let reserve = Layout::array::<usize>(heap.source()?.reserve_bytes().div_ceil(WORD));
    let reserve = reserve.ok().filter(|reserve| reserve.size() > 0);
    let min_len =
        region_size_for(layout)?.checked_add(reserve.map_or(Some(0), region_size_for)?)?;
    let by_half = heap.with_home(|arena| arena.engine.size() / 2);
    enter(heap, |source| {
        set_reserve(heap, None);
        let grant = source.grow(min_len, by_half.clamp(GROWTH.0, GROWTH.1).max(min_len));
        // SAFETY: this heap's source has just granted it.
        let region = grant.map(|grant| unsafe { Region::granted(grant) });
        // The request is met under the same lock, so nobody else can take the room first. The
        // reserve comes before it, since it may spend what is left on a slab or a cache.
        let (reserve, done) = heap.with_home(|arena| {
            let is_taken = region.is_some_and(|region| arena.engine.add(region).is_ok());
            let reserve = reserve.and_then(|layout| arena.allocate_exact(layout));
            (reserve, is_taken.then(|| attempt(arena, Effort::Untended)))
        });
        if let (Some(grant), None) = (grant, &done) {
            // SAFETY: the heap did not take the grant, so nothing uses it.
            unsafe { source.release(grant.bytes) };
        }
        set_reserve(heap, reserve);
        done?
    })?
}

/// Sets the block that is kept for the source's own requests, and frees the one that there was.
fn set_reserve(heap: &impl Shared, new: Option<Block>) {
    let mut old = heap.with_state(|state| mem::replace(&mut state.reserve, new));
    if let Some(addr) = old.as_ref().map(Block::addr) {
        heap.find_in_arenas(|arena| {
            (old.take_if(|_| arena.engine.owns(addr))).map(|block| arena.free_exact(block, false))
        });
    }
}

/// Hands empty chunks back to the source, and returns the bytes of memory that go with them. A free
/// that is nested in the source leaves its chunk for the next one.
#[cold]
pub(crate) fn release_empty_chunks(heap: &impl Shared, spare: Spare) -> usize {
    // While a caller is inside the source, a request that interrupts it can't grow the heap.
    let is_due = |arena: &mut Arena<_>| arena.engine.has_empty_chunk(spare).then_some(());
    if heap.source().is_none() || heap.find_in_arenas(is_due).is_none() {
        return 0;
    }
    let released = enter(heap, |source| {
        let mut bytes = 0;
        while let Some((chunk, held)) = heap.find_in_arenas(|it| it.engine.take_empty_chunk(spare))
        {
            // SAFETY: the heap has given up the chunk, which is all that this source granted there.
            unsafe { source.release(chunk) };
            bytes += held;
        }
        bytes
    });
    released.unwrap_or(0)
}
