//! Which frames there are, and where their sections are kept.
//!
//! A section's *number* is its address over 32 MiB. Its *slot* is its place among those that exist.
//!
//! # Invariants
//! - **Ordered**: the extents rise, and no two touch. The numbers rise, and every whole frame of an
//!   extent has its section among them.
//! - **Placed**: each extent's `shift`, and `zones`, are as the numbers give them.
#![forbid(unsafe_code)]

use super::request::{FRAME_BYTES, FrameError};
use super::section::SECTION_FRAMES;
use super::store::Store;
use crate::base::*;

pub(super) const SECTION: u64 = SECTION_FRAMES as u64;
pub(super) const GIB_SECTIONS: usize = (1 << 30) / FRAME_BYTES as usize / SECTION_FRAMES;
/// The first section of each zone above the lowest: those at 32 MiB and at 4 GiB.
pub(super) const ZONES: [u64; 2] = [1, 4 * GIB_SECTIONS as u64];

/// A range of RAM, to the byte, so that two that meet within a frame make that frame.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub(super) start: u64,
    pub(super) end: u64,
    /// The number of each of its sections, less that section's slot.
    pub(super) shift: u64,
}

/// The frames that lie wholly within `bytes`.
pub(super) fn frames_within(bytes: Range<u64>) -> Range<u64> {
    bytes.start.div_ceil(FRAME_BYTES)..bytes.end / FRAME_BYTES
}

/// The number of each section that `frames` touch, and their offsets in it.
pub(super) fn pieces(frames: Range<u64>) -> impl Iterator<Item = (u64, Range<usize>)> {
    let numbers = frames.start / SECTION..frames.end.div_ceil(SECTION);
    let piece = move |number| {
        let offset = |frame: u64| frame.saturating_sub(number * SECTION).min(SECTION) as usize;
        (number, offset(frames.start)..offset(frames.end))
    };
    numbers.map(piece).filter(|(_, piece)| !piece.is_empty())
}

pub(super) struct Table<'a> {
    pub(super) extents: Store<'a, Extent>,
    pub(super) numbers: Store<'a, u64>,
    /// The first slot of each of `ZONES`.
    zones: [usize; 2],
}

impl<'a> Table<'a> {
    pub(super) const fn new(extents: Store<'a, Extent>, numbers: Store<'a, u64>) -> Self {
        Self {
            extents,
            numbers,
            zones: [0; 2],
        }
    }

    /// The slot of the first of `count` frames at `address`, which must all be ours. Those of the
    /// others follow it.
    #[inline(always)]
    pub(super) fn locate(&self, address: u64, count: u64) -> Result<usize, FrameError> {
        if !address.is_multiple_of(FRAME_BYTES) || count == 0 {
            return Err(FrameError::Malformed);
        }
        // Most frames in use are in the last extent.
        let extent = match self.extents.last() {
            Some(last) if last.start <= address => Some(last),
            _ => self
                .extents
                .get(self.extents.partition_point(|it| it.end <= address)),
        };
        let holds = |it: &&Extent| {
            it.start <= address && it.end.saturating_sub(address) / FRAME_BYTES >= count
        };
        let extent = extent.filter(holds).ok_or(FrameError::NotOwned)?;
        Ok((address / FRAME_BYTES / SECTION - extent.shift) as usize)
    }

    /// How many sections have a lower number.
    pub(super) fn slots_below(&self, number: u64) -> usize {
        match self.numbers.last() {
            Some(&last) if last < number => self.numbers.len(),
            _ => self.numbers.partition_point(|&other| other < number),
        }
    }

    /// The slots of each of `ZONES`, the highest first.
    #[inline]
    pub(super) fn zones(&self) -> [Range<usize>; 2] {
        [
            self.zones[1]..self.numbers.len(),
            self.zones[0]..self.zones[1],
        ]
    }

    /// The slots of the GiB that `slot` is in, if it has all its sections.
    pub(super) fn gibibyte(&self, slot: usize) -> Option<Range<usize>> {
        let first = slot.checked_sub((self.numbers[slot] % GIB_SECTIONS as u64) as usize)?;
        let numbers = self.numbers.get(first..first + GIB_SECTIONS)?;
        let is_all = numbers[GIB_SECTIONS - 1] - numbers[0] == GIB_SECTIONS as u64 - 1;
        is_all.then_some(first..first + GIB_SECTIONS)
    }

    /// What *Placed* asks of an extent that starts at `address`.
    fn shift_at(&self, address: u64) -> u64 {
        let number = address.div_ceil(FRAME_BYTES) / SECTION;
        number - self.slots_below(number) as u64
    }

    /// Establishes *Placed*.
    pub(super) fn place(&mut self) {
        for at in 0..self.extents.len() {
            self.extents[at].shift = self.shift_at(self.extents[at].start);
        }
        self.zones = ZONES.map(|number| self.slots_below(number));
    }

    /// The name of an invariant that does not hold.
    pub(super) fn flaw(&self) -> Option<&'static str> {
        let has_sections = |it: &Extent| {
            let mut pieces = pieces(frames_within(it.start..it.end));
            it.start < it.end && pieces.all(|piece| self.numbers.binary_search(&piece.0).is_ok())
        };
        let is_ordered = self.numbers.is_sorted_by(|a, b| a < b)
            && self.extents.is_sorted_by(|a, b| a.end < b.start)
            && self.extents.iter().all(has_sections);
        if !is_ordered {
            return Some("Ordered");
        }
        let is_placed = (self.extents.iter()).all(|it| it.shift == self.shift_at(it.start))
            && self.zones == ZONES.map(|number| self.slots_below(number));
        (!is_placed).then_some("Placed")
    }
}
