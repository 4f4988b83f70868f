//! Moving pages from state to state. All ranges here are of addresses, and are whole pages.
//!
//! # Invariants
//! - **Owned**: only this module maps pages in the area, each to a frame that nothing else uses.
//! - **Marked**: an entry has the bit `VOLATILE` only while nothing may touch its page, and
//!   `volatile` counts those entries.
//! - **Flushed**: no CPU can still reach a frame in the stock through the area.

use core::ops::Range;

use runheap::Refused;
use x86_64::registers::control::{Efer, EferFlags};
use x86_64::structures::paging::frame::PhysFrameRange;
use x86_64::structures::paging::mapper::{MapToError, MappedFrame, TranslateResult};
use x86_64::structures::paging::page::PageRange;
use x86_64::structures::paging::{
    FrameAllocator, Mapper, Page, PageTableFlags as Flags, PhysFrame, Size4KiB, Translate,
};
use x86_64::{PhysAddr, VirtAddr};

use super::PAGE_BYTES;
use super::addresses::Addresses;
use super::batch::Batch;
use super::fault::Extent;

const VOLATILE: Flags = Flags::BIT_9;
const REPORTED: Flags = Flags::BIT_10;

/// Frames taken from volatile pages for each flush of the TLBs.
const BATCH: usize = 64;
/// The most pages that are looked at for one report.
const REPORT_PAGES: usize = 4096;

fn page_at(address: u64) -> Page {
    Page::containing_address(VirtAddr::new_truncate(address))
}

fn each_page(range: Range<u64>) -> impl Iterator<Item = u64> {
    range.step_by(PAGE_BYTES as usize)
}

/// Frames that are free now: those already taken from volatile pages, then the kernel's.
pub(super) struct Supply<F> {
    stock: [PhysFrame; BATCH + 1],
    stocked: usize,
    pub(super) frames: F,
}

impl<F> Supply<F> {
    fn push(&mut self, frame: PhysFrame) {
        self.stock[self.stocked] = frame;
        self.stocked += 1;
    }

    fn pop(&mut self) -> Option<PhysFrame> {
        self.stocked = self.stocked.checked_sub(1)?;
        Some(self.stock[self.stocked])
    }
}

// SAFETY: by *Owned* and *Flushed* a frame in the stock is unused, and it leaves as it is given.
unsafe impl<F: FrameAllocator<Size4KiB>> FrameAllocator<Size4KiB> for Supply<F> {
    fn allocate_frame(&mut self) -> Option<PhysFrame> {
        self.pop().or_else(|| self.frames.allocate_frame())
    }
}

pub(super) struct Tables<M, F> {
    pub(super) mapper: M,
    pub(super) supply: Supply<F>,
    pub(super) strict: bool,
    flush: fn(PageRange),
    /// The flags of a page that is in use.
    in_use: Flags,
    addresses: Addresses,
    /// From the start of the area to the end of the highest page that was ever mapped.
    used: Range<u64>,
    extent: Option<&'static Extent>,
    /// Where the search for volatile pages goes on.
    hand: u64,
    volatile: usize,
    reported: usize,
}

impl<M: Mapper<Size4KiB> + Translate, F: FrameAllocator<Size4KiB>> Tables<M, F> {
    /// # Safety
    /// As for [`PagedMemory::init`](super::PagedMemory::init).
    pub(super) unsafe fn new(mapper: M, frames: F, area: Range<u64>, flush: fn(PageRange)) -> Self {
        let mut in_use = Flags::PRESENT | Flags::WRITABLE;
        let no_execute = Efer::read().contains(EferFlags::NO_EXECUTE_ENABLE);
        in_use.set(Flags::NO_EXECUTE, no_execute);
        Self {
            mapper,
            supply: Supply {
                stock: [PhysFrame::containing_address(PhysAddr::zero()); BATCH + 1],
                stocked: 0,
                frames,
            },
            strict: false,
            flush,
            in_use,
            used: area.start..area.start,
            extent: Extent::claim(area.start),
            hand: area.start,
            addresses: Addresses::new(area),
            volatile: 0,
            reported: 0,
        }
    }

    pub(super) fn reclaimable_frames(&self) -> usize {
        self.volatile + self.supply.stocked
    }

