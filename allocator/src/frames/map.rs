//! The frame allocator, for one owner.

use core::mem::MaybeUninit;

use super::index::{self, Epoch, Index, Row};
use super::request::{FRAME_BYTES, FrameError, Request};
use super::roam::{Roamer, has_news, take_frame_nearby, take_nearby};
use super::section::{BLOCK_FRAMES, SECTION_FRAMES, Section};
use super::store::Store;
use super::table::{Extent, SECTION, Table, pieces};
use crate::base::*;

/// The memory that a [`FrameMap`] needs for `ram_bytes` of RAM, in so many `ranges`: 1.1 bits for
/// each frame, and 2.3 KiB for each range. Holes between the ranges cost nothing. A reserved range
/// counts as one more.
pub const fn map_bytes(ram_bytes: u64, ranges: usize) -> usize {
    // A range may reach into a section at each end.
    let slots =
        (ram_bytes / FRAME_BYTES / SECTION).saturating_add((ranges as u64).saturating_mul(2));
    match slots < (usize::MAX / 2 / size_of::<Section>()) as u64 {
        true => bytes_for(slots as usize),
        false => usize::MAX,
    }
}

/// The memory for so many sections and half as many extents, at any alignment.
const fn bytes_for(slots: usize) -> usize {
    slots * (size_of::<Section>() + size_of::<u64>())
        + slots / 2 * size_of::<Extent>()
        + index::rows(slots) * size_of::<Row>()
        + align_of::<u64>()
}

const _: () = assert!(map_bytes(1 << 40, 1) as u64 * 80 < 11 * (1 << 40) / FRAME_BYTES);

/// Which frames of a machine are free. For several CPUs or interrupt handlers, put it in a
/// [`SharedFrames`](super::SharedFrames).
///
/// Addresses are physical, and in bytes. Frames come from the top down: those below 4 GiB only when
/// none above fit, and the same for 32, 16 and 2 MiB.
///
/// With the feature `x86_64`, this is that crate's `FrameAllocator` and `FrameDeallocator`.
pub struct FrameMap<'a> {
    pub(super) table: Table<'a>,
    /// By slot. **Owned**: no frame outside the table's extents is free.
    pub(super) sections: Store<'a, Section>,
    pub(super) index: Index<'a>,
    pub(super) epoch: Epoch,
    /// What to add to a frame's address to reach it, if all the frames are mapped.
    pub(super) direct_map: Option<usize>,
}

impl<'a> FrameMap<'a> {
    /// One with no memory for its map, which can take no range.
    pub const fn empty() -> Self {
        Self {
            table: Table::new(Store::EMPTY, Store::EMPTY),
            sections: Store::EMPTY,
            index: Index::NONE,
            epoch: Epoch::new(),
            direct_map: None,
        }
    }

    /// One with no frames yet, whose map is in `memory`. [`map_bytes`] says how much that should be.
    pub fn new(memory: &'a mut [MaybeUninit<u8>]) -> Self {
        let mut map = Self::empty();
        // It fails only for memory that holds nothing, which leaves the map as empty as that.
        let _ = map.move_to(memory);
        map
    }

    /// Moves the map to other `memory`, so that more ranges fit. It then uses the old no more.
    ///
    /// # Errors
    /// [`MapFull`](FrameError::MapFull), if what it has does not fit there.
    pub fn move_to(&mut self, mut memory: &'a mut [MaybeUninit<u8>]) -> Result<(), FrameError> {
        let too_many = memory.len() / size_of::<Section>() + 1;
        let slots = (0..too_many).rfind(|&slots| bytes_for(slots) <= memory.len());
        let mut copy = |slots: usize| {
            let (mut sections, mut numbers) = (
                Store::cut(&mut memory, slots)?,
                Store::cut(&mut memory, slots)?,
            );
            let mut extents = Store::cut(&mut memory, slots / 2)?;
            let index = Index::new(Store::cut(&mut memory, index::rows(slots))?, slots);
            sections.extend(&self.sections)?;
            numbers.extend(&self.table.numbers)?;
            extents.extend(&self.table.extents)?;
            Some((Table::new(extents, numbers), sections, index))
        };
        (self.table, self.sections, self.index) =
            slots.and_then(&mut copy).ok_or(FrameError::MapFull)?;
        self.table.place();
        self.index.rebuild(&self.table, &mut self.sections);
        Ok(())
    }

    /// Takes frames in a row, and gives the address of the first.
    ///
    /// # Errors
    /// [`NoRoom`](FrameError::NoRoom) only if no free frames fit, or
    /// [`Malformed`](FrameError::Malformed).
    #[inline(always)]
    pub fn allocate(&mut self, request: Request) -> Result<u64, FrameError> {
        if request == Request::FRAME
            && let Some(address) = self.in_claimed(|section, _| take_frame_nearby(section))
        {
            return Ok(address);
        }
        self.allocate_run(request.len, request.align, request.limit)
    }

    /// The parts of a request come in registers.
    #[inline(never)]
    fn allocate_run(&mut self, len: u64, align: u64, limit: u64) -> Result<u64, FrameError> {
        let request = Request { len, align, limit };
        if let Some(shape) = request.small().filter(|_| !request.is_limited())
            && let Some(address) = self.in_claimed(|it, epoch| take_nearby(it, shape, epoch))
        {
            return Ok(address);
        }
        Ok(self.search(0, request)? * FRAME_BYTES)
    }

    /// The address of what `take` finds in the section that is claimed, if one is.
    #[inline(always)]
    fn in_claimed(
        &mut self,
        take: impl FnOnce(&mut Section, &Epoch) -> Option<usize>,
    ) -> Option<u64> {
        let slot = self.index.claims[0];
        let number = *self.table.numbers.get(slot)?;
        let offset = take(self.sections.get_mut(slot)?, &self.epoch)?;
        Some((number * SECTION + offset as u64) * FRAME_BYTES)
    }

