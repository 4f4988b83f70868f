//! Frames that move between pages while several CPUs use them.

use core::alloc::{GlobalAlloc, Layout};
use core::slice;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use runheap::SmpHeap;
use runheap_arch::Frames;
use runheap_arch::paging::PagedMemory;
use runheap_arch::x86_64::{cpu, interrupts};
use runheap_arch::{Boot, KernelCpus};
use runheap_guest::test;
use x86_64::VirtAddr;
use x86_64::instructions::interrupts::without_interrupts;
use x86_64::structures::paging::{
    FrameAllocator, FrameDeallocator, OffsetPageTable, PhysFrame, Size4KiB,
};

use crate::{CPUS, started};

const WINDOW: usize = 0xffff_8000_0000_0000;

type Memory = PagedMemory<OffsetPageTable<'static>, Frames>;
static MEMORY: Memory = Memory::new();
static PAGED: SmpHeap<KernelCpus, &Memory, &Memory> =
    // SAFETY: `MEMORY` governs the pages that it maps.
    unsafe { SmpHeap::with_parts(KernelCpus::new(), &MEMORY, &MEMORY) };

/// Fills a block, and a frame through the window, and checks that neither shows in the other.
fn fill_and_check(len: usize, value: u8) {
    let layout = Layout::from_size_align(len, 8).unwrap();
    // SAFETY: the block and the frame are new, are used within their lengths, and are freed once.
    unsafe {
        let frame = (&MEMORY).allocate_frame().expect("no frame");
        let page = (WINDOW + frame.start_address().as_u64() as usize) as *mut u8;
        page.write_bytes(!value, 4096);
        let block = PAGED.alloc(layout);
        assert!(!block.is_null());
        block.write_bytes(value, len);
        MEMORY.reclaim(64);

        let all_are = |start: *mut u8, len, value| {
            let mut bytes = slice::from_raw_parts(start, len).iter().step_by(509);
            bytes.all(|byte| (&raw const *byte).read_volatile() == value)
        };
        assert!(all_are(block, len, value) && all_are(page, 4096, !value));
        PAGED.dealloc(block, layout);
        (&MEMORY).deallocate_frame(frame);
    }
}

#[test]
fn cpus_with_interrupts_masked_take_frames_from_each_others_pages() {
    let Boot {
        frames,
        page_table,
        mut cpus,
        ..
    } = started();
    // SAFETY: the tables are active, the addresses are unused, and `boot` started the CPUs.
    unsafe { MEMORY.init(page_table, frames, VirtAddr::new(0x4000_0000_0000), 1 << 40) };
    // This block keeps a chunk, whose pages then go round by advice.
    let anchor = PAGED.allocate(Layout::new::<u64>());
    assert!(anchor.is_ok());

    for strict in [false, true] {
        MEMORY.set_strict(strict);
        cpus.run_on_each(|| {
            for round in 0..8 {
                let value = (round * CPUS + cpu::current().index()) as u8;
                without_interrupts(|| fill_and_check(40_000 + 20_000 * round, value));
                PAGED.purge();
            }
        });
    }
    PAGED.check().unwrap();
    assert!(PAGED.stats().pages.refaulted_pages > 0);
}

#[test]
fn a_handler_can_grow_a_heap_that_the_interrupted_code_is_growing() {
    const VECTOR: u8 = interrupts::FREE_VECTORS.start;
    static RAISED: AtomicBool = AtomicBool::new(false);
    static SERVED: AtomicBool = AtomicBool::new(false);

    /// Raises an interrupt as the first frame is taken.
    struct Interrupting(Frames);

    // SAFETY: every frame is from `Frames`.
    unsafe impl FrameAllocator<Size4KiB> for Interrupting {
        fn allocate_frame(&mut self) -> Option<PhysFrame> {
            if !RAISED.swap(true, Relaxed) {
                interrupts::send(cpu::current(), VECTOR).ok()?;
            }
            self.0.allocate_frame()
        }
    }

    type Memory = PagedMemory<OffsetPageTable<'static>, Interrupting>;
    static MEMORY: Memory = Memory::new();
    static PAGED: SmpHeap<KernelCpus, &Memory, &Memory> =
        // SAFETY: `MEMORY` governs the pages that it maps.
        unsafe { SmpHeap::with_parts(KernelCpus::new(), &MEMORY, &MEMORY) };

    let boot = started();
    let (frames, area) = (Interrupting(boot.frames), VirtAddr::new(0x4000_0000_0000));
    // SAFETY: the tables are active, the addresses are unused, and `boot` started the CPUs.
    unsafe { MEMORY.init(boot.page_table, frames, area, 1 << 40) };
    let _handler = interrupts::on_vector(VECTOR, |_| {
        SERVED.store(PAGED.allocate(Layout::new::<u64>()).is_ok(), Relaxed);
    })
    .unwrap();
    assert!(PAGED.allocate(Layout::new::<u64>()).is_ok());
    assert!(SERVED.load(Relaxed));
}
