//! The engine: one heap's runs and slabs, as a safe API on [`Block`]s. It makes no choices.

mod audit;
mod place;
mod slab;
mod slabs;
#[cfg(all(test, not(feature = "checked")))]
mod tests;

use core::ops::{Deref, DerefMut};

pub(crate) use self::place::{Kind, Lost};
use super::block::{Batch, Block};
use super::pages::Advice;
use super::runs::Runs;
use crate::base::SMALL_MAX;
use crate::guard::Hooks;

/// It dereferences to its runs, for all that does not concern slabs.
pub(crate) struct Engine<A: Advice> {
    runs: Runs<A>,
}

// SAFETY: the pointers lead only into regions that the engine owns, and to a table never written.
unsafe impl<A: Advice + Send> Send for Engine<A> {}

impl<A: Advice> Deref for Engine<A> {
    type Target = Runs<A>;

    #[inline(always)]
    fn deref(&self) -> &Runs<A> {
        &self.runs
    }
}

impl<A: Advice> DerefMut for Engine<A> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Runs<A> {
        &mut self.runs
    }
}

impl<A: Advice> Engine<A> {
    pub(crate) const fn new(advice: A) -> Self {
        let runs = Runs::new(advice);
        Self { runs }
    }

    /// Takes out of `batch` the blocks that lie in this heap.
    #[inline]
    pub(crate) fn own_part<'b>(&self, batch: &mut Batch<'b>) -> Batch<'b> {
        // Most often they all lie in one chunk, which is then looked up once.
        let mut addrs = batch.starts.iter().map(|start| start.addr().get());
        let chunk = addrs.next().and_then(|first| self.chunks.find(first));
        let leading = chunk.map_or(0, |it| 1 + addrs.take_while(|&at| it.covers(at)).count());
        let mut owned = leading;
        for index in leading..batch.count() {
            if self.owns(batch.starts[index].addr().get()) {
                batch.starts.swap(owned, index);
                owned += 1;
            }
        }
        batch.split_off(owned)
    }

    /// Frees `batch`, and returns how many of its blocks lay in no chunk, and so have leaked.
    #[inline(never)]
    pub(crate) fn release_all(&mut self, mut batch: Batch<'_>) -> usize {
        let mut strays = 0;
        while let Some(first) = batch.starts.first() {
            let may_be_in_slab = self.has_slabs() && batch.class().len() <= SMALL_MAX;
            let chunk = may_be_in_slab.then(|| self.chunks.find(first.addr().get()));
            let chunk = chunk.flatten();
            // SAFETY: the batch owns the blocks, and those that are given leave it.
            match chunk.map_or(0, |chunk| unsafe { self.give(chunk, batch.starts) }) {
                0 => strays += usize::from(batch.pop().is_some_and(|it| !self.release(it))),
                given => drop(batch.split_off(given)),
            }
        }
        strays
    }

    /// Frees `block`, and returns whether it was a live block of this heap.
    #[inline(never)]
    pub(crate) fn release(&mut self, block: Block) -> bool {
        self.locate(block).map(|place| place.release(false)).is_ok()
    }

    /// Frees for good the blocks in quarantine that have waited long enough, or else `all`.
    #[inline(always)]
    pub(crate) fn evict(&mut self, all: bool) {
        let total = if all { 0 } else { self.size() };
        while let Some(run) = self.guard.evict(total) {
            // SAFETY: the run was a block of these runs, and nothing uses it.
            unsafe { self.release_at(run.start, run.len()) };
        }
    }
}
