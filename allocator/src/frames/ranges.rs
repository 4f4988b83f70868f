//! Adding ranges of RAM, and taking them away.

use core::mem::MaybeUninit;

use super::map::{FrameMap, map_bytes};
use super::request::{FRAME_BYTES, FrameError};
use super::section::{SECTION_FRAMES, Section};
use super::table::{Extent, SECTION, frames_within};
use crate::base::*;

/// How many more ranges a map that is made in place has room for.
const SPARE_RANGES: usize = 8;

/// The ranges in the order of their starts, which takes no memory and the square of their number.
fn ascending(ranges: impl Iterator<Item = Range<u64>> + Clone) -> impl Iterator<Item = Range<u64>> {
    let keys = ranges
        .filter(|it| !it.is_empty())
        .map(|it| (it.start, it.end));
    let after = move |last: Option<(u64, u64)>| keys.clone().filter(|&it| Some(it) > last).min();
    iter::successors(after(None), move |&last| after(Some(last))).map(|(start, end)| start..end)
}

/// The same, with those that touch or overlap made one.
fn merged(ranges: impl Iterator<Item = Range<u64>> + Clone) -> impl Iterator<Item = Range<u64>> {
    let mut ranges = ascending(ranges).peekable();
    iter::from_fn(move || {
        let mut range = ranges.next()?;
        while let Some(next) = ranges.next_if(|next| next.start <= range.end) {
            range.end = range.end.max(next.end);
        }
        Some(range)
    })
}

/// The bytes of each frame that `bytes` touch.
fn widened(bytes: &Range<u64>) -> Range<u64> {
    let end = bytes.end.checked_next_multiple_of(FRAME_BYTES);
    bytes.start - bytes.start % FRAME_BYTES..end.unwrap_or(u64::MAX)
}

