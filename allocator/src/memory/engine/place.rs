//! Where a block lies, and what can be done with it there.

use core::borrow::Borrow;

use super::Engine;
use super::slab::Slab;
use crate::base::*;
use crate::guard::{CHECKED, Guard, Hooks, STEPWISE, WIPES};
use crate::memory::block::{Block, Unwiped};
use crate::memory::cache::Cache;
use crate::memory::chunk::{Chunk, Origin, Page};
use crate::memory::pages::Advice;
use crate::memory::runs::FreeRun;

/// What a block is part of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Slab,
    /// A run that is as long as the block's medium class.
    Padded,
    Run,
    /// A chunk that holds nothing else.
    Own,
}

/// Why a block has no [`Place`].
#[derive(PartialEq, Eq)]
pub(crate) enum Lost {
    /// It lies in no chunk: safe code can replace a heap while its blocks live.
    Stray,
    /// The guard has noted a misuse.
    Misused,
}

/// A block, owned or borrowed, in the engine that it came from. Holding one proves that the block
/// lies in `chunk`, that the guard has admitted it, and that nothing has changed since.
pub(crate) struct Place<'a, A: Advice, B> {
    engine: &'a mut Engine<A>,
    block: B,
    chunk: Chunk,
    pass: <Guard as Hooks>::Pass,
}

impl<A: Advice> Engine<A> {
    #[inline(always)]
    pub(crate) fn locate<B: Borrow<Block>>(&mut self, block: B) -> Result<Place<'_, A, B>, Lost> {
        let (addr, known) = (block.borrow().addr(), block.borrow());
        let Some(chunk) = self.chunks.find(addr) else {
            // Where there are caches, a front end has asked the marks, and may try a block in any arena.
            let noted = Guard::stray(addr)
                .filter(|_| CHECKED)
                .map(|finding| self.guard.note(finding));
            return Err(noted.map_or(Lost::Stray, |()| Lost::Misused));
        };
        let pass = self.guard.admit(chunk, addr, known.size, known.alignment);
        let pass = pass.ok_or(Lost::Misused)?;
        Ok(Place {
            engine: self,
            block,
            chunk,
            pass,
        })
    }
}

impl<A: Advice, B: Borrow<Block>> Place<'_, A, B> {
    #[inline(always)]
    pub(crate) fn kind(&self) -> Kind {
        let (addr, chunk) = (self.block.borrow().addr(), self.chunk);
        match self.block.borrow().size {
            _ if COMPACT || !Guard::CACHES => Kind::Run,
            // SAFETY: the block lies in the chunk.
            ..=SMALL_MAX if unsafe { self.engine.slab_at(chunk, addr) }.is_some() => Kind::Slab,
            // SAFETY: a block's pages are ready.
            size if is_paddable(size) && unsafe { chunk.page(addr) }.contains(Page::PADDED) => {
                Kind::Padded
            }
            size if charge(size) >= HUGE && chunk.origin() == Origin::Own => Kind::Own,
            _ => Kind::Run,
        }
    }

    /// The most bytes that the block could have where it lies, if its chunk is its own.
    pub(crate) fn capacity(&self) -> usize {
        self.chunk.limit() - self.block.borrow().addr()
    }

    /// Takes a step toward having the maps ready for the block to grow to `len`, if that is far, and
    /// returns whether it did.
    pub(crate) fn prepare_a_piece(&self, len: usize) -> bool {
        let (chunk, wanted) = (self.chunk, self.block.borrow().addr().saturating_add(len));
        self.end_of_run_above() == Some(chunk.limit())
            && chunk.prepare_a_piece(wanted, self.engine.page_group())
    }

    /// The same for the volatile pages that it needs, above it or else below.
    pub(crate) fn claim_a_piece(&mut self, len: usize) -> bool {
        let run =
            self.block.borrow().addr()..self.block.borrow().addr() + self.block.borrow().len();
        // SAFETY: by *Measured*, with no guards, this is the block's run.
        STEPWISE
            && self.kind() == Kind::Run
            && unsafe { self.engine.claim_around(self.chunk, run, len) }
    }

    /// Whether the block is a plain run, and the free run above has what it takes to grow to `len`.
    pub(crate) fn can_grow_to(&self, len: usize) -> bool {
        (self.end_of_run_above()).is_some_and(|end| end - self.block.borrow().addr() >= len)
    }

    /// Where the free run above ends, if there is one and the block is a plain run.
    fn end_of_run_above(&self) -> Option<usize> {
        let block = Some(self.block.borrow()).filter(|_| STEPWISE && self.kind() == Kind::Run)?;
        // SAFETY: by *Measured*, with no guards, the block's run ends there.
        let above = unsafe { FreeRun::above(self.chunk, block.addr() + block.len()) }?;
        let above = self.engine.vetted(above).ok()?;
        Some(above.addr() + above.len())
    }

    /// The block's run, once any slab that it was part of has dissolved, and whether it is padded.
    #[inline(always)]
    fn as_run(&mut self) -> (Range<usize>, bool) {
        let (addr, size) = (self.block.borrow().addr(), self.block.borrow().size);
        let kind = self.kind();
        if kind == Kind::Slab {
            // SAFETY: the slab is the engine's, and by *Listed* in its list if it has a free block.
            unsafe { self.engine.dissolve(Slab::of(self.chunk.at(addr))) };
        }
        let (start, is_padded) = (addr - Guard::LEAD, kind == Kind::Padded);
        let len = match is_padded {
            true => medium_len(size),
            false => Guard::extent(size),
        };
        (start..start + len, is_padded)
    }
}

