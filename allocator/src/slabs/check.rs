//! The audit of the slabs.

use super::slab::{SLAB, Slab};
use super::{DIRECTORY_LEN, Slabs};
use crate::chunk::{Chunk, Chunks, Page, count, leading};
use crate::class::{SMALL_CLASSES, SizeClass};
use crate::error::{Corruption, ensure};
use crate::units::{GRANULE, PAGE};

impl Slabs {
    /// Audits the slabs in `chunks`. Returns the bytes that they and the directory keep from the
    /// runs without being blocks that were taken.
    pub(crate) fn check(&self, chunks: &Chunks) -> Result<usize, Corruption> {
        let (mut slabs, mut partial, mut spare) = (0, 0, 0);
        for chunk in chunks.iter() {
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
                let flagged =
                    own.end <= ahead.end && count(pages(own.clone()), Page::SLAB) == own.len();
                ensure(
                    start.is_multiple_of(SLAB) && in_runs && flagged,
                    "Flagged",
                    start,
                )?;
                ensure(
                    chunk.count_edges(start + GRANULE..=start + SLAB - GRANULE) == 0,
                    "Flagged",
                    start,
                )?;
                // SAFETY: the flags say that this is a slab. Any bytes are valid links and counts,
                // and the bits are read only if three counts agree on a class.
                let slab = unsafe { Slab::of(chunk.at(start)) };
                ensure(slab.is_tallied(), "Tallied", slab.addr())?;
                ensure(slab.free() < slab.capacity(), "Listed", slab.addr())?;
                slabs += 1;
                partial += usize::from(slab.free() > 0);
                spare += SLAB - (slab.capacity() - slab.free()) * slab.block_len();
                ahead.start = own.end;
            }
        }
        ensure(slabs == self.count(), "Flagged", 0)?;
        let Some(directory) = self.0 else {
            return Ok(0);
        };

        let mut listed = 0;
        for class in SizeClass::first(SMALL_CLASSES) {
            let mut link = Self::list(directory, class);
            // SAFETY: `link` is a list's head, or lies in a slab that was just audited.
            while let Some(slab) = unsafe { link.read() } {
                let is_header = slab.addr().is_multiple_of(SLAB);
                let is_slab = chunks
                    .find(slab.addr())
                    .is_some_and(|chunk| is_flagged(chunk, slab.addr()));
                ensure(is_header && is_slab, "Listed", link.addr())?;
                let belongs = slab.block_len() == class.len() && slab.free() > 0;
                ensure(belongs && slab.back() == link, "Listed", slab.addr())?;
                listed += 1;
                link = slab.next_link();
            }
        }
        ensure(listed == partial, "Listed", 0)?;
        Ok(spare + DIRECTORY_LEN)
    }

    /// If `addr` is in a slab of `chunk`, which has been audited: the length of the taken block that
    /// begins there, or zero if none does.
    pub(crate) fn taken_len(chunk: Chunk, addr: usize) -> Option<usize> {
        // SAFETY: the page is flagged, so by *Flagged* it is part of a slab.
        let slab = is_flagged(chunk, addr).then(|| unsafe { Slab::of(chunk.at(addr)) })?;
        Some(if slab.is_taken(addr) {
            slab.block_len()
        } else {
            0
        })
    }
}

fn is_flagged(chunk: Chunk, addr: usize) -> bool {
    // SAFETY: the page is ready.
    chunk.ready_pages().contains(&(addr / PAGE)) && unsafe { chunk.page(addr) }.contains(Page::SLAB)
}
