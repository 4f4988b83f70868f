//! TLB shootdown, seen from CPUs that hold the old translation.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;

use runheap_arch::Boot;
use runheap_arch::x86_64::{cpu, tlb};
use runheap_guest::test;
use spin::Mutex;
use x86_64::VirtAddr;
use x86_64::instructions::interrupts::without_interrupts;
use x86_64::structures::paging::{FrameAllocator, Mapper, Page, PageTableFlags as Flags, Size4KiB};

use crate::{CPUS, started};

#[test]
fn cpus_that_wait_with_interrupts_masked_drop_a_stale_translation() {
    let Boot {
        frames,
        page_table,
        mut cpus,
        ..
    } = started();
    let memory = Mutex::new((page_table, frames));
    let page = Page::<Size4KiB>::containing_address(VirtAddr::new(0x4444_0000_0000));
    let move_to_a_frame_that_holds = |value: usize| {
        let (tables, frames) = &mut *memory.lock();
        let frame = frames.allocate_frame().unwrap();
        let in_window = tables.phys_offset() + frame.start_address().as_u64();
        _ = tables.unmap(page).map(|(_, flush)| flush.ignore());
        // SAFETY: the frame is unused, and no CPU reads the page meanwhile.
        unsafe {
            in_window.as_mut_ptr::<usize>().write_volatile(value);
            let flags = Flags::PRESENT | Flags::NO_EXECUTE;
            tables.map_to(page, frame, flags, frames).unwrap().ignore();
        }
        tlb::shoot_down(page.start_address()..(page + 1).start_address());
    };

    let arrivals = AtomicUsize::new(0);
    let meet = |meeting: usize| {
        arrivals.fetch_add(1, SeqCst);
        while arrivals.load(SeqCst) < meeting * CPUS {
            tlb::relax();
        }
    };
    cpus.run_on_each(|| {
        without_interrupts(|| {
            for round in 0..2 * CPUS {
                if round % CPUS == cpu::current().index() {
                    move_to_a_frame_that_holds(round);
                }
                meet(2 * round + 1);
                // SAFETY: the page is mapped until the next meeting.
                let seen = unsafe { page.start_address().as_ptr::<usize>().read_volatile() };
                assert_eq!(seen, round);
                meet(2 * round + 2);
            }
        });
    });
}
