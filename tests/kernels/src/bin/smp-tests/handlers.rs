//! Handlers for vectors, the timer, NMIs and page faults.

use core::arch::asm;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use runheap::Cpus;
use runheap_arch::x86_64::cpu;
use runheap_arch::x86_64::interrupts::{self, HandlerError, PageFault};
use runheap_arch::x86_64::timer::{self, TimerError};
use runheap_arch::{Boot, Clock, KernelCpus, set_panic_hook};
use runheap_guest::test;
use spin::Mutex;
use x86_64::VirtAddr;
use x86_64::instructions::interrupts::without_interrupts;
use x86_64::structures::paging::{FrameAllocator, Mapper, Page, PageTableFlags as Flags, Size4KiB};

use crate::{COUNTS, CPUS, count, nth_cpu, started, take_boot, wait_until};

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
fn each_cpus_timer_ticks_and_its_handlers_have_their_own_task_word() {
    let _ticks = interrupts::on_timer(|_| {
        assert_eq!((interrupts::task_word(), interrupts::depth()), (0, 1));
        interrupts::set_task_word(99);
        count().fetch_add(1, SeqCst);
    })
    .unwrap();
    started().cpus.run_on_each(|| {
        let word = 1 + cpu::current().index();
        interrupts::set_task_word(word);
        timer::start(Duration::from_millis(1)).unwrap();
        wait_until(|| count().load(SeqCst) >= 5);
        timer::stop();
        assert_eq!(interrupts::task_word(), word);
    });
}

#[test]
fn the_timer_keeps_its_period() {
    let clock = Clock::calibrate().unwrap();
    for period in [Duration::ZERO, Duration::MAX] {
        assert_eq!(timer::start(period), Err(TimerError::PeriodOutOfRange));
    }
    interrupts::on_timer(|_| _ = count().fetch_add(1, SeqCst))
        .unwrap()
        .keep();
    x86_64::instructions::interrupts::enable();
    timer::start(Duration::from_millis(100)).unwrap();
    let next_tick = || {
        let now = count().load(SeqCst);
        wait_until(|| count().load(SeqCst) != now);
    };
    // A busy host can make a tick late, but not every one.
    assert!((0..50).any(|_| clock.time(next_tick).1.as_millis().abs_diff(100) < 5));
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
fn critical_sections_nest_and_admit_one_cpu_at_a_time() {
    let add_slowly = |_: critical_section::CriticalSection<'_>| {
        let before = COUNTS[0].load(SeqCst);
        critical_section::with(|_| core::hint::spin_loop());
        COUNTS[0].store(before + 1, SeqCst);
    };
    let task = || (0..200).for_each(|_| critical_section::with(add_slowly));
    started().cpus.run_on_each(task);
    assert_eq!(COUNTS[0].load(SeqCst), 200 * CPUS);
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
#[should_panic(expected = "the hook has a slot: false")]
fn a_panic_inside_the_heap_hides_the_slot_that_is_in_use() {
    static SLOTS: KernelCpus = KernelCpus::new();
    set_panic_hook(|_| SLOTS.with_slot(|slot| panic!("the hook has a slot: {}", slot.is_some())));
    SLOTS.with_slot(|slot| assert!(slot.is_none()));
}