impl FrameMap<'_> {
    /// The frames of `ram` that are not `reserved`, with the map in some of them: as high as it fits
    /// below 4 GiB, or else above. It has room to [`add`](Self::add) the reserved ranges later, as far
    /// as they are within `ram`.
    ///
    /// # Errors
    /// [`NoRoom`](FrameError::NoRoom), if no range can hold the map.
    ///
    /// # Safety
    /// Nothing else may use what is in `ram` and not `reserved`. For as long as the result's lifetime,
    /// that and any range added later must be valid to read and write at its address plus `offset`,
    /// with exposed provenance.
    pub unsafe fn in_place(
        ram: impl IntoIterator<Item = Range<u64>, IntoIter: Clone>,
        reserved: &[Range<u64>],
        offset: usize,
    ) -> Result<Self, FrameError> {
        let ram = ram.into_iter();
        let sum = |(bytes, count), it: Range<u64>| (bytes + (it.end - it.start), count + 1);
        let (ram_bytes, ranges) = merged(ram.clone()).fold((0, 0), sum);
        let bytes = map_bytes(ram_bytes, ranges + reserved.len() + SPARE_RANGES);
        let count = (bytes as u64).div_ceil(FRAME_BYTES);

        let reserved = reserved.iter().filter(|it| !it.is_empty());
        let barred = reserved.clone().map(|it| frames_within(widened(it)));
        let place_in = |frames: Range<u64>| {
            let mut end = frames.end;
            loop {
                let start = end.checked_sub(count).filter(|&it| it >= frames.start)?;
                match barred.clone().find(|it| it.start < end && start < it.end) {
                    Some(obstacle) => end = obstacle.start,
                    None => return Some(start * FRAME_BYTES),
                }
            }
        };
        let place_below = |limit: u64| {
            let ranges = merged(ram.clone()).map(|it| frames_within(it.start..it.end.min(limit)));
            ranges.filter_map(place_in).last()
        };
        let address = place_below(1 << 32).or_else(|| place_below(u64::MAX));
        let address = address.ok_or(FrameError::NoRoom)?;
        let start = ptr::with_exposed_provenance_mut(offset.wrapping_add(address as usize));
        let start: NonNull<MaybeUninit<u8>> = NonNull::new(start).ok_or(FrameError::NoRoom)?;

        // SAFETY: these bytes are in `ram` and not reserved. They are allocated below, for good.
        let mut map = Self::new(unsafe { slice::from_raw_parts_mut(start.as_ptr(), bytes) });
        // SAFETY: the caller's promise. What it does not cover is taken out before any is handed out.
        unsafe { map.add_all(ram)? };
        reserved.cloned().try_for_each(|it| map.reserve(it))?;
        map.allocate_at(address, count)?;
        map.direct_map = Some(offset);
        Ok(map)
    }

    /// [`add`](Self::add) for each of `ranges`, in the order that is fastest.
    ///
    /// # Errors
    /// [`MapFull`](FrameError::MapFull). The ranges below the one that did not fit have been added.
    ///
    /// # Safety
    /// Nothing else may use the frames that are new to the map.
    pub unsafe fn add_all(
        &mut self,
        ranges: impl IntoIterator<Item = Range<u64>, IntoIter: Clone>,
    ) -> Result<(), FrameError> {
        // SAFETY: the caller's promise.
        merged(ranges.into_iter()).try_for_each(|range| unsafe { self.add(range) })
    }

    /// Adds a range of RAM, at any time and of any alignment. A frame is free once all its bytes have
    /// been added. Those that the map has already stay as they are, and reserved ones come back.
    ///
    /// # Errors
    /// [`MapFull`](FrameError::MapFull), which [`move_to`](Self::move_to) mends.
    ///
    /// # Safety
    /// Nothing else may use the frames that are new to the map.
    pub unsafe fn add(&mut self, range: Range<u64>) -> Result<(), FrameError> {
        if range.is_empty() {
            return Ok(());
        }
        let extents = &self.table.extents;
        let met = extents.partition_point(|it| it.end < range.start)
            ..extents.partition_point(|it| it.start <= range.end);
        let widen = |all: Range<u64>, it: &Extent| all.start.min(it.start)..all.end.max(it.end);
        let all = extents[met.clone()].iter().fold(range.clone(), widen);
        // Its ends may complete a frame that an extent has begun.
        let touched = widened(&range);
        let frames = frames_within(touched.start.max(all.start)..touched.end.min(all.end));
        if met.is_empty() && extents.spare() == 0 {
            return Err(FrameError::MapFull);
        }

        if !frames.is_empty() {
            self.make_sections(frames.clone())?;
        }
        let mut gap_start = frames.start;
        for at in met.clone() {
            let Extent { start, end, .. } = self.table.extents[at];
            let had = frames_within(start..end);
            if !had.is_empty() {
                self.open(gap_start..had.start.min(frames.end));
                gap_start = gap_start.max(had.end);
            }
        }
        self.open(gap_start..frames.end);

        let (start, end) = (all.start, all.end);
        (self.table.extents).splice(
            met,
            1,
            Extent {
                start,
                end,
                shift: 0,
            },
        );
        self.table.place();
        Ok(())
    }

    /// Gives each of `frames` a section. A new one that they fill is empty, and any other is full.
    fn make_sections(&mut self, frames: Range<u64>) -> Result<(), FrameError> {
        let numbers = frames.start / SECTION..frames.end.div_ceil(SECTION);
        let slots = self.table.slots_below(numbers.start)..self.table.slots_below(numbers.end);
        let missing = usize::try_from(numbers.end - numbers.start - slots.len() as u64);
        let missing = missing.ok().filter(|&it| it <= self.sections.spare());
        let missing = missing.ok_or(FrameError::MapFull)?;
        let moves_others = missing > 0 && slots.start < self.sections.len();

        // The new ones go in above the old, which then move up to their places.
        self.sections
            .splice(slots.end..slots.end, missing, Section::EMPTY);
        self.table.numbers.splice(slots.end..slots.end, missing, 0);
        let mut old = slots.clone();
        for number in numbers.clone().rev() {
            let slot = slots.start + (number - numbers.start) as usize;
            if !old.is_empty() && self.table.numbers[old.end - 1] == number {
                old.end -= 1;
                self.sections.swap(old.end, slot);
            } else if number * SECTION < frames.start || frames.end < (number + 1) * SECTION {
                self.sections[slot] = Section::FULL;
            }
            self.table.numbers[slot] = number;
        }
        if moves_others {
            self.index.rebuild(&self.table, &mut self.sections);
        } else if missing > 0 {
            // A higher zone may have begun, which no claim knows of.
            self.release_claims();
        }
        Ok(())
    }

    pub(super) fn release_claims(&mut self) {
        for cpu in 0..self.index.claims.len() {
            if let Some(slot) = self.index.release(cpu) {
                self.roamer().list(slot);
            }
        }
    }

    /// Frees `frames`, which no extent has, unless their section was made empty for them.
    fn open(&mut self, frames: Range<u64>) {
        self.change(frames, |section, piece| {
            if piece.len() < SECTION_FRAMES || !section.is_empty() {
                section.give(piece);
            }
        });
    }

    /// Takes each frame that `range` touches out of the map, until that range is added again. Those that the
    /// map does not have are passed over.
    ///
    /// # Errors
    /// [`InUse`](FrameError::InUse), or [`MapFull`](FrameError::MapFull) if this would cut a range in
    /// two and there is no room for another.
    pub fn reserve(&mut self, range: Range<u64>) -> Result<(), FrameError> {
        let (Range { start, end }, touched) = (range.clone(), widened(&range));
        let extents = &self.table.extents;
        let met = extents.partition_point(|it| it.end <= start)
            ..extents.partition_point(|it| it.start < end);
        if range.is_empty() || met.is_empty() {
            return Ok(());
        }
        let part =
            |it: &Extent| frames_within(it.start.max(touched.start)..it.end.min(touched.end));
        let is_in_use = |it: &Extent| self.first_used(part(it), false).is_some();
        if extents[met.clone()].iter().any(is_in_use) {
            return Err(FrameError::InUse);
        }
        let before = Extent {
            end: start,
            ..extents[met.start]
        };
        let after = Extent {
            start: end,
            ..extents[met.end - 1]
        };
        let kept = [before, after].into_iter().filter(|it| it.start < it.end);
        if kept.clone().count() > met.len() + extents.spare() {
            return Err(FrameError::MapFull);
        }

        for at in met.clone() {
            self.take(part(&self.table.extents[at]));
        }
        self.table.extents.splice(met.clone(), 0, before);
        for extent in kept.rev() {
            self.table.extents.splice(met.start..met.start, 1, extent);
        }
        self.table.place();
        Ok(())
    }
}
