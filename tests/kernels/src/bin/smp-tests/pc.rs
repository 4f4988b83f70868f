//! What only the PC has: absent CPUs, page tables, vectors, NMIs and page faults.

use alloc::vec::Vec;
use core::arch::asm;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;

use runheap::{AllocError, Cpus};
use runheap_arch::x86_64::cpu::{self, CpuError, CpuId};
use runheap_arch::x86_64::interrupts::{self, HandlerError, PageFault, without_interrupts};
use runheap_arch::{Boot, KernelCpus};
use runheap_guest::test;
use spin::Mutex;
use x86_64::VirtAddr;
use x86_64::structures::paging::{
    FrameAllocator, Mapper, Page, PageTableFlags as Flags, Size4KiB, Translate,
};

use crate::heap::{exercise, layout};
use crate::{COUNTS, HEAP, count, nth_cpu, started, take_boot, wait_until};

#[test]
fn the_firmware_lists_more_cpus_than_start() {
    let mut boot = take_boot();
    let counts = || {
        [
            cpu::possible().len(),
            cpu::present().count(),
            cpu::online().count(),
        ]
    };
    assert_eq!(counts(), [6, 4, 1]);
    boot.start_cpus().unwrap();
    assert_eq!(counts(), [6, 4, 4]);
    assert!(cpu::possible().map(CpuId::apic_id).eq(0..6));
    assert_eq!(
        boot.cpus.bring_online(nth_cpu(5)),
        Err(CpuError::NotSetUp(nth_cpu(5)))
    );
    assert_eq!(cpu::call_on(nth_cpu(4), || ()), None);
}

#[test]
fn each_cpu_has_its_own_stack_with_a_guard_page() {
    let mut boot = started();
    let mut guards = Vec::new();
    for cpu in cpu::online() {
        let here = boot
            .cpus
            .run_on(cpu, || VirtAddr::from_ptr(&core::hint::black_box(0_u8)));
        let below = |pages: u64| here.unwrap().align_down(4096_u64) - pages * 4096;
        let pages = (0..)
            .find(|&n| boot.page_table.translate_addr(below(n)).is_none())
            .unwrap();
        assert!((56..=64).contains(&pages), "{pages} pages");
        assert!(!guards.contains(&below(pages)));
        guards.push(below(pages));
    }
}

#[test]
fn a_vector_has_one_handler_until_it_is_dropped() {
    started();
    let handler = |_: &_| _ = count().fetch_add(1, SeqCst);
    let registration = interrupts::on_vector(0x40, handler).unwrap();
    assert_eq!(
        interrupts::on_vector(0x40, handler).err(),
        Some(HandlerError::Full)
    );
    for vector in [0, 14, 0x1f, 0xf0, 0xff] {
        let reserved = Some(HandlerError::ReservedVector);
        assert_eq!(interrupts::on_vector(vector, handler).err(), reserved);
        assert_eq!(interrupts::send(nth_cpu(1), vector).err(), reserved);
    }
    for round in 1..=3 {
        interrupts::send(nth_cpu(3), 0x40).unwrap();
        wait_until(|| COUNTS[3].load(SeqCst) == round);
    }
    drop(registration);
    interrupts::on_vector(0x40, handler).unwrap().keep();
}

#[test]
fn a_handler_sees_where_it_came_from_and_leaves_the_registers_alone() {
    static SEEN: Mutex<[usize; 2]> = Mutex::new([0; 2]);
    interrupts::on_vector(0x41, |at| *SEEN.lock() = [at.rip, at.rbp])
        .unwrap()
        .keep();
    let (rip, rbp);
    let mut r = [1_usize, 2, 3, 4, 5, 6, 7, 8, 9];
    // SAFETY: the vector has a handler, which returns.
    unsafe {
        asm!(
            "int 0x41", "2: lea r12, [rip + 2b]", "mov r13, rbp",
            out("r12") rip, out("r13") rbp,
            inout("rax") r[0], inout("rcx") r[1], inout("rdx") r[2], inout("rsi") r[3],
            inout("rdi") r[4], inout("r8") r[5], inout("r9") r[6], inout("r10") r[7],
            inout("r11") r[8],
        );
    }
    assert_eq!(*SEEN.lock(), [rip, rbp]);
    assert_eq!(r, [1, 2, 3, 4, 5, 6, 7, 8, 9]);
}

#[test]
fn an_nmi_reaches_every_handler_even_with_interrupts_masked() {
    let _first = interrupts::on_nmi(|_| count().fetch_add(1, SeqCst) < usize::MAX).unwrap();
    let _second = interrupts::on_nmi(|_| count().fetch_add(10, SeqCst) == 0).unwrap();
    started().cpus.run_on_each(|| {
        without_interrupts(|| {
            interrupts::send_nmi(cpu::current());
            wait_until(|| count().load(SeqCst) == 11);
        });
    });
}

const LAZY: usize = 0x4444_0000_0000;
static PAGER: Mutex<Option<Boot>> = Mutex::new(None);

