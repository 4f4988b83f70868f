//! Statistics, and the audit.
#![forbid(unsafe_code)]

use super::map::FrameMap;
use super::request::FRAME_BYTES;
use super::section::Section;
use super::table::{Extent, SECTION, frames_within, pieces};
use crate::base::*;

/// What a [`FrameMap`] has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct FrameStats {
    /// The frames that have been added, and are not reserved.
    pub total_frames: u64,
    /// Those of them that are free.
    pub free_frames: u64,
    /// How many aligned runs of 2 MiB are free.
    pub free_large_frames: u64,
    /// How many aligned runs of 1 GiB are free.
    pub free_huge_frames: u64,
    /// The free runs of 2 MiB that have been reported since they were last in use.
    pub reported_large_frames: u64,
    /// The address after the highest frame.
    pub end_address: u64,
}

impl FrameMap<'_> {
    fn owned(&self) -> impl Iterator<Item = Range<u64>> {
        let frames = |it: &Extent| frames_within(it.start..it.end);
        self.table
            .extents
            .iter()
            .map(frames)
            .filter(|it| !it.is_empty())
    }

    /// Counts its frames. That takes a step for each 32 MiB.
    pub fn stats(&self) -> FrameStats {
        let sum = |of: fn(&Section) -> u64| self.sections.iter().map(of).sum();
        let is_huge = |&slot: &usize| {
            let slots = self.table.gibibyte(slot).filter(|it| it.start == slot);
            slots.is_some_and(|slots| self.sections[slots].iter().all(Section::is_empty))
        };
        FrameStats {
            total_frames: self.owned().map(|it| it.end - it.start).sum(),
            free_frames: sum(Section::free_frames),
            free_large_frames: sum(|it| it.whole.count_ones().into()),
            free_huge_frames: (0..self.sections.len()).filter(is_huge).count() as u64,
            reported_large_frames: sum(|it| it.reported.count_ones().into()),
            end_address: self.owned().last().map_or(0, |it| it.end * FRAME_BYTES),
        }
    }

    /// Tests every invariant of the map, which only a stray write can break.
    ///
    /// # Errors
    /// The first that is broken, with the address of the damaged part of the map.
    pub fn check(&self) -> Result<(), Corruption> {
        self.audit(false)
    }

    pub(super) fn audit(&self, is_shared: bool) -> Result<(), Corruption> {
        if let Some(name) = self.table.flaw() {
            return Err(broken(name, self.table.extents.as_ptr().addr()));
        }
        let mut owned = self.owned().flat_map(pieces).peekable();
        for (slot, section) in self.sections.iter().enumerate() {
            let address = ptr::from_ref(section).addr();
            if let Some(name) = section.flaw() {
                return Err(broken(name, address));
            }
            let is_listed = self.index.is_right(&self.table, slot, section, is_shared);
            ensure(is_listed, "Listed", address)?;

            let number = self.table.numbers[slot];
            let own = iter::from_fn(|| owned.next_if(|it| it.0 == number));
            let mut gap_start = 0;
            for piece in own.map(|it| it.1).chain(iter::once(SECTION as usize..0)) {
                let gap = mem::replace(&mut gap_start, piece.end)..piece.start;
                ensure(
                    gap.is_empty() || section.last_free(gap).is_none(),
                    "Owned",
                    address,
                )?;
            }
        }
        Ok(())
    }
}
