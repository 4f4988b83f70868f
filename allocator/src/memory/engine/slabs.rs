//! Slabs: small blocks in bulk, for heaps with room to spare.
//!
//! A burst of small requests costs one split for each slab, not for each block. A class gets slabs
//! only once it has shown demand, and a slab goes back to the runs when its last block does, so
//! idle classes strand nothing. When memory is short, a slab that is partly used *dissolves*: its
//! blocks become plain runs where they lie, and the bytes between them are free for any size.
//!
//! # Invariants
//! - **Flagged**: a page has the `SLAB` flag exactly when it is part of a slab.
//! - **Listed**: a slab is in its class's list, or in that of those being sifted, exactly when some
//!   of its blocks are free; none has all of them free.

use core::mem::MaybeUninit;

use super::Engine;
use super::slab::{HEADER_BYTES, Link, SLAB, Slab};
use crate::base::*;
use crate::guard::{Guard, Hooks, SEALED};
use crate::memory::chunk::{Chunk, Page};
use crate::memory::runs::Look;
use crate::memory::{block::Block, cache::Stack, pages::Advice};

/// Blocks that a class gets as plain runs before it has earned a slab.
pub(super) const EARNED_AFTER: u8 = 32;

/// Slabs that one step of sifting looks at.
const SIFTED_AT_ONCE: usize = 256;

/// The lists of slabs. It is a block of the heap, and goes back with the last slab.
pub(super) struct Directory {
    /// One for each class, and then one of slabs that are being sifted.
    lists: [Link; SMALL_CLASSES + 1],
    demand: [u8; SMALL_CLASSES],
    slabs: usize,
}

pub(super) const DIRECTORY_LEN: usize = charge(size_of::<Directory>());

impl<A: Advice> Engine<A> {
    #[inline(always)]
    fn directory(&self) -> Option<NonNull<Directory>> {
        self.directory.map(NonNull::cast)
    }

    #[inline]
    pub(crate) fn has_slabs(&self) -> bool {
        !COMPACT && Guard::CACHES && self.directory.is_some()
    }

    /// Lets the heap have slabs, if there is room for the directory.
    pub(crate) fn open_slabs(&mut self) {
        if Guard::CACHES && self.directory.is_none() {
            let block = self.cut(Layout::new::<Directory>(), Look::Heads);
            self.directory = block.map(|block| block.into_raw().cast());
            // SAFETY: the block is new and long enough, and a directory of zeros is an empty one.
            self.directory()
                .inspect(|it| unsafe { it.write_bytes(0, 1) });
        }
    }

    /// Frees the directory, if there are no slabs.
    pub(crate) fn close_slabs_if_unused(&mut self) {
        let is_unused = self.has_slabs() && self.slab_count() == 0;
        if let Some(directory) = self.directory.take_if(|_| is_unused) {
            // SAFETY: `open_slabs` cut it, and with no slabs nothing points into it.
            unsafe { self.release_at(directory.addr().get(), DIRECTORY_LEN) };
        }
    }

    pub(super) fn slab_count(&self) -> usize {
        // SAFETY: the directory is ours.
        (self.directory()).map_or(0, |it| unsafe { (*it.as_ptr()).slabs })
    }

    /// Bytes of the directory, the slabs' headers and the guards.
    pub(crate) fn metadata_bytes(&self) -> usize {
        let slabs = DIRECTORY_LEN + self.slab_count() * HEADER_BYTES;
        self.guard.guard_bytes() + self.directory.map_or(0, |_| slabs)
    }

    /// The head of the list of a small `class`, if the heap may have slabs.
    #[inline]
    pub(super) fn list(&self, class: SizeClass) -> Option<*mut Link> {
        let directory = self.directory().filter(|_| class.index() < SMALL_CLASSES)?;
        // SAFETY: the directory is ours.
        Some(
            unsafe { &raw mut (*directory.as_ptr()).lists }
                .cast::<Link>()
                .wrapping_add(class.index()),
        )
    }

    /// The head of every list, if the heap may have slabs.
    pub(super) fn lists(&self) -> impl Iterator<Item = *mut Link> + use<A> {
        let first = self.list(SizeClass::at(0));
        (0..=SMALL_CLASSES).filter_map(move |index| Some(first?.wrapping_add(index)))
    }

    /// Puts up to `count` blocks from slabs on the stack of a small class.
    #[inline(always)]
    pub(crate) fn fill(&mut self, stack: &mut Stack<'_>, count: usize, may_add_slab: bool) {
        let class = stack.class();
        // SAFETY: `take` says how many blocks of the class it wrote.
        unsafe { stack.fill(count, |slots| self.take(class, slots, may_add_slab)) }
    }

