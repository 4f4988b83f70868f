//! Sets of sections, by the room that they may have. Each is a bit for each slot, and above those a
//! bit for each word that is not zero.
//!
//! # Invariants
//! - **Listed**: a section is in each set that it belongs in, and perhaps in others that it once did.
//!   [`EMPTY`] and [`PRISTINE`] are exact. A claimed section is in [`SOME`] alone.
#![forbid(unsafe_code)]

use core::sync::atomic::{AtomicU16, Ordering::Relaxed};

use super::section::{ALL_BLOCKS, ORDERS, Section, masks};
use super::store::Store;
use super::table::Table;
use crate::base::*;

// The sets below `ORDERS` are of the sections with a partial block that has room of that order.
/// Those with a whole block, but for the pristine.
pub(super) const SPARE: usize = ORDERS;
/// Those with a free frame, but for the pristine.
pub(super) const SOME: usize = ORDERS + 1;
/// Those in which every frame is free.
const EMPTY: usize = ORDERS + 2;
/// Those of each GiB in which every section is empty.
pub(super) const PRISTINE: usize = ORDERS + 3;
const SETS: usize = ORDERS + 4;

/// How many CPUs can each have a section.
pub(super) const CLAIMS: usize = 16;
const NO_CLAIM: usize = usize::MAX;

/// One word of each set.
pub(super) type Row = [u64; SETS];

/// How many rows index so many slots.
pub(super) const fn rows(slots: usize) -> usize {
    slots.div_ceil(64) + slots.div_ceil(64 * 64)
}

/// The sets that an unclaimed section belongs in for these `blocks`, whose partial ones may have room
/// of these `orders`, if its GiB is not pristine.
#[inline]
pub(super) fn sets_for(section: &Section, blocks: u16, orders: u16) -> u16 {
    let sets = orders | u16::from(section.whole & blocks != 0) << SPARE;
    sets | u16::from(sets != 0) << SOME | u16::from(section.is_empty()) << EMPTY
}

fn sets_of(section: &Section) -> u16 {
    sets_for(section, ALL_BLOCKS, section.orders())
}

/// Counts the times that a section has come to offer something, so that a CPU can tell with no lock
/// that its own is still the best. A count that has wrapped round only leads to a worse choice.
pub(super) struct Epoch(AtomicU16);

impl Epoch {
    pub(super) const fn new() -> Self {
        Self(AtomicU16::new(0))
    }

    #[inline]
    pub(super) fn get(&self) -> u16 {
        self.0.load(Relaxed)
    }

    /// Only the one who has the index calls this.
    pub(super) fn advance(&self) {
        self.0.store(self.get().wrapping_add(1), Relaxed);
    }
}

pub(super) struct Index<'a> {
    rows: Store<'a, Row>,
    /// The rows of slots come first, and then those of words.
    upper: usize,
    /// The slot that each CPU takes its frames from, or one that no section has.
    pub(super) claims: [usize; CLAIMS],
}

impl<'a> Index<'a> {
    pub(super) const NONE: Self = Self {
        rows: Store::EMPTY,
        upper: 0,
        claims: [NO_CLAIM; CLAIMS],
    };

    /// `room` is for the `rows` of `slots`.
    pub(super) fn new(mut room: Store<'a, Row>, slots: usize) -> Self {
        room.splice(0..0, rows(slots), [0; SETS]);
        Self {
            rows: room,
            upper: slots.div_ceil(64),
            ..Self::NONE
        }
    }

    /// Lists every section anew, with none claimed.
    pub(super) fn rebuild(&mut self, table: &Table<'_>, sections: &mut [Section]) {
        self.rows.fill([0; SETS]);
        self.claims.fill(NO_CLAIM);
        for (slot, section) in sections.iter_mut().enumerate() {
            section.listing = Section::FULL.listing;
            self.list(table, slot, section);
        }
    }

    /// Ends a CPU's claim, and gives the slot that has to be listed again.
    pub(super) fn release(&mut self, cpu: usize) -> Option<usize> {
        Some(mem::replace(&mut self.claims[cpu], NO_CLAIM)).filter(|&slot| slot != NO_CLAIM)
    }

