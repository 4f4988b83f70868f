//! Gathers volatile frames into whole pages of the host's, which are all that a host can drop.

#![forbid(unsafe_code)]

use x86_64::PhysAddr;
use x86_64::structures::paging::PhysFrame;
use x86_64::structures::paging::frame::PhysFrameRange;

use super::PAGE_BYTES;

const MOST_RANGES: usize = 32;

/// A host's page, of which some frames have been seen, one after the other.
struct Partial {
    start: PhysFrame,
    seen: u64,
    /// Whether any of them has been used since it was last reported.
    is_due: bool,
    /// The page that led to the first.
    address: u64,
}

/// The frames of one report.
pub(super) struct Batch {
    host_page_bytes: u64,
    ranges: [PhysFrameRange; MOST_RANGES],
    len: usize,
    partial: Option<Partial>,
}

impl Batch {
    /// `host_page_bytes` is a power of two, and at least a frame.
    pub(super) fn new(host_page_bytes: u64) -> Self {
        let zero = PhysFrame::containing_address(PhysAddr::zero());
        Self {
            host_page_bytes,
            ranges: [PhysFrame::range(zero, zero); MOST_RANGES],
            len: 0,
            partial: None,
        }
    }

    pub(super) fn ranges(&self) -> &[PhysFrameRange] {
        &self.ranges[..self.len]
    }

    pub(super) fn is_full(&self) -> bool {
        self.len == MOST_RANGES
    }

    pub(super) fn contains(&self, frame: PhysFrame) -> bool {
        (self.ranges().iter()).any(|range| (range.start..range.end).contains(&frame))
    }

    /// The address from which a host's page has been seen only in part.
    pub(super) fn unfinished(&self) -> Option<u64> {
        self.partial.as_ref().map(|partial| partial.address)
    }

    /// Takes the frame of the volatile page at `address`. No frame may come twice, nor any once the
    /// batch is full.
    pub(super) fn add(&mut self, address: u64, frame: PhysFrame, is_due: bool) {
        let start = frame.start_address().align_down(self.host_page_bytes);
        let start = PhysFrame::containing_address(start);
        let so_far = self.partial.take().filter(|it| it.start == start);
        let mut page = so_far.unwrap_or(Partial {
            start,
            seen: 0,
            is_due: false,
            address,
        });
        page.seen += 1;
        page.is_due |= is_due;
        if page.seen < self.host_page_bytes / PAGE_BYTES {
            self.partial = Some(page);
        } else if page.is_due {
            self.push(PhysFrame::range(start, start + page.seen));
        }
    }

    fn push(&mut self, range: PhysFrameRange) {
        match self.ranges[..self.len].last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            Some(last) if last.start == range.end => last.start = range.start,
            _ => {
                self.ranges[self.len] = range;
                self.len += 1;
            }
        }
    }
}
