//! The audit of an engine.

use super::slab::{HEADER_BYTES, SLAB, Slab};
use super::slabs::DIRECTORY_LEN;
use super::{Engine, Kind};
use crate::base::*;
use crate::guard::{Ground, Hooks};
use crate::memory::chunk::{Chunk, Origin, Page, count, leading};
use crate::memory::pages::Advice;

impl<A: Advice> Engine<A> {
    /// Audits the runs, the slabs and the guards. Returns the bytes of the blocks that are out.
    pub(crate) fn check(&self) -> Result<usize, Corruption> {
        let occupied = self.runs.check()?;
        let overhead = self.check_slabs()? + self.guard.audit(self.chunks.iter())?;
        Ok(occupied.saturating_sub(overhead))
    }

    /// Returns the bytes that the slabs and the directory keep from the runs, without being blocks
    /// that were taken.
    fn check_slabs(&self) -> Result<usize, Corruption> {
        let (mut slabs, mut partial, mut spare) = (0, 0, 0);
        for chunk in self.chunks.iter() {
            let mut ahead = chunk.ready_pages();
            loop {
                // SAFETY: the pages are ready, and only read.
                let pages = |range| &*unsafe { chunk.pages(range) };
                ahead.start += leading(pages(ahead.clone()), Page::SLAB, Page::empty());
                if ahead.is_empty() {
                    break;
                }
                let start = ahead.start * PAGE;
                let own = ahead.start..ahead.start + SLAB / PAGE;
                let in_runs = chunk.base() <= start && chunk.limit().saturating_sub(start) >= SLAB;
                let is_whole = own.end <= ahead.end
                    && count(pages(own.clone()), Page::SLAB) == own.len()
                    && chunk.count_edges(start + GRANULE, start + SLAB - GRANULE) == 0;
                let slab = flagged(chunk, start).filter(|slab| slab.addr() == start);
                ensure(slab.is_some() && in_runs && is_whole, "Flagged", start)?;
                let Some(slab) = slab else { break };
                ensure(slab.is_tallied(), "Tallied", slab.addr())?;
                ensure(slab.free() < slab.capacity(), "Listed", slab.addr())?;
                slabs += 1;
                partial += usize::from(slab.free() > 0);
                spare += SLAB - (slab.capacity() - slab.free()) * slab.block_len();
                ahead.start = own.end;
            }
        }
        ensure(slabs == self.slab_count(), "Flagged", 0)?;
        let mut listed = 0;
        for (index, mut link) in self.lists().enumerate() {
            // SAFETY: `link` is a list's head, or lies in a slab that was just audited.
            while let Some(slab) = unsafe { link.read() } {
                let chunk = self.chunks.find(slab.addr());
                let found = chunk.and_then(|chunk| flagged(chunk, slab.addr()));
                ensure(found == Some(slab), "Listed", link.addr())?;
                let is_alike =
                    index == SMALL_CLASSES || slab.block_len() == SizeClass::at(index).len();
                let belongs = is_alike && slab.free() > 0;
                ensure(belongs && slab.back() == link, "Listed", slab.addr())?;
                listed += 1;
                link = slab.next_link();
            }
        }
        ensure(listed == partial, "Listed", 0)?;
        Ok(spare + self.directory.map_or(0, |_| DIRECTORY_LEN))
    }

    /// Whether any block is padded, or has a chunk of its own.
    pub(crate) fn has_padding(&self) -> bool {
        // SAFETY: the pages are ready, and only read.
        let pages = |chunk: Chunk| &*unsafe { chunk.pages(chunk.ready_pages()) };
        !COMPACT
            && (self.chunks.iter())
                .any(|it| it.origin() == Origin::Own || count(pages(it), Page::PADDED) > 0)
    }

    /// Whether `bytes`, which may be any, lie in the runs of one chunk and are not volatile.
    pub(crate) fn holds(&self, bytes: Range<usize>) -> bool {
        let chunk = self.chunks.find(bytes.start);
        let mut pages = bytes.clone().step_by(PAGE);
        let page = |at: usize| at..bytes.end.min(at.saturating_add(PAGE));
        chunk.is_some_and(|it| !bytes.is_empty() && pages.all(|at| it.at_hand(page(at)).is_some()))
    }

    /// What the maps say of the block of `class` at `addr`, or `None` if there can be none.
    pub(crate) fn kind_at(&self, addr: usize, class: SizeClass) -> Option<Kind> {
        let (chunk, len) = (self.chunks.find(addr)?, class.len());
        let is_inside = addr >= chunk.base() && chunk.limit().saturating_sub(addr) >= len;
        if !is_inside || !addr.is_multiple_of(GRANULE) || !chunk.is_ready(addr + len) {
            return None;
        }
        match flagged(chunk, addr) {
            Some(slab) => (slab.block_len() == len && slab.is_taken(addr)).then_some(Kind::Slab),
            None if chunk.count_edges(addr + GRANULE, addr + len - GRANULE) > 0 => None,
            None if is_paddable(len) && chunk.entry(addr)?.contains(Page::PADDED) => {
                Some(Kind::Padded)
            }
            None => Some(Kind::Run),
        }
    }
}

/// The slab that the flags say `addr` is in.
#[inline]
pub(super) fn flagged(chunk: Chunk, addr: usize) -> Option<Slab> {
    let is_flagged = chunk.entry(addr).is_some_and(|it| it.contains(Page::SLAB));
    let start = addr & !(SLAB - 1);
    let header = chunk
        .at_hand(start..start + HEADER_BYTES)
        .filter(|_| is_flagged)?;
    // SAFETY: the header is at hand. Any bytes are valid links and counts, and the audit reads the
    // bits only if three counts agree on a class.
    Some(unsafe { Slab::of(header) })
}
