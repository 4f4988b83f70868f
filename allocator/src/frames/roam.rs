//! Where a request that fits in a block goes.
//!
//! The highest zone that has room serves it. Within a zone it takes, in this order: a partial block,
//! a whole block of a GiB that is broken already, and one of a GiB that is not. A CPU goes first to
//! its own section, and last to those of other CPUs.
#![forbid(unsafe_code)]

use super::index::{Epoch, Index, PRISTINE, SPARE, sets_for};
use super::request::Shape;
use super::section::{ALL_BLOCKS, BLOCK_FRAMES, BLOCKS, ORDERS, Section};
use super::table::{SECTION, Table};
use crate::base::*;

/// The way to one section at a time.
pub(super) trait Sections {
    fn with<T>(&mut self, slot: usize, f: impl FnOnce(&mut Section) -> T) -> T;
}

impl Sections for &mut [Section] {
    #[inline]
    fn with<T>(&mut self, slot: usize, f: impl FnOnce(&mut Section) -> T) -> T {
        f(&mut self[slot])
    }
}

/// Takes a frame in a claimed section, if there is plainly no better place.
#[inline(always)]
pub(super) fn take_frame_nearby(section: &mut Section) -> Option<usize> {
    section
        .listing
        .is_in_top_zone
        .then(|| section.take_frame(ALL_BLOCKS))?
}

/// Takes room in a claimed section, if it is known that there is no better place.
#[inline(always)]
pub(super) fn take_nearby(section: &mut Section, shape: Shape, epoch: &Epoch) -> Option<usize> {
    let known = &section.listing;
    let is_news = || known.epoch != epoch.get();
    if !known.is_in_top_zone && (is_news() || shape.order() < known.stays_from) {
        return None;
    }
    let found = section.take_from_partial(shape, ALL_BLOCKS);
    found.or_else(|| break_nearby(section, shape, epoch))
}

#[inline(never)]
fn break_nearby(section: &mut Section, shape: Shape, epoch: &Epoch) -> Option<usize> {
    let known = section.listing;
    // A section that has become empty may be all that keeps its GiB from being whole.
    let is_best = known.epoch == epoch.get()
        && shape.order() >= known.breaks_from
        && (known.was_empty || !section.is_empty());
    is_best.then(|| section.take_from_whole(shape, ALL_BLOCKS))?
}

/// Whether the index lacks something that a free in `block` has given a section.
#[inline(always)]
pub(super) fn has_news(section: &Section, block: usize) -> bool {
    let sets = || sets_for(section, 1 << block, section.orders_after_free(block));
    !section.listing.is_claimed && sets() & !section.listing.sets != 0
}

/// One who has the index, and looks through the sections.
pub(super) struct Roamer<'r, 'a, S> {
    pub(super) table: &'r Table<'a>,
    pub(super) index: &'r mut Index<'a>,
    pub(super) epoch: &'r Epoch,
    pub(super) sections: S,
}

/// A request, as it is tried in one section after another.
#[derive(Clone, Copy)]
struct Errand {
    shape: Shape,
    /// The CPU that is to claim the section that serves it, if any.
    claimant: Option<usize>,
    is_in_top_zone: bool,
}

impl<S: Sections> Roamer<'_, '_, S> {
    /// Brings the index up to date with a section.
    pub(super) fn list(&mut self, slot: usize) {
        if (self.sections).with(slot, |it| self.index.list(self.table, slot, it)) {
            self.epoch.advance();
        }
    }

    /// The first frame of room for `shape`, from 32 MiB up, in a section that is all below the frame
    /// `limit`. It is found if there is room of the shape's order.
    pub(super) fn roam(&mut self, cpu: usize, shape: Shape, limit: u64) -> Option<u64> {
        let (end, own) = (
            self.table.slots_below(limit / SECTION),
            self.index.claims[cpu],
        );
        let claimant = (limit == u64::MAX).then_some(cpu);
        // An empty section competes with the others. It is not news, or two CPUs that did this in
        // turn would keep each other looking.
        if own < self.table.numbers.len() {
            self.sections.with(own, |section| {
                if section.is_empty() {
                    self.index.release(cpu);
                    self.index.list(self.table, own, section);
                }
            });
        }

        let zones = self.table.zones().into_iter().filter(|it| !it.is_empty());
        zones.enumerate().find_map(|(rank, zone)| {
            let errand = Errand {
                shape,
                claimant,
                is_in_top_zone: rank == 0,
            };
            self.in_zone(cpu, errand, zone.start..zone.end.min(end))
        })
    }