    /// Takes the `count` frames at `address`.
    ///
    /// # Errors
    /// [`InUse`](FrameError::InUse), [`NotOwned`](FrameError::NotOwned) or
    /// [`Malformed`](FrameError::Malformed).
    pub fn allocate_at(&mut self, address: u64, count: u64) -> Result<(), FrameError> {
        self.table.locate(address, count)?;
        let frames = address / FRAME_BYTES..address / FRAME_BYTES + count;
        if self.first_used(frames.clone(), false).is_some() {
            return Err(FrameError::InUse);
        }
        self.take(frames);
        Ok(())
    }

    /// Frees the `count` frames at `address`: a run, a part of one, or several that touch.
    ///
    /// # Errors
    /// [`AlreadyFree`](FrameError::AlreadyFree), [`NotOwned`](FrameError::NotOwned) or
    /// [`Malformed`](FrameError::Malformed). Then none of them is freed.
    ///
    /// # Safety
    /// If the frames are all allocated, nothing may use them again.
    #[inline(always)]
    pub unsafe fn free(&mut self, address: u64, count: u64) -> Result<(), FrameError> {
        match count {
            1 => self.give(address, 1),
            _ => self.give_run(address, count),
        }
    }

    #[inline(never)]
    fn give_run(&mut self, address: u64, count: u64) -> Result<(), FrameError> {
        self.give(address, count)
    }

    #[inline(always)]
    fn give(&mut self, address: u64, count: u64) -> Result<(), FrameError> {
        let slot = self.table.locate(address, count)?;
        let offset = (address / FRAME_BYTES % SECTION) as usize;
        match self.sections.get_mut(slot) {
            Some(section) if count <= (SECTION_FRAMES - offset) as u64 => {
                if give_within(section, offset, count as usize)? {
                    self.list(slot);
                }
                Ok(())
            }
            _ => self.free_across(slot, address / FRAME_BYTES..address / FRAME_BYTES + count),
        }
    }

    #[cold]
    #[inline(never)]
    fn free_across(&mut self, slot: usize, frames: Range<u64>) -> Result<(), FrameError> {
        let mut parts = pieces(frames.clone()).zip(&self.sections[slot..]);
        if parts.any(|((_, piece), section)| !section.is_used(piece)) {
            return Err(FrameError::AlreadyFree);
        }
        drop(parts);
        self.change(frames, Section::give);
        Ok(())
    }

    #[inline(never)]
    fn list(&mut self, slot: usize) {
        self.roamer().list(slot);
    }

    pub(super) fn roamer(&mut self) -> Roamer<'_, 'a, &mut [Section]> {
        Roamer {
            table: &self.table,
            index: &mut self.index,
            epoch: &self.epoch,
            sections: &mut self.sections,
        }
    }

    /// Marks `frames`, which are free, as in use, and gives the first.
    pub(super) fn take(&mut self, frames: Range<u64>) -> u64 {
        self.change(frames.clone(), Section::take);
        frames.start
    }

    /// Applies `change` to `frames`, which all have sections.
    pub(super) fn change(&mut self, frames: Range<u64>, change: fn(&mut Section, Range<usize>)) {
        let slots = self.table.slots_below(frames.start / SECTION)..;
        for ((_, piece), slot) in pieces(frames).zip(slots) {
            change(&mut self.sections[slot], piece);
            self.list(slot);
        }
    }

    /// Says that each frame can be reached at its address plus `offset`. That lets
    /// [`take_region`](Self::take_region) work, and makes a `SharedFrames` a source for a heap.
    ///
    /// # Safety
    /// For `'a`, every frame that is or will be added must be valid to read and write there, with
    /// exposed provenance.
    pub unsafe fn set_direct_map(&mut self, offset: usize) {
        self.direct_map = Some(offset);
    }

    /// Takes frames for good, as `bytes` of memory in the direct map: a region for a heap, say. `None`
    /// if there is no room or no direct map.
    pub fn take_region(&mut self, bytes: usize) -> Option<&'a mut [MaybeUninit<u8>]> {
        let start = self.take_mapped(bytes)?;
        // SAFETY: the frames were unused, have left the map, and are valid there for `'a`.
        Some(unsafe { slice::from_raw_parts_mut(start.as_ptr().cast(), bytes) })
    }

    pub(super) fn take_mapped(&mut self, bytes: usize) -> Option<NonNull<u8>> {
        let offset = self.direct_map.filter(|_| isize::try_from(bytes).is_ok())?;
        let request = Request::bytes(bytes.max(1) as u64);
        let address = self.allocate(request).ok()?;
        let start = ptr::with_exposed_provenance_mut(offset.wrapping_add(address as usize));
        NonNull::new(start).or_else(|| {
            // SAFETY: nothing has used them.
            let _ = unsafe { self.free(address, request.len) };
            None
        })
    }
}

/// Frees frames of one section, and says whether it has to be listed again.
#[inline(always)]
pub(super) fn give_within(
    section: &mut Section,
    offset: usize,
    count: usize,
) -> Result<bool, FrameError> {
    if !section.try_give(offset, count) {
        return Err(FrameError::AlreadyFree);
    }
    let is_across = offset % BLOCK_FRAMES + count > BLOCK_FRAMES;
    Ok(is_across || has_news(section, offset / BLOCK_FRAMES))
}

impl Default for FrameMap<'_> {
    fn default() -> Self {
        Self::empty()
    }
}

impl fmt::Debug for FrameMap<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FrameMap").field(&self.stats()).finish()
    }
}