    pub(super) fn used(&self) -> Range<u64> {
        self.used.clone()
    }

    /// The frame of the page at `address`, present or not, and its flags.
    fn entry(&self, address: u64) -> Option<(PhysFrame, Flags)> {
        match self.mapper.translate(VirtAddr::new_truncate(address)) {
            TranslateResult::Mapped {
                frame: MappedFrame::Size4KiB(frame),
                flags,
                ..
            } => Some((frame, flags)),
            _ => None,
        }
    }

    /// Changes an entry's flags from `old` to `new`, and keeps the counts. It flushes nothing.
    ///
    /// # Safety
    /// The page must be in the area and have a frame, and `new` must keep *Marked*.
    unsafe fn mark(&mut self, address: u64, old: Flags, new: Flags) {
        // SAFETY: the frame stays, and only a page that nothing may touch loses any access.
        if let Ok(flush) = unsafe { self.mapper.update_flags(page_at(address), new) } {
            flush.ignore();
            for (count, bit) in [
                (&mut self.volatile, VOLATILE),
                (&mut self.reported, REPORTED),
            ] {
                *count = *count + usize::from(new.contains(bit)) - usize::from(old.contains(bit));
            }
        }
    }

    fn flush(&self, range: Range<u64>) {
        if !range.is_empty() {
            (self.flush)(Page::range(page_at(range.start), page_at(range.end)));
        }
    }

    /// Makes volatile those pages of `range` that have a frame and are not volatile yet.
    ///
    /// # Safety
    /// `range` must be in the area, and nothing may touch it until it is committed again.
    pub(super) unsafe fn retire(&mut self, range: Range<u64>) {
        let range = range.start..range.end.min(self.used.end);
        let mut new = self.in_use | VOLATILE;
        new.set(Flags::PRESENT, !self.strict);
        for address in each_page(range.clone()) {
            if let Some((_, old)) = self.entry(address)
                && !old.contains(VOLATILE)
            {
                // SAFETY: the caller's promise.
                unsafe { self.mark(address, old, new) };
            }
        }
        // Otherwise only a bit that the CPU ignores has changed.
        if self.strict {
            self.flush(range);
        }
    }

    /// Puts the pages of `range` in use, and returns the end of those that are: as many as there
    /// are frames for, or none if that falls short of `least_end`. The rest are left volatile.
    ///
    /// # Safety
    /// `range` must be in the area, with no page in use.
    pub(super) unsafe fn commit(&mut self, range: Range<u64>, least_end: u64) -> u64 {
        // First, so that no page of the range loses its frame to another.
        for address in each_page(range.start..range.end.min(self.used.end)) {
            if let Some((_, old)) = self.entry(address) {
                // SAFETY: the page has a frame, and stops being volatile. No TLB holds an entry
                // that was not present, so there is nothing to flush.
                unsafe { self.mark(address, old, self.in_use) };
            }
        }
        let end = each_page(range.clone())
            // SAFETY: the page is in the area.
            .find(|&address| self.entry(address).is_none() && !unsafe { self.back(address) })
            .map_or(
                range.end,
                |end| {
                    if end < least_end { range.start } else { end }
                },
            );
        // SAFETY: the caller does not get these pages.
        unsafe { self.retire(end..range.end) };
        end
    }

    /// Gives an absent page a frame, and returns whether it could.
    ///
    /// # Safety
    /// The page must be in the area.
    unsafe fn back(&mut self, address: u64) -> bool {
        let Some(frame) = self.take_frame() else {
            return false;
        };
        // SAFETY: the frame is unused, and by *Owned* the page is ours.
        if unsafe { self.map(page_at(address), frame, self.in_use) }.is_err() {
            self.supply.push(frame);
            return false;
        }
        self.used.end = self.used.end.max(address + PAGE_BYTES);
        if let Some(extent) = self.extent {
            extent.reach(self.used.end);
        }
        true
    }

    /// # Safety
    /// As for `Mapper::map_to`.
    pub(super) unsafe fn map(
        &mut self,
        page: Page,
        frame: PhysFrame,
        flags: Flags,
    ) -> Result<(), MapToError<Size4KiB>> {
        loop {
            // SAFETY: the caller's promise.
            match unsafe { self.mapper.map_to(page, frame, flags, &mut self.supply) } {
                Err(MapToError::FrameAllocationFailed) if self.restock() => {}
                // The page was not present, so no TLB holds it.
                result => return result.map(|flush| flush.ignore()),
            }
        }
    }

