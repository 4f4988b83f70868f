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
        when_checked!(self.check_guarded());
        let occupied = self.runs.check(self.counters.padded as usize)?;
        let mut idle = self.slabs.check(self.runs.chunks())?;
        idle += self.cache.table().map_or(0, |(_, len)| len);
        for class in SizeClass::first(self.cache.classes()) {
            for &block in self.cache.checked_blocks(class)? {
                let is_medium = class.index() >= SMALL_CLASSES;
                let found = self
                    .block_of(class, block)
                    .filter(|&(_, padded)| padded == is_medium);
                ensure(found.is_some(), "Stacked", block.addr().get())?;
                idle += found.map_or(0, |(len, _)| len);
            }
        }
        // Only padding holds bytes that are not charged.
        let exact = self.counters.padded == 0;
        let accounted = idle.saturating_add(self.used());
        ensure(
            accounted == occupied || (accounted < occupied && !exact),
            "Charged",
            0,
        )
    }

    /// Whether `block` can be a block of `class` that this heap has handed out. The heap must have
    /// been audited.
    pub(crate) fn has_lent(&self, class: SizeClass, block: NonNull<u8>) -> bool {
        let is_cached = self
            .cache
            .blocks(class)
            .is_some_and(|blocks| blocks.contains(&Some(block)));
        self.block_of(class, block).is_some() && !is_cached
    }

    /// The true length of `block` and whether it is padded, or `None` if it can't be of `class`.
    fn block_of(&self, class: SizeClass, block: NonNull<u8>) -> Option<(usize, bool)> {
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
            return (held == len).then_some((held, false));
        }
        let inside = if len > GRANULE {
            chunk.count_edges(addr + GRANULE..=addr + len - GRANULE)
        } else {
            0
        };
        (inside <= usize::from(class.index() >= SMALL_CLASSES)).then_some((len, inside == 1))
    }
}
