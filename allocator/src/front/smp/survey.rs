//! Statistics and the audit, which look at every CPU that can be reached.
#![forbid(unsafe_code)]

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::local::Local;
use super::{Shard, SmpHeap, is_rounded};
use crate::base::*;
use crate::front::shared::Shared;
use crate::guard::CHECKED;
use crate::heap::report;
use crate::memory::Advice;
use crate::platform::{Cpus, Lock, Source};

impl<C: Cpus, A: Advice + Send, S: Source + Sync> SmpHeap<C, A, S> {
    /// The statistics of all the shared heaps together.
    ///
    /// They are exact if [`Cpus::on_each_cpu`] reaches every CPU and none is busy with the heap. The
    /// cache of a CPU that is not reached counts as live.
    ///
    /// The peak is never below the true one. It counts what CPUs had cached at the time, and may be
    /// high by a further 3% of itself and 64 KiB for each shared heap in use.
    pub fn stats(&self) -> Stats {
        let [blocks, cached_bytes, table_bytes] = [const { AtomicUsize::new(0) }; 3];
        self.cpus.on_each_cpu(&|| {
            self.as_cpu(None, |mut cpu| {
                cpu.free_deferred();
                cpu.report();
                let local = &cpu.local;
                for class in local.cache.classes() {
                    let count = local.cache.blocks(class).map_or(0, <[_]>::len);
                    blocks.fetch_add(count, Relaxed);
                    cached_bytes.fetch_add(count * class.len(), Relaxed);
                }
                blocks.fetch_add(local.cache.own_blocks(), Relaxed);
                table_bytes.fetch_add(local.cache.overhead(), Relaxed);
            });
        });

        let mut stats = Stats::default();
        for shard in &self.shards {
            let step = |shard: &Shard<A>, counted: &mut _| {
                let (stats, allocations) = (
                    report::stats_step(&shard.arena, counted)?,
                    shard.allocations,
                );
                Some(Stats {
                    allocations,
                    ..stats
                })
            };
            stats.absorb(report::in_steps(|counted| {
                (self.cpus).with_slot(|_| shard.with(&self.cpus, |shard| step(shard, counted)))
            }));
        }
        let table_bytes = table_bytes.into_inner().min(stats.live_bytes);
        let cached_bytes = cached_bytes
            .into_inner()
            .min(stats.live_bytes - table_bytes);
        stats.peak_live_bytes = self.peak(&stats);
        stats.live_bytes -= table_bytes + cached_bytes;
        stats.metadata_bytes += table_bytes;
        stats.free_bytes += cached_bytes;
        stats.live_blocks = stats.live_blocks.saturating_sub(blocks.into_inner() as u64);
        round_largest(&mut stats);
        stats.deallocations = stats.allocations.saturating_sub(stats.live_blocks);
        stats
    }

    /// The shared heaps need not have peaked together, so the sum of their peaks may be far too high.
    fn peak(&self, sum: &Stats) -> usize {
        let posted = self.totals.peak.load(Relaxed);
        sum.peak_live_bytes.min(posted).max(sum.live_bytes)
    }

    /// Bytes charged for live blocks. This is [`stats`](Self::stats), so it asks every CPU.
    pub fn used(&self) -> usize {
        self.stats().live_bytes
    }

    /// Bytes in all regions, less [`used`](Self::used). It asks every CPU too.
    pub fn free(&self) -> usize {
        let stats = self.stats();
        let mut guards = 0;
        if CHECKED {
            self.for_each_arena(|arena| guards += arena.engine.guard_bytes());
        }
        stats.total_bytes.saturating_sub(stats.live_bytes + guards)
    }

    /// Audits every shared heap, and the cache of each CPU that [`Cpus::on_each_cpu`] reaches. The
    /// CPUs may be busy with the heap meanwhile.
    ///
    /// # Errors
    /// The first invariant that is found broken.
    pub fn check(&self) -> Result<(), Corruption> {
        self.find_in_arenas(|arena| report::audit(arena).err())
            .map_or(Ok(()), Err)?;
        let verdict = Lock::new(Ok(()));
        self.cpus.on_each_cpu(&|| {
            self.with_local(|local| {
                let result = local.map_or(Ok(()), |local| self.check_cache(local));
                verdict.with(&self.cpus, |verdict| *verdict = verdict.and(result));
            });
        });
        verdict.with(&self.cpus, |verdict| *verdict)
    }

    fn check_cache(&self, local: &Local) -> Result<(), Corruption> {
        let is_held = |bytes: Range<usize>| {
            let holds = |shard: &mut Shard<A>| shard.arena.engine.holds(bytes.clone());
            self.shards.iter().any(|it| it.with(&self.cpus, holds))
        };
        ensure(local.cache.is_anchored(is_held), "Stacked", 0)?;
        ensure(local.cost == local.cache.cost(), "Paid", 0)?;
        for class in local.cache.classes() {
            let blocks = local.cache.checked_blocks(class)?;
            let mut shards = self.shards.iter();
            let mut found = 0;
            while found < blocks.len()
                && let Some(shard) = shards.next()
            {
                found += shard.with(&self.cpus, |shard| {
                    blocks
                        .iter()
                        .filter(|&&block| report::has_lent(&shard.arena, class, block))
                        .count()
                });
            }
            ensure(found == blocks.len(), "Stacked", blocks.as_ptr().addr())?;
        }
        Ok(())
    }
}

inspect!([C: Cpus, A: Advice + Send, S: Source + Sync] SmpHeap<C, A, S>, identity);

impl<C: Cpus, A: Advice + Send, S: Source + Sync> TryStats for SmpHeap<C, A, S> {
    fn try_stats(&self) -> Option<Stats> {
        let mut stats = Stats::default();
        for shard in &self.shards {
            let look = |_: Option<&_>| shard.try_with(|shard| report::stats(&shard.arena));
            stats.absorb(briefly(|| self.cpus.with_slot(look))?);
        }
        stats.peak_live_bytes = self.peak(&stats);
        round_largest(&mut stats);
        Some(stats)
    }
}

fn round_largest(stats: &mut Stats) {
    // A medium request is rounded up, so only a whole class's length is sure to fit.
    if is_rounded(stats.largest_free_bytes) {
        let class = SizeClass::medium(stats.largest_free_bytes + 1);
        let below = SizeClass::first_medium(class.index() - EXACT_MAX / GRANULE).last();
        stats.largest_free_bytes = below.map_or(SMALL_MAX, SizeClass::len);
    }
}
