//! The engine: one heap's runs and slabs, as a safe API on [`Block`]s. It makes no choices.

mod audit;
mod place;
mod slab;
mod slabs;
#[cfg(all(test, not(feature = "checked")))]
mod tests;
mod vet;

use core::ops::{Deref, DerefMut};

pub(crate) use self::place::{Kind, Lost};
use self::slab::SLAB;
use super::block::{Batch, Block};
use super::chunk::Chunk;
use super::pages::Advice;
use super::runs::Runs;
use crate::base::*;
use crate::guard::{Guard, Hooks};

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
        let (mut strays, len) = (0, batch.class().len());
        while let Some(first) = batch.starts.first().map(|start| start.addr().get()) {
            let chunk = self
                .chunks
                .find(first)
                .filter(|_| Guard::CACHES && len <= EXACT_MAX);
            // SAFETY: the batch owns the blocks, and those that are given leave it.
            let given = chunk.map_or(0, |chunk| unsafe {
                match len <= SMALL_MAX && self.slab_at(chunk, first).is_some() {
                    true => self.give(chunk, batch.starts),
                    false => self.release_row(chunk, batch.starts, len),
                }
            });
            match given {
                0 => strays += usize::from(batch.pop().is_some_and(|it| !self.release(it))),
                given => drop(batch.split_off(given)),
            }
        }
        strays
    }

    /// Frees as one run the first of `blocks`, and those after it for as long as each touches the ones
    /// before. Returns how many. Blocks that were cut together often die together.
    ///
    /// # Safety
    /// They must be unguarded blocks of `len` bytes, too short to be padded, that are unused from now
    /// on. The first must be a plain run of `chunk`, which must be one of this heap's.
    #[inline]
    unsafe fn release_row(&mut self, chunk: Chunk, blocks: &[NonNull<u8>], len: usize) -> usize {
        let mut starts = blocks.iter().map(|start| start.addr().get());
        let Some(mut row) = starts.next().map(|start| start..start + len) else {
            return 0;
        };
        let mut count = 1;
        for start in starts {
            match start {
                _ if start == row.end => row.end += len,
                // A slab begins with its header, but ends with a block.
                _ if start + len == row.start && !row.start.is_multiple_of(SLAB) => {
                    row.start = start
                }
                _ => break,
            }
            count += 1;
        }
        // SAFETY: each block touches a plain run of the chunk and is in no slab, so it is one too.
        unsafe { self.runs.release(chunk, row) };
        count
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
