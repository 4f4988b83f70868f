//! How much each CPU may cache, and taking that back.
//!
//! The fast path counts no bytes. So a CPU pays the heap's one budget for all that its stacks *could*
//! hold, and deepens a stack only when that has proved too shallow. It may have as much as it leaves
//! for the others: *n* CPUs that want more settle at an (*n* + 1)th each, and no count of them is needed.
//! A part is kept for modest caches, so that a CPU which comes late has one though the rest are idle.
//!
//! # Invariants
//! - **Paid**: `Totals::spent` is the cost of all CPUs' caches, orphans included. It never rises
//!   past the budget.
#![forbid(unsafe_code)]

use core::sync::atomic::Ordering::Relaxed;

use super::exchange::Cpu;
use super::local::Status;
use super::{Shard, SmpHeap};
use crate::base::*;
use crate::memory::{Advice, Block, Cache, Shape, Stack};
use crate::platform::{Cpus, Source};

/// The budget is this part of the heap.
const HEAP_SHARE: usize = 8;

/// In a heap that can't grow, it is also at most this part of what is free.
const FREE_SHARE: usize = 3;

/// This part of the budget is only for *modest* caches, which cost at most the second part of it.
const RESERVE_SHARE: usize = 8;
const MODEST_SHARE: usize = 256;

/// Misses and overflows that a deeper stack would have spared, after which a CPU starts anew: its
/// part of the budget may be with classes that it no longer uses, or with CPUs that are idle.
const PATIENCE: u32 = 4096;

/// The greatest depth, which bounds the work of moving a batch under a lock.
const DEEPEST: usize = 126;

/// The alignment of a CPU's table and slots, so that its busiest words share no line with another's.
const CACHE_LINE: usize = 4 * GRANULE;

/// What a cache may cost that has that `cost` now, when so much of the `budget` is `spent`.
#[inline]
fn allowance(cost: usize, spent: usize, budget: usize) -> usize {
    let left = budget.saturating_sub(spent);
    let modest = cost.midpoint(left).min(budget / MODEST_SHARE);
    modest.max(cost.midpoint(left.saturating_sub(budget / RESERVE_SHARE)))
}

/// The next depth for a stack that has proved too shallow, in a cache that may cost `allowance`.
#[inline]
fn deeper(stack: &Stack<'_>, allowance: usize) -> Option<usize> {
    let len = stack.class().len();
    let most_bytes = match len {
        ..=SMALL_MAX => 32 << 10,
        // Pages, and multiples of them, come in floods.
        _ if len.is_power_of_two() => 256 << 10,
        _ => 128 << 10,
    };
    let depth = match stack.depth() {
        // With its null and its tail, a stack's slots are a power of two.
        0 => (1 << ((allowance / 256).min(4096) / len).clamp(4, 32).ilog2()) - 2,
        depth => 2 * depth + 2,
    };
    (!COMPACT && depth <= DEEPEST && depth * len <= most_bytes).then_some(depth)
}

impl<C: Cpus, A: Advice + Send, S: Source + Sync> SmpHeap<C, A, S> {
    #[inline]
    fn budget(&self) -> usize {
        let size = self.totals.size.load(Relaxed);
        let free = match self.source.get() {
            Some(_) => size,
            None => size.saturating_sub(self.totals.live.load(Relaxed)),
        };
        (size / HEAP_SHARE).min(free / FREE_SHARE)
    }

    fn refund(&self, cost: usize) {
        // A cache that was written off may turn up after all.
        let less = |spent: usize| Some(spent.saturating_sub(cost));
        _ = self.totals.spent.fetch_update(Relaxed, Relaxed, less);
    }

    /// Stops counting the caches that are out of reach for good. No other CPU may be running.
    pub(super) fn write_off_lost_caches(&self) {
        self.free_orphans();
        // The caller's own slot may be among those that are shown.
        let own = self.as_cpu(None, |cpu| mem::take(&mut cpu.local.cost));
        self.totals.spent.store(own, Relaxed);
        self.for_each_local(|local| _ = self.totals.spent.fetch_add(local.cost, Relaxed));
        self.as_cpu(None, |cpu| cpu.local.cost = own);
    }

    /// Frees the caches of all CPUs that the platform can keep out of them.
    #[cold]
    pub(super) fn take_caches(&self) {
        if self.totals.spent.load(Relaxed) == 0 {
            return;
        }
        self.for_each_local(|local| self.orphans.push(local.give_up_cache()));
        self.free_orphans();
    }

