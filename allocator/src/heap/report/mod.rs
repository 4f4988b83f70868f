//! What a heap says about itself. Nothing here changes it, or allocates.
#![forbid(unsafe_code)]

mod audit;
mod chunks;
mod page_map;

pub(crate) use self::audit::{audit, has_lent};
pub(crate) use self::chunks::chunks;
pub(crate) use self::page_map::page_map;
use super::arena::Arena;
use crate::base::*;
use crate::memory::{Advice, ChunkFacts, Ledger};

/// One or more arenas, which may change between two looks.
pub(crate) trait View {
    type Advice: Advice;

    /// The most free runs to visit in one look.
    const STEP: usize = usize::MAX;

    /// Looks at each arena in turn, until `f` gives a value.
    fn look<T>(&self, f: impl FnMut(&Arena<Self::Advice>) -> Option<T>) -> Option<T>;
}

impl<A: Advice> View for Arena<A> {
    type Advice = A;

    fn look<T>(&self, mut f: impl FnMut(&Self) -> Option<T>) -> Option<T> {
        f(self)
    }
}

/// Every chunk, from the lowest up.
fn each_chunk(view: &impl View) -> impl Iterator<Item = ChunkFacts> {
    let mut after = None;
    iter::from_fn(move || {
        let mut lowest: Option<ChunkFacts> = None;
        view.look(|arena| {
            let both = lowest.into_iter().chain(arena.engine.chunk_above(after));
            lowest = both.min_by_key(|chunk| chunk.start);
            None::<()>
        });
        lowest.inspect(|chunk| after = Some(chunk.start))
    })
}

/// The chunks that a count in steps has passed.
#[derive(Default)]
pub(crate) struct Counted {
    last: Option<usize>,
    span: usize,
    regions: usize,
    source_chunks: usize,
}

/// [`Heap::stats`](crate::Heap::stats).
pub(crate) fn stats(arena: &Arena<impl Advice>) -> Stats {
    in_steps(|counted| stats_step(arena, counted))
}

/// Takes steps of [`stats_step`] until one gives the statistics.
pub(crate) fn in_steps(mut step: impl FnMut(&mut Counted) -> Option<Stats>) -> Stats {
    let mut counted = Counted::default();
    iter::repeat_with(|| step(&mut counted))
        .flatten()
        .next()
        .unwrap_or_default()
}

/// Counts some more chunks, and gives the statistics once there are no more.
pub(crate) fn stats_step(arena: &Arena<impl Advice>, counted: &mut Counted) -> Option<Stats> {
    const CHUNKS_AT_ONCE: usize = 256;

    let (counters, engine) = (&arena.counters, &arena.engine);
    while let Some(chunk) = engine.chunk_above(counted.last) {
        counted.last = Some(chunk.start);
        counted.span = counted.span.saturating_add(chunk.span);
        counted.regions += 1;
        counted.source_chunks += usize::from(chunk.is_sourced);
        if counted.regions.is_multiple_of(CHUNKS_AT_ONCE) {
            return None;
        }
    }
    let mut stats = Stats {
        total_bytes: engine.size(),
        live_bytes: arena.used(),
        peak_live_bytes: counters.peak,
        largest_free_bytes: engine.largest_free(),
        live_blocks: counters.allocations.saturating_sub(counters.deallocations),
        allocations: counters.allocations,
        deallocations: counters.deallocations,
        failures: counters.failures.into(),
        pages: engine.ledger().map(Ledger::stats).unwrap_or_default(),
        regions: counted.regions,
        source_chunks: counted.source_chunks,
        ..Stats::default()
    };
    // A chunk may have gone back since it was counted.
    let span = counted.span.min(stats.total_bytes);
    let usable = span.saturating_sub(arena.cache.overhead() + engine.metadata_bytes());
    stats.metadata_bytes = stats.total_bytes - usable;
    stats.free_bytes = usable.saturating_sub(stats.live_bytes);
    Some(stats)
}
