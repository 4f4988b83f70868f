//! Shows free frames to a balloon.
#![forbid(unsafe_code)]

use super::map::FrameMap;
use super::request::FRAME_BYTES;
use super::section::{BLOCK_FRAMES, BLOCKS, Section, blocks_of};
use super::table::SECTION;
use crate::base::*;
use crate::platform::Refused;

impl FrameMap<'_> {
    /// Shows `report` each stretch of free 2 MiB frames that it has not been shown since they were last
    /// in use: for a balloon, which gives them to the host. Returns the bytes, and stops at a refusal.
    pub fn report_free(&mut self, report: impl FnMut(Range<u64>) -> Result<(), Refused>) -> u64 {
        report_free(|step| step(self), report)
    }

    /// Takes the first stretch of blocks that is to be reported in a section, if it has one.
    fn take_unreported(&mut self, slot: usize) -> Option<Range<u64>> {
        let section = &self.sections[slot];
        let blocks = section.whole & !section.reported;
        let first = (blocks != 0).then_some(blocks.trailing_zeros())?;
        let end = first + (blocks >> first).trailing_ones();
        let frame =
            |block| self.table.numbers[slot] * SECTION + u64::from(block) * BLOCK_FRAMES as u64;
        let frames = frame(first)..frame(end);
        self.change(frames.clone(), |section, piece| {
            section.take(piece.clone());
            section.reported |= blocks_of(&piece);
        });
        Some(frames)
    }
}

/// `with_map` runs each step. The map is not needed during a report, whose frames can't be taken.
pub(super) fn report_free<'a>(
    mut with_map: impl FnMut(&mut dyn FnMut(&mut FrameMap<'a>)),
    mut report: impl FnMut(Range<u64>) -> Result<(), Refused>,
) -> u64 {
    let (mut number, mut bytes) = (Some(0), 0);
    // How often one section may be gone over, while others free frames in it.
    let mut turns = 0;
    while let Some(from) = number {
        let mut taken = None;
        with_map(&mut |map| {
            let slot = map.table.slots_below(from);
            number = map.table.numbers.get(slot).copied();
            taken = number.and_then(|_| map.take_unreported(slot));
        });
        turns += 1;
        if taken.is_none() || turns == BLOCKS {
            (number, turns) = (number.map(|it| it + 1), 0);
        }
        let Some(frames) = taken else { continue };
        let addresses = frames.start * FRAME_BYTES..frames.end * FRAME_BYTES;
        let is_reported = report(addresses.clone()).is_ok();
        with_map(&mut |map| {
            let give: fn(&mut Section, Range<usize>) = match is_reported {
                true => |section, piece| {
                    section.give(piece.clone());
                    section.reported |= blocks_of(&piece);
                },
                false => Section::give,
            };
            map.change(frames.clone(), give);
        });
        if !is_reported {
            break;
        }
        bytes += addresses.end - addresses.start;
    }
    bytes
}