    fn free_orphans(&self) {
        // The lock is held while one is freed. So when there are none left, all are free, even those
        // that another CPU has taken for a request of its own.
        let free_one = |mut cpu: Cpu<'_, C, A, S>| {
            self.common.with(&self.cpus, |common| {
                let orphan = self.orphans.pop(&mut common.adopted);
                orphan.map(|cache| cpu.free_cache(cache))
            })
        };
        while self.work(free_one).is_some() {}
    }
}

impl<C: Cpus, A: Advice + Send, S: Source + Sync> Cpu<'_, C, A, S> {
    /// Gives the stack of `class`, which has missed or overflowed, more room if the budget allows.
    /// That comes from the shared heap with the given `index`.
    #[inline]
    pub(super) fn deepen(&mut self, class: SizeClass, index: u8) {
        let (heap, cost, status) = (self.way.heap, self.local.cost, self.local.status);
        let allowance = allowance(cost, heap.totals.spent.load(Relaxed), heap.budget());
        if cost / 3 > allowance / 2 {
            return self.drop_cache();
        }
        let cache = &mut self.local.cache;
        let is_done = match cache.stack(class).map(|stack| deeper(&stack, allowance)) {
            Some(None) => true,
            Some(Some(depth)) => self.set_depth(class, depth, index).is_some(),
            None if status == Status::Offline => true,
            None => !cache.has_table() && self.make_cache(allowance, index).is_some(),
        };
        if !is_done {
            self.go_without();
        }
    }

    fn make_cache(&mut self, allowance: usize, index: u8) -> Option<()> {
        let shape = Shape::for_cpu(allowance)?;
        let table = |layout| self.buy(layout, Cache::first_cost(shape), index);
        self.local.cache = Cache::new(shape, 2 * CACHE_LINE, table)?;
        Some(())
    }

    fn set_depth(&mut self, class: SizeClass, depth: usize, index: u8) -> Option<()> {
        let stack = self.local.cache.stack(class)?;
        let cost = stack.cost_at(depth) - stack.cost_at(stack.depth());
        let len = Stack::len_at(depth);
        let layout = Layout::from_size_align(len, len.min(CACHE_LINE)).ok()?;
        let slots = self.buy(layout, cost, index)?;
        let old = (self.local.cache.stack(class)?).set_depth(depth, |_| Some(slots));
        self.free_own(old);
        Some(())
    }

    /// A block for the cache itself, which then costs so much `more`.
    fn buy(&mut self, layout: Layout, more: usize, index: u8) -> Option<Block> {
        let (heap, cost) = (self.way.heap, self.local.cost);
        let budget = heap.budget();
        // INVARIANT: `more` is then at most half of what is left, which keeps *Paid*.
        let pay = |spent| (cost + more <= allowance(cost, spent, budget)).then(|| spent + more);
        heap.totals.spent.fetch_update(Relaxed, Relaxed, pay).ok()?;
        let block = (self.way).lock(index.into(), |Shard { arena, .. }| {
            (arena.policy().allows_cache()).then(|| arena.allocate_exact(layout))?
        });
        match block {
            Some(_) => self.local.cost += more,
            None => heap.refund(more),
        }
        block
    }

    fn free_own(&mut self, block: Option<Block>) {
        if let Some(block) = block {
            self.with_owner(block.addr(), |arena| arena.free_exact(block, false));
        }
    }

    /// Counts a miss or an overflow that more of the budget would have spared.
    #[inline]
    fn go_without(&mut self) {
        self.local.denials = self.local.denials.wrapping_add(1);
        if self.local.denials.is_multiple_of(PATIENCE) {
            self.start_anew();
        }
    }

    /// Other CPUs are made to start anew too, if they have most of the budget. But they may well
    /// need it, so that is done ever more rarely.
    #[cold]
    fn start_anew(&mut self) {
        let (times, cost) = (self.local.denials / PATIENCE, self.local.cost);
        self.drop_cache();
        if let Some(chores) = &mut self.way.chores {
            chores.is_starved = (times.is_power_of_two() || times.is_multiple_of(4096))
                && self.way.heap.totals.spent.load(Relaxed) > 4 * cost;
        }
    }

    #[cold]
    pub(super) fn drop_cache(&mut self) {
        let cache = self.local.give_up_cache();
        self.free_cache(cache);
    }

    fn free_cache(&mut self, mut cache: Cache) {
        let cost = cache.cost();
        for class in cache.classes() {
            if let Some(mut stack) = cache.stack(class) {
                (self.way).give_back(&mut self.local.owner, stack.drain(usize::MAX));
                self.free_own(stack.set_depth(0, |_| None));
            }
        }
        if let Some(table) = cache.into_table() {
            self.free_own(Some(table));
            self.way.heap.refund(cost);
        }
    }
}
