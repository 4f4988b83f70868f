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

/// [`Heap::stats`](crate::Heap::stats).
pub(crate) fn stats(arena: &Arena<impl Advice>) -> Stats {
    let (counters, engine) = (&arena.counters, &arena.engine);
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
        ..Stats::default()
    };
    let mut span = 0;
    for chunk in each_chunk(arena) {
        span += chunk.span;
        stats.regions += 1;
        stats.source_chunks += usize::from(chunk.is_sourced);
    }
    let tables = arena.cache.overhead() + engine.metadata_bytes();
    stats.metadata_bytes = stats.total_bytes - span + tables;
    stats.free_bytes = (span - tables).saturating_sub(stats.live_bytes);
    stats
}
