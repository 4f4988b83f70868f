//! The search that finds a run of any length and alignment, if there is one.
//!
//! It tries the highest place that ends at a free frame. If a frame there is in use, the next try ends
//! below the lowest such frame, so each step is about as long as the run.
#![forbid(unsafe_code)]

use super::index::{PRISTINE, SOME};
use super::map::FrameMap;
use super::request::{FrameError, Request};
use super::table::{GIB_SECTIONS, SECTION, ZONES, pieces};
use crate::base::*;

impl FrameMap<'_> {
    /// The first frame of a run for `request`, which `cpu` takes.
    #[cold]
    #[inline(never)]
    pub(super) fn search(&mut self, cpu: usize, request: Request) -> Result<u64, FrameError> {
        let Request { len, align, limit } = request;
        if len == 0 || align == 0 {
            return Err(FrameError::Malformed);
        }
        let small = request.small();
        if let Some(frame) = small.and_then(|shape| self.roamer().roam(cpu, shape, limit)) {
            return Ok(frame);
        }
        let lowest = |map: &mut Self| map.roamer().in_lowest(small?, limit);
        if let Some(frame) = (!request.is_limited()).then(|| lowest(self)).flatten() {
            return Ok(frame);
        }
        // That leaves only the section that the limit cuts, unless the run can lie across room.
        let floor = match small.filter(|shape| shape.is_exact()) {
            Some(_) => limit - limit % SECTION,
            None => 0,
        };
        // Each pass is of the runs that start in one zone.
        let mut end = limit;
        for zone in ZONES.iter().rev().map(|number| number * SECTION) {
            let within = zone.max(floor)..end;
            let is_small = len < GIB_SECTIONS as u64 * SECTION;
            let found = is_small.then(|| self.scan(request, within.clone(), true));
            if let Some(frame) = found
                .flatten()
                .or_else(|| self.scan(request, within, false))
            {
                return Ok(self.take(frame..frame + len));
            }
            end = end.min(zone.saturating_add(len - 1));
        }
        if let Some(frame) = lowest(self) {
            return Ok(frame);
        }
        let frame = self
            .scan(request, 0..end, false)
            .ok_or(FrameError::NoRoom)?;
        Ok(self.take(frame..frame + len))
    }

    /// The highest place for `request` in `within`, but not in a whole GiB if it `spares` those.
    fn scan(&self, request: Request, mut within: Range<u64>, spares: bool) -> Option<u64> {
        while !within.is_empty() {
            let end = self.last_free(within.clone(), spares)? + 1;
            let start = end.checked_sub(request.len)? & !(request.align - 1);
            if start < within.start {
                break;
            }
            match self.first_used(start..start + request.len, spares) {
                None => return Some(start),
                Some(used) => within.end = used,
            }
        }
        None
    }

    fn last_free(&self, within: Range<u64>, spares: bool) -> Option<u64> {
        let first = self.table.slots_below(within.start / SECTION);
        let mut slots = first..self.table.slots_below(within.end.div_ceil(SECTION));
        loop {
            let pristine = (!spares).then(|| self.index.highest(PRISTINE, slots.clone()));
            slots.end = self
                .index
                .highest(SOME, slots.clone())
                .max(pristine.flatten())?;
            let base = self.table.numbers[slots.end] * SECTION;
            let below = (within.end - base).min(SECTION) as usize;
            if let Some(offset) = self.sections[slots.end].last_free(0..below) {
                return Some(base + offset as u64);
            }
        }
    }

    /// The lowest of `frames` that is in use or missing, or in a whole GiB if it `spares` those.
    pub(super) fn first_used(&self, frames: Range<u64>, spares: bool) -> Option<u64> {
        let slots = self.table.slots_below(frames.start / SECTION)..;
        pieces(frames)
            .zip(slots)
            .find_map(|((number, piece), slot)| {
                let is_barred = self.table.numbers.get(slot) != Some(&number)
                    || spares && self.index.has(PRISTINE, slot);
                let offset = match is_barred {
                    true => piece.start,
                    false => self.sections[slot].first_used(piece)?,
                };
                Some(number * SECTION + offset as u64)
            })
    }
}