    pub(super) fn has(&self, set: usize, slot: usize) -> bool {
        self.rows[slot / 64][set] >> (slot % 64) & 1 == 1
    }

    /// Puts the `slots` in a set or out of it.
    fn put(&mut self, set: usize, slots: Range<usize>, is_in: bool) {
        for (row, bits) in masks(slots) {
            let word = &mut self.rows[row][set];
            *word = if is_in { *word | bits } else { *word & !bits };
            let is_live = u64::from(*word != 0);
            let above = &mut self.rows[self.upper + row / 64][set];
            *above = *above & !(1 << (row % 64)) | is_live << (row % 64);
        }
    }

    /// The highest of `slots` that is in a set.
    pub(super) fn highest(&self, set: usize, slots: Range<usize>) -> Option<usize> {
        // The highest bit below `end` in its own word, if that has one.
        let last_in = |first_row: usize, end: usize| {
            let last = end.checked_sub(1)?;
            let word = self.rows[first_row + last / 64][set] << (63 - last % 64);
            Some(last + word.checked_ilog2()? as usize - 63)
        };
        let slot = last_in(0, slots.end).or_else(|| {
            let rows = slots.end.checked_sub(1)? / 64;
            let ends = (0..rows.div_ceil(64)).map(|word| rows.min(64 * word + 64));
            let row = ends.rev().find_map(|end| last_in(self.upper, end))?;
            last_in(0, 64 * row + 64)
        });
        slot.filter(|&slot| slot >= slots.start)
    }

    /// Brings the sets up to date with a section, and says whether it has joined any.
    pub(super) fn list(&mut self, table: &Table<'_>, slot: usize, section: &mut Section) -> bool {
        section.listing.is_claimed = self.claims.contains(&slot);
        let sets = match section.listing.is_claimed {
            true => 1 << SOME,
            false => sets_of(section),
        };
        let old = mem::replace(&mut section.listing.sets, sets);
        let (was_empty, is_empty) = (old >> EMPTY & 1 == 1, sets >> EMPTY & 1 == 1);
        if was_empty && !is_empty && self.has(PRISTINE, slot) {
            self.set_pristine(table.gibibyte(slot), false);
        }
        let mut changed = old ^ sets;
        while changed != 0 {
            let set = changed.trailing_zeros() as usize;
            self.put(set, slot..slot + 1, sets >> set & 1 == 1);
            changed &= changed - 1;
        }
        if is_empty && !was_empty {
            self.set_pristine(table.gibibyte(slot).filter(|it| self.are_empty(it)), true);
        }
        sets & !old != 0
    }

    fn are_empty(&self, slots: &Range<usize>) -> bool {
        masks(slots.clone()).all(|(row, bits)| self.rows[row][EMPTY] & bits == bits)
    }

    fn set_pristine(&mut self, slots: Option<Range<usize>>, is_pristine: bool) {
        let Some(slots) = slots else { return };
        self.put(PRISTINE, slots.clone(), is_pristine);
        self.put(SPARE, slots.clone(), !is_pristine);
        self.put(SOME, slots, !is_pristine);
    }

    /// Whether *Listed* holds for a section. A free may not have listed it yet, if `is_shared`.
    pub(super) fn is_right(
        &self,
        table: &Table<'_>,
        slot: usize,
        section: &Section,
        is_shared: bool,
    ) -> bool {
        let mut sets = section.listing.sets;
        let is_complete = match self.claims.contains(&slot) {
            true => section.listing.is_claimed && sets == 1 << SOME,
            false => {
                !section.listing.is_claimed
                    && (is_shared || sets_of(section) & !sets == 0)
                    && (sets >> EMPTY & 1 == 0 || section.is_empty())
            }
        };
        if table.gibibyte(slot).is_some_and(|it| self.are_empty(&it)) {
            sets ^= 1 << PRISTINE | 1 << SPARE | 1 << SOME;
        }
        let is_above = |set| self.rows[self.upper + slot / 4096][set] >> (slot / 64 % 64) & 1 == 1;
        is_complete
            && (0..SETS).all(|set| {
                self.has(set, slot) == (sets >> set & 1 == 1)
                    && is_above(set) == (self.rows[slot / 64][set] != 0)
            })
    }
}