    /// One block from a slab that there is already. Its blocks are as aligned as their length.
    pub(crate) fn take_from_slab(&mut self, layout: Layout) -> Option<Block> {
        let (len, mut slot) = (charge(layout.size()), [MaybeUninit::uninit()]);
        let class = (len & (layout.align() - 1) == 0).then(|| SizeClass::exact(len))?;
        let is_taken = self.take(class, &mut slot, false) == 1;
        // SAFETY: `take` wrote a block of the class.
        is_taken.then(|| unsafe { Block::new(slot[0].assume_init(), layout.size()) })
    }

    /// Writes free blocks of `class` to the first of `slots`, and returns how many. A new slab is
    /// made only for the first of them, and only if it `may_add` one.
    #[inline]
    pub(super) fn take(&mut self, class: SizeClass, slots: &mut [Slot], may_add: bool) -> usize {
        let (Some(list), mut taken) = (self.list(class), 0) else {
            return 0;
        };
        while let Some(rest) = slots.get_mut(taken..).filter(|rest| !rest.is_empty()) {
            if !self.vet_list(list) {
                break;
            }
            let add = || (may_add && taken == 0).then(|| self.add_slab(class))?;
            // SAFETY: the list is ours.
            let Some(slab) = unsafe { list.read() }.or_else(add) else {
                break;
            };
            if !self.vet_source(slab, class, rest.len()) {
                break;
            }
            let count = rest.len().min(slab.free());
            // SAFETY: the slab has `count` free blocks.
            unsafe { slab.take(&mut rest[..count]) };
            if slab.free() == 0 {
                // SAFETY: it was listed, and this keeps *Listed*.
                unsafe { slab.unlink() };
            }
            taken += count;
        }
        taken
    }

    /// Makes and lists a slab for `class`, if it has earned one and there is room. The caller is to
    /// take a block at once, which keeps *Listed*.
    #[inline(never)]
    fn add_slab(&mut self, class: SizeClass) -> Option<Slab> {
        let (list, directory) = (self.list(class)?, self.directory()?.as_ptr());
        // SAFETY: the directory is ours.
        let demand = unsafe { &mut (*directory).demand[class.index() % SMALL_CLASSES] };
        if *demand < EARNED_AFTER {
            *demand += 1;
            return None;
        }
        let layout = Layout::from_size_align(SLAB, SLAB).ok()?;
        let run = self.cut(layout, Look::Heads)?.into_raw();
        // SAFETY: the run is new, and as long and as aligned as a slab. A class with a list is small.
        unsafe {
            let slab = Slab::create(run, class);
            self.flag(slab, Page::SLAB);
            slab.link(list);
            (*directory).slabs = (*directory).slabs.wrapping_add(1);
            Some(slab)
        }
    }

    /// # Safety
    /// The slab must lie in this heap.
    unsafe fn flag(&mut self, slab: Slab, flags: Page) {
        let pages = slab.addr() / PAGE..(slab.addr() + SLAB) / PAGE;
        // SAFETY: a slab's pages are ready, and the view ends here.
        unsafe { self.chunks.of(slab.addr()).pages(pages) }.fill(flags);
    }

    /// The slab that the block at `addr` is part of.
    ///
    /// # Safety
    /// A block of `chunk`, which is one of this heap's, must lie at `addr`.
    #[inline]
    pub(super) unsafe fn slab_at(&self, chunk: Chunk, addr: usize) -> Option<Slab> {
        // SAFETY: the page of a block is ready, and by *Flagged* its flag means a slab.
        unsafe {
            (self.has_slabs() && chunk.page(addr).contains(Page::SLAB))
                .then(|| Slab::of(chunk.at(addr)))
        }
    }

    /// Dissolves a slab that has a free block, and returns whether there was one.
    pub(crate) fn dissolve_a_slab(&mut self) -> bool {
        // SAFETY: the lists are ours.
        let found = self
            .lists()
            .find_map(|list| Some((list, unsafe { list.read() }?)));
        let slab = found
            .filter(|&(list, _)| self.vet_list(list))
            .map(|(_, slab)| slab);
        // SAFETY: the slab is listed, so it is this heap's.
        slab.map(|slab| unsafe { self.dissolve(slab) }).is_some()
    }