    /// A free frame, or else one from a volatile page.
    pub(super) fn take_frame(&mut self) -> Option<PhysFrame> {
        let free = self.supply.allocate_frame();
        free.or_else(|| self.take_volatile_frame())
    }

    pub(super) fn take_volatile_frame(&mut self) -> Option<PhysFrame> {
        self.restock();
        self.supply.pop()
    }

    /// Fills the stock, if it is empty, from volatile pages. Returns whether it has any frames.
    fn restock(&mut self) -> bool {
        if self.supply.stocked > 0 {
            return true;
        }
        let mut taken: Option<Range<u64>> = None;
        let lap = each_page(self.hand..self.used.end).chain(each_page(self.used.start..self.hand));
        for address in lap {
            if self.volatile == 0 || self.supply.stocked == BATCH {
                break;
            }
            self.hand = address;
            let Some((_, old)) = self.entry(address).filter(|(_, it)| it.contains(VOLATILE)) else {
                continue;
            };
            // SAFETY: by *Marked* nothing touches the page. `unmap` takes only one that is present.
            unsafe { self.mark(address, old, self.in_use) };
            if let Ok((frame, flush)) = self.mapper.unmap(page_at(address)) {
                flush.ignore();
                self.supply.push(frame);
                let all = taken.unwrap_or(address..address);
                taken = Some(all.start.min(address)..all.end.max(address + PAGE_BYTES));
            }
        }
        self.flush(taken.unwrap_or_default());
        self.supply.stocked > 0
    }

    /// Maps between `least` and `wanted` bytes at free addresses. `least` is not zero.
    pub(super) fn grant(&mut self, least: u64, wanted: u64) -> Option<Range<u64>> {
        let range = self.addresses.take(least, wanted)?;
        // SAFETY: free addresses are in the area, and not in use.
        let end = unsafe { self.commit(range.clone(), range.start + least) };
        self.addresses.give_back(end..range.end);
        (end > range.start).then_some(range.start..end)
    }

    /// # Safety
    /// `range` must be a grant, which nothing uses again.
    pub(super) unsafe fn release(&mut self, range: Range<u64>) {
        // SAFETY: the caller's promise.
        unsafe { self.retire(range.clone()) };
        self.addresses.give_back(range);
    }

    /// Shows `report` the next pages of the host's whose frames are all volatile and not all
    /// reported, looking from the start of `ahead`, which this moves on. Returns how many frames
    /// were new.
    pub(super) fn report_some(
        &mut self,
        ahead: &mut Range<u64>,
        host_page_bytes: u64,
        report: impl FnOnce(&[PhysFrameRange]) -> Result<(), Refused>,
    ) -> Result<usize, Refused> {
        if self.reported == self.volatile {
            ahead.start = ahead.end;
        }
        let is_volatile = |(_, flags): &(_, Flags)| flags.contains(VOLATILE);
        let mut seen = ahead.start..ahead.start;
        let mut batch = Batch::new(host_page_bytes);
        for address in each_page(ahead.clone()).take(REPORT_PAGES) {
            if batch.is_full() {
                break;
            }
            if let Some((frame, flags)) = self.entry(address).filter(is_volatile) {
                batch.add(address, frame, !flags.contains(REPORTED));
            }
            seen.end = address + PAGE_BYTES;
        }
        // The next turn looks again at a page of the host's that this one has cut in two.
        let cut = batch.unfinished().filter(|&address| address > seen.start);
        ahead.start = cut.unwrap_or(seen.end);
        if batch.ranges().is_empty() {
            return Ok(0);
        }
        report(batch.ranges())?;

        let before = self.reported;
        for address in each_page(seen) {
            if let Some((frame, old)) = self.entry(address).filter(is_volatile)
                && batch.contains(frame)
            {
                // SAFETY: the page has a frame, and stays volatile.
                unsafe { self.mark(address, old, old | REPORTED) };
            }
        }
        Ok(self.reported - before)
    }
}
