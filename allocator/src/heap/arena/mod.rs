//! An arena: one heap's choices of where a block comes from, where it goes, and how it is resized.
//!
//! ```text
//! allocate ──> cache ──miss──> allocate_slow ──> slab | batch | padded run | run ──> the last resorts
//! free     ──> cache ──full──> free_slow     ──> deeper stack | slab | run
//! ```
//!
//! This file is the fast path. Every front end is some way of sharing one or more arenas.
//!
//! # Invariants
//! - **Summed**: the live bytes are those of the blocks that are out and not in the cache, each
//!   at its size in whole granules, whatever the heap's state.
//! - **Marked**: the medium blocks in the cache are all padded.
#![forbid(unsafe_code)]

mod batch;
mod counters;
mod pieces;
mod policy;
mod release;
mod resize;
mod supply;
mod tend;

use self::counters::Counters;
use self::policy::Policy;
pub(crate) use self::release::{Decay, Purge};
pub(crate) use self::resize::{Access, Second, reallocate};
pub(crate) use self::supply::{Attempt, Effort};
use crate::base::*;
use crate::memory::{Advice, Block, Cache, Engine};

/// The way that a call went. The fast one never comes across a misuse.
#[derive(PartialEq, Eq)]
pub(crate) enum Path {
    Fast,
    Slow,
}

pub(crate) struct Arena<A: Advice> {
    pub(super) cache: Cache,
    pub(super) counters: Counters,
    pub(crate) engine: Engine<A>,
}

impl<A: Advice> Arena<A> {
    pub(crate) const fn new(advice: A) -> Self {
        Self {
            cache: Cache::NONE,
            counters: Counters::NEW,
            engine: Engine::new(advice),
        }
    }

    /// Forgets all memory and all blocks.
    pub(super) fn reset(&mut self) {
        (self.cache, self.counters) = (Cache::NONE, Counters::NEW);
        self.engine.reset();
    }

    /// Bytes charged for live blocks.
    #[inline]
    pub(crate) fn used(&self) -> usize {
        let live = self.counters.live();
        if live <= self.counters.peak { live } else { 0 }
    }

    /// Bytes in all regions, less those that are [`used`](Self::used) and any guards of those.
    pub(crate) fn unused(&self) -> usize {
        (self.engine.size()).saturating_sub(self.used() + self.engine.guard_bytes())
    }

    #[inline(always)]
    pub(crate) fn policy(&self) -> Policy {
        Policy {
            size: self.engine.size(),
            used: self.counters.live(),
            is_wary: self.cache.is_wary(),
            allocations: self.counters.allocations,
            is_elastic: self.engine.is_elastic(),
            takes_advice: A::IS_TAKEN,
        }
    }

    #[cold]
    pub(crate) fn count_failure(&mut self) {
        self.counters.failures = self.counters.failures.saturating_add(1);
    }

    #[cfg_attr(target_pointer_width = "64", inline(always))]
    #[cfg_attr(not(target_pointer_width = "64"), inline(never))]
    pub(crate) fn allocate_cached(&mut self, layout: Layout) -> Option<Block> {
        let block = self.cache.pop_exact(layout)?;
        self.counters
            .allocated(1, SizeClass::exact(layout.size()).exact_len());
        Some(block)
    }

    #[cfg_attr(target_pointer_width = "64", inline(always))]
    #[cfg_attr(not(target_pointer_width = "64"), inline(never))]
    pub(crate) fn free(&mut self, block: Block) -> Path {
        let class = SizeClass::exact(block.size());
        if let Err(block) = self.cache.push_exact(block) {
            self.free_slow(block);
            return Path::Slow;
        }
        self.counters.freed(1, class.exact_len());
        Path::Fast
    }
}
