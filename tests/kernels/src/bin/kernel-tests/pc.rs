//! The machine that the boot code sets up.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::hint::black_box;
use core::iter;
use core::ops::Range;
use core::sync::atomic::AtomicU8;

use runheap_arch::x86_64::tasks::{Stack, StackError};
use runheap_arch::{Boot, Clock};
use runheap_guest::test;
use x86_64::VirtAddr;
use x86_64::instructions::{interrupts, port::Port};
use x86_64::structures::paging::mapper::TranslateResult;
use x86_64::structures::paging::{
    FrameAllocator, FrameDeallocator, Mapper, Page, PageTable, PageTableFlags as Flags, PhysFrame,
    Size2MiB, Translate,
};

use crate::take_boot;

fn flags_of<T>(boot: &Boot, pointer: *const T) -> Option<Flags> {
    match boot.page_table.translate(VirtAddr::from_ptr(pointer)) {
        TranslateResult::Mapped { flags, .. } => {
            Some(flags & (Flags::WRITABLE | Flags::NO_EXECUTE))
        }
        _ => None,
    }
}

/// Lists the physical memory and the flags of each page under a table of the given level.
fn collect_pages(boot: &Boot, table: &PageTable, level: u32, pages: &mut Vec<(Range<u64>, Flags)>) {
    for entry in table
        .iter()
        .filter(|entry| entry.flags().contains(Flags::PRESENT))
    {
        let start = entry.addr().as_u64();
        if level == 1 || entry.flags().contains(Flags::HUGE_PAGE) {
            pages.push((start..start + (8 << (9 * level)), entry.flags()));
        } else {
            // SAFETY: the entry points at a table, which nothing changes while `boot` is borrowed.
            let next = unsafe { &*(boot.page_table.phys_offset() + start).as_ptr() };
            collect_pages(boot, next, level - 1, pages);
        }
    }
}

#[test]
fn no_frame_is_writable_through_one_page_and_executable_through_any() {
    let boot = take_boot();
    let mut pages = Vec::new();
    collect_pages(&boot, boot.page_table.level_4_table(), 4, &mut pages);

    let mut code = pages
        .iter()
        .filter(|(_, flags)| !flags.contains(Flags::NO_EXECUTE))
        .peekable();
    assert!(code.peek().is_some());
    for (code, _) in code {
        for (data, _) in pages
            .iter()
            .filter(|(_, flags)| flags.contains(Flags::WRITABLE))
        {
            assert!(
                code.end <= data.start || data.end <= code.start,
                "{code:x?}"
            );
        }
    }
}

#[test]
fn each_kind_of_memory_has_only_the_rights_it_needs() {
    static CONSTANT: u8 = 1;
    static VARIABLE: AtomicU8 = AtomicU8::new(1);

    let boot = take_boot();
    let data = Some(Flags::WRITABLE | Flags::NO_EXECUTE);
    assert_eq!(
        flags_of(&boot, take_boot as *const ()),
        Some(Flags::empty())
    );
    assert_eq!(flags_of(&boot, &CONSTANT), Some(Flags::NO_EXECUTE));
    assert_eq!(flags_of(&boot, black_box(&VARIABLE).as_ptr()), data);
    assert_eq!(flags_of(&boot, &boot), data);
    assert_eq!(flags_of(&boot, &*Box::new(0)), data);
    assert_eq!(flags_of(&boot, core::ptr::null::<u8>()), None);
}

#[test]
fn the_stack_ends_in_a_guard_page() {
    let boot = take_boot();
    let here = (&raw const boot).cast::<u8>();
    let is_guard = |&page: &usize| flags_of(&boot, here.wrapping_sub(page * 4096)).is_none();
    let pages_below = (0..).find(is_guard).unwrap();
    assert!((56..=64).contains(&pages_below), "{pages_below} pages");
}