    /// Takes a step of dissolving the slabs that have at most `percent` of their blocks in use, from
    /// the class numbered `next` on. Returns whether it is done.
    ///
    /// A class's list is set aside, and each slab that stays goes back, so no place in it has to
    /// outlast a step.
    pub(crate) fn sift_slabs(&mut self, percent: usize, next: &mut usize) -> bool {
        let Some(aside) = self.lists().last() else {
            return true;
        };
        for _ in 0..SIFTED_AT_ONCE {
            if !self.vet_list(aside) {
                return true;
            }
            // SAFETY: the lists are ours.
            let Some(slab) = (unsafe { aside.read() }) else {
                let Some(list) = self
                    .list(SizeClass::at(*next))
                    .filter(|&it| self.vet_list(it))
                else {
                    return true;
                };
                // SAFETY: likewise, and the list that is moved to is empty.
                unsafe { Slab::move_list(list, aside) };
                *next += 1;
                continue;
            };
            if !self.vet_whole(slab) {
                return true;
            }
            if (slab.capacity() - slab.free()) * 100 <= slab.capacity() * percent {
                // SAFETY: the slab is listed, so it is this heap's.
                unsafe { self.dissolve(slab) };
                break;
            } else if let Some(list) = self.list(SizeClass::exact(slab.block_len())) {
                if !self.vet_list(list) {
                    return true;
                }
                // SAFETY: it goes from one of our lists to another, which keeps *Listed*.
                unsafe { (slab.unlink(), slab.link(list)) };
            }
        }
        false
    }

    /// Makes each block in use a plain run where it lies, and frees the rest of the slab.
    ///
    /// # Safety
    /// The slab must be this heap's, and in its list if it has any free block.
    #[inline(never)]
    pub(super) unsafe fn dissolve(&mut self, slab: Slab) {
        if !self.vet_whole(slab) {
            return;
        }
        // SAFETY: the caller's promise.
        unsafe {
            (slab.free() > 0).then(|| slab.unlink());
            self.directory()
                .inspect(|it| (*it.as_ptr()).slabs = (*it.as_ptr()).slabs.wrapping_sub(1));
            self.flag(slab, Page::empty());
        }
        // SAFETY: a block is exactly as long as its class and has no edge bit inside, as a plain run
        // is, and so are the gaps, which nothing uses.
        let mut release =
            |gap: Range<_>| unsafe { self.release_at(slab.addr() + gap.start, gap.len()) };
        match slab.free() == slab.capacity() {
            true => release(0..SLAB),
            false => slab.gaps().for_each(release),
        }
    }

    /// Frees some of the first of `blocks`, which lie in slabs of `chunk`, and returns how many. That
    /// is none only if the very first is in no slab, or no longer.
    ///
    /// Blocks that were born together often die together, and then their slab is looked up once. A
    /// batch that looks mixed goes block by block, as a test for each change of slab would mispredict.
    ///
    /// # Safety
    /// They must be blocks that are unused from now on, and `chunk` must be one of this heap's.
    #[inline]
    pub(super) unsafe fn give(&mut self, chunk: Chunk, blocks: &[NonNull<u8>]) -> usize {
        let slab_of = |engine: &Self, block: NonNull<u8>| {
            let addr = block.addr().get();
            // SAFETY: the caller's promise, and the block is in the chunk.
            (chunk.covers(addr)).then(|| unsafe { engine.slab_at(chunk, addr) })?
        };
        if let [first, .., last] = *blocks
            && let Some(slab) = slab_of(self, first).filter(|slab| slab.holds(last))
        {
            let own = blocks.iter().copied().take_while(|&it| slab.holds(it));
            // SAFETY: the caller's promise, and each block goes to the slab that holds it.
            return unsafe { self.give_to(slab, own) };
        }
        // SAFETY: likewise.
        let give_one = |&block| Some(unsafe { self.give_to(slab_of(self, block)?, [block]) });
        blocks.iter().map_while(give_one).sum()
    }

    /// # Safety
    /// As for [`Slab::give`], with at least one block. The slab must be this heap's.
    #[inline(always)]
    unsafe fn give_to(&mut self, slab: Slab, all: impl IntoIterator<Item = NonNull<u8>>) -> usize {
        let was_full = slab.free() == 0;
        let list = |it: &Self| was_full.then(|| it.list(SizeClass::exact(slab.block_len())))?;
        if SEALED
            && !(self.vet_slab(slab, |_| true) && list(self).is_none_or(|it| self.vet_list(it)))
        {
            return 0;
        }
        // SAFETY: the caller's promise. By *Listed*, the slab is in its list unless it was full.
        unsafe {
            let count = slab.give(all);
            if let Some(list) = list(self) {
                slab.link(list);
            }
            if slab.free() == slab.capacity() {
                self.dissolve(slab);
            }
            count
        }
    }
}

type Slot = MaybeUninit<NonNull<u8>>;
