//! Where a block lies, and what can be done with it there.

use core::borrow::Borrow;

use super::Engine;
use super::slab::Slab;
use crate::base::*;
use crate::guard::{Guard, Hooks};
use crate::memory::block::Block;
use crate::memory::cache::Cache;
use crate::memory::chunk::{Chunk, Page};
use crate::memory::pages::Advice;

/// What a block is part of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Slab,
    /// A run that is as long as the block's medium class.
    Padded,
    Run,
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
            let noted = Guard::stray(addr).map(|finding| self.guard.note(finding));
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
            _ => Kind::Run,
        }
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

    /// Frees the block, into any quarantine if it `may_wait`. That makes no advice call.
    #[inline(always)]
    pub(crate) fn release(mut self, may_wait: bool) {
        if self.kind() == Kind::Slab {
            // SAFETY: the block is *Unique*, ends here, and lies in a slab of the chunk.
            unsafe { self.engine.give(self.chunk, &[self.block.start]) };
            return;
        }
        let ((run, is_padded), runs) = (self.as_run(), &mut self.engine.runs);
        // SAFETY: the block is *Unique*, and ends here. By *Measured* this is its run, which has no
        // edge inside but a mark.
        unsafe {
            is_padded.then(|| self.chunk.mark_padded(run.start, false));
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

    /// Grows the block to `new` into the free runs on both sides of it, and moves its contents
    /// down. A guarded block does not move so.
    #[cold]
    pub(crate) fn slide_down(mut self, new: Layout) -> Option<()> {
        let ((run, is_padded), runs) = (self.as_run(), &mut self.engine.runs);
        let len = Some(charge(new.size())).filter(|&len| Guard::CACHES && len > run.len())?;
        // SAFETY: by *Measured*, this is the block's run.
        let grown = unsafe { runs.grow_down(self.chunk, run.clone(), len, new.align()) }?;
        // SAFETY: the grown run covers the block, which is *Unique*. Once the contents have moved,
        // what lies past `len` is not the block's, which leaves it *Measured*.
        unsafe {
            is_padded.then(|| self.chunk.mark_padded(run.start, false));
            let start = self.chunk.at(grown.start);
            start.copy_from(self.block.start, self.block.size);
            (grown.len() > len).then(|| runs.release_at(grown.start + len, grown.len() - len));
            *self.block = Block::new(start, new.size());
        }
        Some(())
    }
}