impl<A: Advice> Place<'_, A, Block> {
    /// Puts a padded block in `cache`, if its stack has room. Otherwise it is still here.
    #[inline(always)]
    pub(crate) fn cache_padded(mut self, cache: &mut Cache) -> Option<Self> {
        if self.kind() == Kind::Padded {
            // SAFETY: by *Measured*, a padded block is as long as its class.
            self.block = unsafe { cache.push_medium(self.block) }.err()?;
        }
        Some(self)
    }

    /// Grows a plain run that has been wiped to `size`, where it lies. If it can't, it comes back.
    pub(crate) fn grow_unwiped(self, size: usize) -> Result<Unwiped, Block> {
        match STEPWISE && self.block.len() < size && self.can_grow_to(size) {
            // SAFETY: the block is such a run, and there are no guards.
            true => unsafe { self.engine.grow_unwiped(self.chunk, self.block, size) },
            false => Err(self.block),
        }
    }

    /// Frees the block, into any quarantine if it `may_wait`. That makes no advice call.
    #[inline(always)]
    pub(crate) fn release(mut self, may_wait: bool) {
        match self.kind() {
            Kind::Slab => {
                // SAFETY: the block is *Unique*, ends here, and lies in a slab of the chunk.
                unsafe { self.engine.give(self.chunk, &[self.block.start]) };
                return;
            }
            // SAFETY: the block is *Unique* and ends here, and the chunk is its own.
            Kind::Own => return unsafe { self.engine.spend(self.chunk, 0..0) },
            Kind::Padded | Kind::Run => {}
        }
        let ((run, is_padded), runs) = (self.as_run(), &mut self.engine.runs);
        // SAFETY: the block is *Unique*, and ends here. By *Measured* this is its run, which has no
        // edge inside but a mark.
        unsafe {
            is_padded.then(|| self.chunk.mark_padded(run.start, false));
            CHECKED.then(|| runs.chunks.set_mark(self.block.addr(), false));
            if !runs.guard.retire(self.pass, may_wait) {
                runs.release(self.chunk, run);
            }
        }
    }
}

impl<A: Advice> Place<'_, A, &mut Block> {
    /// Gives the block the size of `new` where it lies, if the run above has what that takes. A
    /// slab that it is part of dissolves.
    #[inline(always)]
    pub(crate) fn resize(mut self, new: Layout) -> bool {
        if self.kind() == Kind::Own {
            return self.resize_own(new.size());
        }
        let ((run, is_padded), runs) = (self.as_run(), &mut self.engine.runs);
        let (size, held, len) = (new.size(), run.end - run.start, Guard::extent(new.size()));
        if !(is_padded && is_paddable(size) && medium_len(size) == held) {
            // SAFETY: by *Measured*, this is the block's run.
            if len > held && !unsafe { runs.grow_up(self.chunk, run.clone(), len - held) } {
                return false;
            }
            // SAFETY: likewise. Once any mark has gone, what lies past `len` is not the block's.
            unsafe {
                is_padded.then(|| self.chunk.mark_padded(run.start, false));
                (len < held).then(|| runs.release_at(run.start + len, held - len));
            }
        }
        // SAFETY: the run is now the extent of the new size, or padded to its class.
        unsafe { runs.guard.resized(self.pass, size) };
        self.block.size = size;
        true
    }

    /// A chunk is no longer the own of a block that is no longer huge.
    #[cold]
    fn resize_own(self, size: usize) -> bool {
        let (start, fits) = (self.block.addr(), charge(size) <= self.capacity());
        if fits {
            // SAFETY: the chunk is the block's own, and it gives up what lies past its new size.
            (charge(size) < HUGE)
                .then(|| unsafe { self.engine.spend(self.chunk, start..start + charge(size)) });
            self.block.size = size;
        }
        fits
    }

    /// Grows the block to at least `new` into the free runs on both sides of it, and returns where
    /// in it the old contents now are. A guarded block does not grow so, nor one that is to be wiped.
    #[cold]
    pub(crate) fn widen(mut self, new: Layout) -> Option<Range<usize>> {
        (self.kind() != Kind::Own).then_some(())?;
        let ((run, is_padded), runs) = (self.as_run(), &mut self.engine.runs);
        let len =
            Some(charge(new.size())).filter(|&len| Guard::CACHES && !WIPES && len > run.len())?;
        // SAFETY: by *Measured*, this is the block's run.
        let grown = unsafe { runs.grow_down(self.chunk, run.clone(), len, new.align()) }?;
        let contents = run.start - grown.start..run.start - grown.start + self.block.size;
        // SAFETY: the grown run covers the block, which is *Unique*, and has no mark.
        unsafe {
            is_padded.then(|| self.chunk.mark_padded(run.start, false));
            *self.block = Block::new(self.chunk.at(grown.start), grown.len());
        }
        Some(contents)
    }
}