#[test]
fn a_tasks_stack_has_a_guard_and_gives_back_its_frames_even_if_there_are_too_few() {
    let mut boot = take_boot();
    let new = |boot: &mut Boot, bytes| Stack::new(bytes, &mut boot.page_table, &mut boot.frames);
    let cycle = |boot: &mut Boot| {
        let stacks = [1, Stack::MAX_BYTES].map(|bytes| new(boot, bytes).unwrap());
        stacks.map(|stack| {
            let (top, bottom) = (stack.top(), stack.top().wrapping_sub(stack.bytes()));
            // SAFETY: the stack is ours, and nothing runs on it.
            unsafe { bottom.write_bytes(1, stack.bytes()) };
            assert!(flags_of(boot, bottom.wrapping_sub(1)).is_none());
            // SAFETY: the same.
            unsafe { stack.free(&mut boot.page_table, &mut boot.frames) };
            assert!(
                flags_of(boot, bottom).is_none() && flags_of(boot, top.wrapping_sub(1)).is_none()
            );
            top
        })
    };
    let tops = cycle(&mut boot);
    let free_bytes = boot.frames.free_bytes();
    assert_eq!(
        (cycle(&mut boot), boot.frames.free_bytes()),
        (tops, free_bytes)
    );

    for bytes in [0, Stack::MAX_BYTES + 1, usize::MAX] {
        assert_eq!(new(&mut boot, bytes).unwrap_err(), StackError::BadSize);
    }
    for _ in 40..free_bytes / 4096 {
        boot.frames.allocate_frame().unwrap();
    }
    assert_eq!(new(&mut boot, 41 * 4096).unwrap_err(), StackError::NoFrames);
    assert_eq!(new(&mut boot, 40 * 4096).unwrap().top(), tops[0]);
}

#[test]
fn every_free_frame_is_handed_out_once_and_can_come_back() {
    let mut frames = take_boot().frames;
    let free_bytes = frames.free_bytes();
    let mut all: Vec<_> = iter::from_fn(|| frames.allocate_frame()).collect();
    assert_eq!((all.len() * 4096, frames.free_bytes()), (free_bytes, 0));
    all.sort_unstable_by(|a, b| b.cmp(a));
    assert!(all.is_sorted_by(|a, b| a > b));
    assert!(frames.take_region(1).is_none() && frames.take_region(usize::MAX).is_none());

    let ends = [all[0], all[all.len() - 1]];
    for frame in ends {
        // SAFETY: nothing uses the frame.
        unsafe { frames.deallocate_frame(frame) };
    }
    assert_eq!(frames.free_bytes(), 2 * 4096);
    assert!(iter::from_fn(|| frames.allocate_frame()).eq(ends));

    for frame in all {
        // SAFETY: nothing uses the frame.
        unsafe { frames.deallocate_frame(frame) };
    }
    let large: PhysFrame<Size2MiB> = (*frames).allocate_frame().unwrap();
    assert_eq!(frames.free_bytes(), free_bytes - (2 << 20));
    // SAFETY: nothing uses the frame.
    unsafe { (*frames).deallocate_frame(large) };
    assert_eq!(frames.take_region(free_bytes).unwrap().len(), free_bytes);
}

#[test]
fn a_new_mapping_shows_the_same_frame_as_the_window() {
    let mut boot = take_boot();
    let page = Page::containing_address(VirtAddr::new(0x4444_0000_0000));
    let frame = boot.frames.allocate_frame().unwrap();
    let in_window = boot.page_table.phys_offset() + frame.start_address().as_u64();
    let flags = Flags::PRESENT | Flags::WRITABLE | Flags::NO_EXECUTE;
    // SAFETY: the page and the frame are both unused, and no reference is made to either.
    unsafe {
        boot.page_table
            .map_to(page, frame, flags, &mut boot.frames)
            .unwrap()
            .flush();
        page.start_address()
            .as_mut_ptr::<u32>()
            .write_volatile(0xfeed);
        assert_eq!(in_window.as_ptr::<u32>().read_volatile(), 0xfeed);
    }
}

#[test]
fn logging_leaves_the_interrupt_flag_as_it_was() {
    defmt::info!("masked");
    assert!(!interrupts::are_enabled());
    interrupts::enable();
    defmt::info!("unmasked");
    assert!(interrupts::are_enabled());
}

#[test]
fn the_clock_agrees_with_the_real_time_clock() {
    // SAFETY: these ports are the real-time clock's, and its register 0 holds the seconds.
    let second = || unsafe {
        Port::new(0x70).write(0_u8);
        Port::<u8>::new(0x71).read()
    };
    let next_second = || {
        let now = second();
        while second() == now {}
    };
    let clock = Clock::calibrate().unwrap();
    next_second();
    // A busy host can make the guest miss a tick, but not every one.
    assert!((0..20).any(|_| clock.time(next_second).1.as_millis().abs_diff(1000) < 50));
}