fn map_lazily(fault: &PageFault) -> bool {
    let mut boot = PAGER.lock();
    let boot = boot.as_mut().unwrap();
    let page = Page::<Size4KiB>::containing_address(VirtAddr::new(fault.address as u64));
    let frame = boot.frames.allocate_frame().unwrap();
    let flags = Flags::PRESENT | Flags::WRITABLE | Flags::NO_EXECUTE;
    // SAFETY: the page and the frame are both unused.
    let mapped = unsafe { boot.page_table.map_to(page, frame, flags, &mut boot.frames) };
    mapped.unwrap().flush();
    true
}

fn round_trip(page: usize) -> usize {
    let word = (LAZY + page * 4096) as *mut usize;
    // SAFETY: the handler maps the page, and nothing else uses it.
    unsafe {
        word.write_volatile(page);
        word.read_volatile()
    }
}

#[test]
fn a_page_fault_goes_to_the_handler_that_takes_it() {
    *PAGER.lock() = Some(take_boot());
    let _declines = interrupts::on_page_fault(|_| count().fetch_add(1, SeqCst) > 9).unwrap();
    let _maps = interrupts::on_page_fault(map_lazily).unwrap();
    assert_eq!([1, 2, 1].map(round_trip), [1, 2, 1]);
    assert_eq!(count().load(SeqCst), 2);
}

#[test]
fn an_nmi_that_a_page_fault_lets_in_waits_for_the_one_under_way() {
    *PAGER.lock() = Some(take_boot());
    let _maps = interrupts::on_page_fault(map_lazily).unwrap();
    let _nmis = interrupts::on_nmi(|_| {
        assert_eq!(interrupts::depth(), 1);
        if count().load(SeqCst) == 0 {
            interrupts::send_nmi(cpu::current());
            assert_eq!(round_trip(7), 7);
        }
        count().fetch_add(1, SeqCst);
        true
    })
    .unwrap();
    interrupts::send_nmi(cpu::current());
    wait_until(|| count().load(SeqCst) == 2);
}

#[test]
#[should_panic(expected = "the critical section that it interrupted")]
fn an_nmi_does_not_get_into_a_critical_section_that_it_interrupted() {
    let enter = |_: &_| critical_section::with(|_| count().fetch_add(1, SeqCst)) == 0;
    let _nmis = interrupts::on_nmi(enter).unwrap();
    critical_section::with(|_| {
        interrupts::send_nmi(cpu::current());
        wait_until(|| count().load(SeqCst) == 1);
    });
}

#[test]
fn nmis_allocate_and_free_without_waiting_whatever_they_interrupt() {
    static SERVED: AtomicUsize = AtomicUsize::new(0);
    static BUSY: AtomicUsize = AtomicUsize::new(0);
    let _nmis = interrupts::on_nmi(|_| {
        match HEAP.allocate_nowait(layout(700)) {
            // SAFETY: the block is used within its size, and freed once.
            Ok(block) => unsafe {
                block.write_bytes(0xee, 700);
                HEAP.deallocate_nowait(block, layout(700));
                SERVED.fetch_add(1, SeqCst);
            },
            Err(AllocError::Busy) => _ = BUSY.fetch_add(1, SeqCst),
            Err(other) => panic!("{other}"),
        }
        count().fetch_add(1, SeqCst);
        true
    })
    .unwrap();
    let mut boot = started();
    let enough = || SERVED.load(SeqCst) >= 100 && BUSY.load(SeqCst) >= 5;
    // With one CPU in the heap, a lock that is busy is held by the code that was interrupted.
    boot.cpus.run_on_each(|| {
        while !enough() {
            match cpu::current().index() {
                0 => {
                    let before = COUNTS[1].load(SeqCst);
                    interrupts::send_nmi(nth_cpu(1));
                    wait_until(|| COUNTS[1].load(SeqCst) > before);
                }
                1 => exercise(&HEAP, 1, || ()),
                _ => return,
            }
        }
    });
    HEAP.check().unwrap();
    assert_eq!(HEAP.stats().live_blocks, 0);
}

#[test]
fn an_nmi_is_shown_no_slot_and_the_code_it_interrupts_keeps_its_own() {
    static SLOTS: KernelCpus = KernelCpus::new();
    let _nmis = interrupts::on_nmi(|_| {
        count().fetch_add(1, SeqCst);
        SLOTS.with_slot(|slot| slot.is_none())
    })
    .unwrap();
    let address = || SLOTS.with_slot(|slot| core::ptr::from_ref(slot.unwrap()).addr());
    let before = address();
    interrupts::send_nmi(cpu::current());
    wait_until(|| count().load(SeqCst) == 1);
    assert_eq!(address(), before);
}

// This is meant to fail. A test on the host reads its report.

#[test]
#[ignore]
fn another_cpu_faults_where_no_handler_helps() {
    let _declines = interrupts::on_page_fault(|_| false).unwrap();
    // SAFETY: the page is not mapped, so the run ends here.
    let read = || unsafe { asm!("mov al, [{}]", in(reg) 0x4444_0000_0000_u64, out("al") _) };
    started().cpus.run_on(nth_cpu(3), read);
}
