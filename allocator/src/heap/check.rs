//! The heap's audit of itself.

use core::ptr::NonNull;

use super::Heap;
use crate::advice::Advice;
use crate::class::{SMALL_CLASSES, SizeClass};
use crate::error::{Corruption, ensure};
use crate::slabs::Slabs;
use crate::units::{GRANULE, PAGE};

impl<A: Advice> Heap<A> {
    /// Audits every invariant, in time that grows with the part of the heap that has been used.
    ///
    /// It reads no live block and no volatile page, and follows no link of a free run or a slab
    /// until it knows where that leads.
    ///
    /// # Errors
    /// The first invariant that is found broken.
    pub fn check(&self) -> Result<(), Corruption> {
        let occupied = self.runs.check(self.counters.padded as usize)?;
        let mut idle = self.slabs.check(self.runs.chunks())?;
        idle += self.cache.table().map_or(0, |(_, len)| len);
        for class in SizeClass::first(self.cache.classes()) {
            let blocks = self.cache.blocks(class).ok_or(Corruption {
                invariant: "Stacked",
                address: 0,
            })?;
            for (below, block) in blocks.iter().enumerate() {
                let len = block.and_then(|block| self.cached_len(class, block));
                let once = !blocks.iter().take(below).any(|other| other == block);
                ensure(
                    len.is_some() && once,
                    "Stacked",
                    block.map_or(0, |block| block.addr().get()),
                )?;
                idle += len.unwrap_or(0);
            }
        }
        // Only padding, and blocks that shrank inside a slab, hold bytes that are not charged.
        let exact = self.counters.padded == 0 && !self.slabs.is_open();
        let accounted = idle.saturating_add(self.used());
        ensure(
            accounted == occupied || (accounted < occupied && !exact),
            "Charged",
            0,
        )
    }

    /// The true length of a cached block, or `None` if it can't be a block of `class`.
    fn cached_len(&self, class: SizeClass, block: NonNull<u8>) -> Option<usize> {
        let (addr, len) = (block.addr().get(), class.len());
        let chunk = self.runs.chunks().find(addr)?;
        let in_runs = addr >= chunk.base() && chunk.limit().saturating_sub(addr) >= len;
        if !in_runs
            || !addr.is_multiple_of(GRANULE)
            || !chunk.ready_pages().contains(&((addr + len) / PAGE))
        {
            return None;
        }
        if let Some(held) = Slabs::taken_len(chunk, addr) {
            return (held >= len).then_some(held);
        }
        let marks = usize::from(class.index() >= SMALL_CLASSES);
        let inside = if len > GRANULE {
            chunk.count_edges(addr + GRANULE..=addr + len - GRANULE)
        } else {
            0
        };
        (inside == marks).then_some(len)
    }
}