    fn in_zone(&mut self, cpu: usize, errand: Errand, slots: Range<usize>) -> Option<u64> {
        let own = Some(self.index.claims[cpu]).filter(|own| slots.contains(own));
        let order = usize::from(errand.shape.order());
        let mut found = None;
        if order < ORDERS {
            found = own.and_then(|own| self.visit(own, errand, false));
            found = found.or_else(|| self.in_set(order, errand, slots.clone()));
        }
        found = found.or_else(|| self.visit(own?, errand, true));
        found = found.or_else(|| self.in_set(SPARE, errand, slots.clone()));
        found = found.or_else(|| self.in_set(PRISTINE, errand, slots.clone()));
        found.or_else(|| {
            let mut claimed = self
                .index
                .claims
                .into_iter()
                .filter(|it| slots.contains(it));
            claimed.find_map(|slot| {
                let found = self.visit(slot, errand, false);
                found.or_else(|| self.visit(slot, errand, true))
            })
        })
    }

    fn in_set(&mut self, set: usize, errand: Errand, mut slots: Range<usize>) -> Option<u64> {
        loop {
            slots.end = self.index.highest(set, slots.clone())?;
            if let Some(frame) = self.visit(slots.end, errand, set >= ORDERS) {
                return Some(frame);
            }
        }
    }

    /// Tries the whole blocks of a section if it `breaks` one, and else the partial ones.
    fn visit(&mut self, slot: usize, errand: Errand, breaks: bool) -> Option<u64> {
        let (offset, left) = self.sections.with(slot, |section| {
            let was_empty = section.is_empty();
            let offset = match breaks {
                true => section.take_from_whole(errand.shape, ALL_BLOCKS),
                false => section.take_from_partial(errand.shape, ALL_BLOCKS),
            };
            let mut left = None;
            if let Some(cpu) = errand.claimant.filter(|_| offset.is_some()) {
                left = self.index.release(cpu).filter(|&old| old != slot);
                self.index.claims[cpu] = slot;

                let (known, order) = (&mut section.listing, errand.shape.order());
                if !known.is_claimed || known.epoch != self.epoch.get() {
                    (known.stays_from, known.breaks_from) = (u8::MAX, u8::MAX);
                }
                (known.epoch, known.was_empty) = (self.epoch.get(), was_empty);
                known.is_in_top_zone = errand.is_in_top_zone;
                known.stays_from = known.stays_from.min(order);
                known.breaks_from = known.breaks_from.min(if breaks { order } else { u8::MAX });
            }
            if self.index.list(self.table, slot, section) && !section.listing.is_claimed {
                self.epoch.advance();
            }
            (offset, left)
        });
        if let Some(left) = left {
            self.list(left);
        }
        Some(self.table.numbers[slot] * SECTION + offset? as u64)
    }

    /// The same as `roam`, below 32 MiB: first from 16 MiB up, and then from 2 MiB up.
    pub(super) fn in_lowest(&mut self, shape: Shape, limit: u64) -> Option<u64> {
        self.table.numbers.first().filter(|&&number| number == 0)?;
        let below = (limit / BLOCK_FRAMES as u64).min(BLOCKS as u64);
        let below = ((1_u32 << below) - 1) as u16;
        self.sections.with(0, |section| {
            let offset = [0xff00 & below, 0x00fe & below]
                .into_iter()
                .find_map(|blocks| {
                    let found = section.take_from_partial(shape, blocks);
                    found.or_else(|| section.take_from_whole(shape, blocks))
                });
            self.index.list(self.table, 0, section);
            Some(offset? as u64)
        })
    }
}
