//! Slabs: small blocks in bulk, for heaps with room to spare.
//!
//! A burst of small requests costs one split for each slab, not for each block. A class gets slabs
//! only once it has shown demand, and a slab goes back to the runs when its last block does, so
//! idle classes strand nothing. When memory is short, a slab that is partly used *dissolves*: its
//! blocks become plain runs where they lie, and the bytes between them are free for any size.
//!
//! # Invariants
//! - **Flagged**: a page has the `SLAB` flag exactly when it is part of a slab.
//! - **Listed**: a slab is in its class's list exactly when some, but not all, of its blocks are
//!   free; none has all of them free.

mod check;
mod slab;
#[cfg(test)]
mod tests;

use core::mem::MaybeUninit;
use core::ptr::NonNull;

use self::slab::{HEADER_BYTES, Link, SLAB, Slab};
use crate::advice::Advice;
use crate::chunk::{Chunk, Page};
use crate::class::{SMALL_CLASSES, SizeClass};
use crate::runs::Runs;
use crate::units::{COMPACT, GRANULE, PAGE, charge};

/// Blocks that a class gets as plain runs before it has earned a slab.
const EARNED_AFTER: u8 = 32;

/// The lists of slabs. It is a block of the heap, and goes back with the last slab.
struct Directory {
    lists: [Link; SMALL_CLASSES],
    demand: [u8; SMALL_CLASSES],
    slabs: usize,
}

const DIRECTORY_LEN: usize = charge(size_of::<Directory>());

/// Sole owner of a heap's slabs, if it can have any.
pub(crate) struct Slabs(Option<NonNull<Directory>>);

