//! The kernel's page tables.

use core::fmt::Debug;
use core::ops::Range;

use runheap::frames::Request;
use x86_64::registers::control::{Cr3, Cr3Flags};
use x86_64::structures::paging::mapper::MapToError;
use x86_64::structures::paging::{
    FrameAllocator, Mapper, OffsetPageTable, Page, PageSize, PageTable, PageTableFlags as Flags,
    PhysFrame, Size2MiB, Size4KiB,
};
use x86_64::{PhysAddr, VirtAddr, align_down, align_up};

use super::layout::{self, EARLY_WINDOW_BYTES, PAGE_BYTES, WINDOW, window};
use crate::boards::frames::Frames;

const NO_ROOM: &str = "there is too little RAM for the page tables";

/// Builds the address map, and switches to it.
///
/// # Safety
/// Called once, on the boot tables. `frames` holds only frames of `ram`.
pub(super) unsafe fn install(ram: &[Range<u64>], frames: &mut Frames) -> OffsetPageTable<'static> {
    let mut frames = Early(frames);
    let root = frames.allocate_frame().expect(NO_ROOM);
    let table = window::<PageTable>(root.start_address());
    // SAFETY: the frame is ours alone, and low enough for the boot tables' window, which is at
    // the same place as the new one.
    let tables = unsafe {
        table.write(PageTable::new());
        OffsetPageTable::new(&mut *table, WINDOW)
    };
    let mut builder = Builder { tables, frames };

    for address in layout::image().step_by(PAGE_BYTES as usize) {
        if layout::code().contains(&address) {
            builder.map::<Size4KiB>(VirtAddr::zero(), address, Flags::PRESENT);
        } else if !layout::is_stack_guard(address) {
            builder.map::<Size4KiB>(VirtAddr::zero(), address, data_flags(address));
        }
    }

    // Small pages let the window, too, keep the code and constants from being written.
    let small_end = align_up(layout::read_only().end, Size2MiB::SIZE);
    for address in (0..small_end).step_by(PAGE_BYTES as usize) {
        builder.map::<Size4KiB>(WINDOW, address, data_flags(address));
    }
    for range in ram.iter().chain([&(0..EARLY_WINDOW_BYTES)]) {
        let start = align_down(range.start, Size2MiB::SIZE).max(small_end);
        for address in (start..range.end).step_by(Size2MiB::SIZE as usize) {
            builder.map::<Size2MiB>(WINDOW, address, data_flags(address));
        }
    }

    // SAFETY: the image and the window, which are all that is in use, stay where they were.
    unsafe { Cr3::write(root, Cr3Flags::empty()) };
    builder.tables
}

fn data_flags(physical: u64) -> Flags {
    let mut flags = Flags::PRESENT | Flags::NO_EXECUTE;
    flags.set(Flags::WRITABLE, !layout::read_only().contains(&physical));
    flags
}

/// The frames that the boot tables' window reaches.
struct Early<'a>(&'a mut Frames);

// SAFETY: each frame was free, and is now allocated.
unsafe impl FrameAllocator<Size4KiB> for Early<'_> {
    fn allocate_frame(&mut self) -> Option<PhysFrame> {
        let address = self.0.allocate(Request::FRAME.below(EARLY_WINDOW_BYTES));
        Some(PhysFrame::containing_address(PhysAddr::new(address.ok()?)))
    }
}

/// Page tables that are not active yet.
struct Builder<'a> {
    tables: OffsetPageTable<'static>,
    frames: Early<'a>,
}

impl Builder<'_> {
    /// Maps the frame at `physical` to `base + physical`.
    fn map<S: PageSize + Debug>(&mut self, base: VirtAddr, physical: u64, flags: Flags)
    where
        OffsetPageTable<'static>: Mapper<S>,
    {
        let page = Page::<S>::containing_address(base + physical);
        let frame = PhysFrame::containing_address(PhysAddr::new(physical));
        // SAFETY: no reference can see a change to tables that are not active.
        match unsafe { self.tables.map_to(page, frame, flags, &mut self.frames) } {
            Ok(flush) => flush.ignore(),
            // Ranges that share a large page each ask for it.
            Err(MapToError::PageAlreadyMapped(_)) => {}
            Err(MapToError::FrameAllocationFailed) => panic!("{NO_ROOM}"),
            Err(MapToError::ParentEntryHugePage) => unreachable!("small pages are mapped first"),
        }
    }
}