impl Slabs {
    pub(crate) const NONE: Self = Self(None);

    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        !COMPACT && self.0.is_some()
    }

    /// Lets the heap have slabs, if there is room for the directory.
    pub(crate) fn open(&mut self, runs: &mut Runs<impl Advice>) {
        if self.0.is_none()
            && let Ok(block) = runs.allocate(DIRECTORY_LEN, GRANULE)
        {
            // SAFETY: the block is new and long enough, and a directory of zeros is an empty one.
            unsafe { block.write_bytes(0, DIRECTORY_LEN) };
            self.0 = Some(block.cast());
        }
    }

    /// Frees the directory, if there are no slabs. `runs` must be those that it was opened on.
    pub(crate) fn close_if_unused(&mut self, runs: &mut Runs<impl Advice>) {
        if self.is_open()
            && self.count() == 0
            && let Some(directory) = self.0.take()
        {
            // SAFETY: `open` allocated it, and with no slabs nothing points into it.
            unsafe { runs.release_block(directory.cast(), DIRECTORY_LEN) };
        }
    }

    fn count(&self) -> usize {
        // SAFETY: the directory is ours.
        self.0
            .map_or(0, |directory| unsafe { (*directory.as_ptr()).slabs })
    }

    /// Bytes of the directory and of the slabs' headers.
    pub(crate) fn metadata_bytes(&self) -> usize {
        self.0
            .map_or(0, |_| DIRECTORY_LEN + self.count() * HEADER_BYTES)
    }

    #[inline]
    fn list(directory: NonNull<Directory>, class: SizeClass) -> *mut Link {
        // SAFETY: the directory is ours, and the index is kept inside its array.
        unsafe {
            (&raw mut (*directory.as_ptr()).lists)
                .cast::<Link>()
                .add(class.index() % SMALL_CLASSES)
        }
    }

    /// Writes free blocks of the small `class` to the first of `slots`, and returns how many. New
    /// slabs come from `runs`, if it is given.
    #[inline]
    pub(crate) fn take(
        &mut self,
        class: SizeClass,
        slots: &mut [MaybeUninit<NonNull<u8>>],
        mut runs: Option<&mut Runs<impl Advice>>,
    ) -> usize {
        let Some(directory) = self.0 else { return 0 };
        let list = Self::list(directory, class);
        let mut taken = 0;
        while let Some(rest) = slots.get_mut(taken..).filter(|rest| !rest.is_empty()) {
            // SAFETY: the list is ours. A new slab is made only while nothing has been taken.
            let slab = unsafe { list.read() }.or_else(|| {
                let runs = runs.as_deref_mut().filter(|_| taken == 0)?;
                Self::add_slab(directory, class, runs)
            });
            let Some(slab) = slab else { break };
            let count = rest.len().min(slab.free());
            // SAFETY: the slab has `count` free blocks, and leaving the list keeps *Listed*.
            unsafe {
                slab.take(rest.get_unchecked_mut(..count));
                if slab.free() == 0 {
                    slab.unlink();
                }
            }
            taken += count;
        }
        taken
    }

    /// One free block of the small `class`, from a slab that there is already.
    pub(crate) fn take_one(&mut self, class: SizeClass) -> Option<NonNull<u8>> {
        let mut slot = [MaybeUninit::uninit()];
        let taken = self.take(class, &mut slot, None::<&mut Runs<crate::NoAdvice>>);
        // SAFETY: `take` wrote as many slots as it says.
        (taken == 1).then(|| unsafe { slot[0].assume_init() })
    }

    /// Makes and lists a slab for `class`, if it has earned one and there is room.
    #[inline(never)]
    fn add_slab(
        directory: NonNull<Directory>,
        class: SizeClass,
        runs: &mut Runs<impl Advice>,
    ) -> Option<Slab> {
        let directory_ptr = directory.as_ptr();
        // SAFETY: the directory is ours. The run is new, so its pages are ready, and it is as long
        // and as aligned as a slab. The caller takes a block at once, which keeps *Listed*.
        unsafe {
            let demand = &mut (*directory_ptr).demand[class.index() % SMALL_CLASSES];
            if *demand < EARNED_AFTER {
                *demand += 1;
                return None;
            }
            let run = runs.allocate(SLAB, SLAB).ok()?;
            let start = run.addr().get();
            runs.chunks()
                .of(start)
                .pages(start / PAGE..(start + SLAB) / PAGE)
                .fill(Page::SLAB);
            let slab = Slab::create(run, class);
            slab.link(Self::list(directory, class));
            (*directory_ptr).slabs += 1;
            Some(slab)
        }
    }

    /// # Safety
    /// A block of `chunk`, which is one of this heap's, must lie at `addr`.
    #[inline]
    unsafe fn slab_at(&self, chunk: Chunk, addr: usize) -> Option<Slab> {
        // SAFETY: the page of a block is ready, and by *Flagged* its flag means a slab.
        unsafe {
            (self.is_open() && chunk.page(addr).contains(Page::SLAB))
                .then(|| Slab::of(chunk.at(addr)))
        }
    }

    /// Whether the block at `addr` is part of a slab.
    ///
    /// # Safety
    /// A block of `chunk`, which is one of this heap's, must lie at `addr`.
    #[inline]
    pub(crate) unsafe fn holds(&self, chunk: Chunk, addr: usize) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.slab_at(chunk, addr) }.is_some()
    }

    /// Dissolves the slab that the block at `addr` is part of, if there is one.
    ///
    /// # Safety
    /// A block of `chunk`, which is one of `runs`, must lie at `addr`.
    pub(crate) unsafe fn dissolve_at(
        &mut self,
        runs: &mut Runs<impl Advice>,
        chunk: Chunk,
        addr: usize,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(slab) = self.slab_at(chunk, addr) {
                self.dissolve(runs, slab);
            }
        }
    }

    /// Dissolves every slab that has a free block and at most `percent` of its blocks in use.
    /// `runs` must be those that the slabs came from.
    pub(crate) fn dissolve_up_to(&mut self, runs: &mut Runs<impl Advice>, percent: usize) {
        let Some(directory) = self.0 else { return };
        for class in SizeClass::first(SMALL_CLASSES) {
            let mut link = Self::list(directory, class);
            // SAFETY: `link` is a list's head, or lies in a slab that is still listed.
            while let Some(slab) = unsafe { link.read() } {
                if (slab.capacity() - slab.free()) * 100 <= slab.capacity() * percent {
                    // SAFETY: the slab is listed, so it is one of these.
                    unsafe { self.dissolve(runs, slab) };
                } else {
                    link = slab.next_link();
                }
            }
        }
    }

    /// Makes each block in use a plain run where it lies, and frees the rest of the slab.
    ///
    /// # Safety
    /// The slab must be one of these, in `runs`, and in its list if it has any free block.
    #[inline(never)]
    unsafe fn dissolve(&mut self, runs: &mut Runs<impl Advice>, slab: Slab) {
        let Some(directory) = self.0 else { return };
        let start = slab.start().addr().get();
        // SAFETY: the caller's promise. A block is exactly as long as its class and has no edge bit
        // inside, as a plain run is, and so are the gaps, which nothing uses.
        unsafe {
            if slab.free() > 0 {
                slab.unlink();
            }
            (*directory.as_ptr()).slabs -= 1;
            runs.chunks()
                .of(start)
                .pages(start / PAGE..(start + SLAB) / PAGE)
                .fill(Page::empty());
            if slab.free() == slab.capacity() {
                return runs.release_block(slab.start(), SLAB);
            }
            let base = slab.start();
            slab.gaps()
                .for_each(|gap| runs.release_block(base.add(gap.start), gap.len()));
        }
    }

    /// Frees some of the first of `blocks`, which lie in slabs of `chunk`, and returns how many. That
    /// is none only if the very first is in no slab.
    ///
    /// Blocks that were born together often die together, and then their slab is looked up once. A
    /// batch that looks mixed goes block by block, as a test for each change of slab would mispredict.
    ///
    /// # Safety
    /// They must be blocks of `runs` that are unused from now on, and `chunk` must be one of its.
    #[inline]
    pub(crate) unsafe fn give(
        &mut self,
        runs: &mut Runs<impl Advice>,
        chunk: Chunk,
        blocks: &[NonNull<u8>],
    ) -> usize {
        let slab_of = |slabs: &Self, block: NonNull<u8>| {
            let addr = block.addr().get();
            // SAFETY: the caller's promise, and the block is in the chunk.
            (chunk.covers(addr)).then(|| unsafe { slabs.slab_at(chunk, addr) })?
        };
        // SAFETY: the caller's promise, and each block goes to the slab that holds it.
        unsafe {
            if let [first, .., last] = *blocks
                && let Some(slab) = slab_of(self, first).filter(|slab| slab.holds(last))
            {
                let own = blocks
                    .iter()
                    .copied()
                    .take_while(|&block| slab.holds(block));
                return self.give_to(runs, slab, own);
            }
            let give_one = |&block| Some(self.give_to(runs, slab_of(self, block)?, [block]));
            blocks.iter().map_while(give_one).sum()
        }
    }

    /// # Safety
    /// As for [`Slab::give`], with at least one block. The slab must be one of these, in `runs`.
    #[inline(always)]
    unsafe fn give_to(
        &mut self,
        runs: &mut Runs<impl Advice>,
        slab: Slab,
        blocks: impl IntoIterator<Item = NonNull<u8>>,
    ) -> usize {
        let was_full = slab.free() == 0;
        // SAFETY: the caller's promise. By *Listed*, the slab is in its list unless it was full.
        unsafe {
            let count = slab.give(blocks);
            if was_full && let Some(directory) = self.0 {
                slab.link(Self::list(directory, SizeClass::small(slab.block_len())));
            }
            if slab.free() == slab.capacity() {
                self.dissolve(runs, slab);
            }
            count
        }
    }
}
