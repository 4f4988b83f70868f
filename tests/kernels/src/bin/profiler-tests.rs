//! The PMU and the profiler under real NMIs, on a machine with `--cpus 2`.

#![no_std]
#![no_main]

use core::arch::asm;
use core::hint::spin_loop;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use runheap::LockedHeap;
use runheap_arch::pmu::{Error, Fault, Msrs, NativeMsrs};
use runheap_arch::profiler::{Config, Platform, Session, Tally};
use runheap_arch::x86_64::profiling::{Pc, flush, profile, profiler};
use runheap_arch::x86_64::{cpu, interrupts};
use runheap_arch::{Boot, Clock, IrqSpin};
use runheap_guest::test;
use runheap_test_kernels::machine::{self, take_boot};
use spin::Mutex;
use x86_64::VirtAddr;
use x86_64::instructions::interrupts::without_interrupts;
use x86_64::instructions::tables::{lidt, sidt};
use x86_64::instructions::tlb;
use x86_64::structures::DescriptorTablePointer;
use x86_64::structures::paging::{FrameAllocator, Mapper, Page, PageTableFlags as Flags, Size4KiB};

const EFER: u32 = 0xc000_0080;
const LONG_MODE_ACTIVE: u64 = 1 << 10;

#[global_allocator]
static HEAP: LockedHeap<IrqSpin> = LockedHeap::with_lock();
/// The NMIs that each CPU has taken, counted apart from the profiler.
static NMIS: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

runheap_arch::entry!(main);

fn main(mut boot: Boot) {
    let region = boot.frames.take_region(32 << 20).expect("no RAM");
    HEAP.lock().init_from_slice(region);
    let counter = interrupts::on_nmi(|_| {
        NMIS[cpu::current().index()].fetch_add(1, Relaxed);
        false
    });
    counter.unwrap().keep();
    machine::run_tests(boot)
}

fn on_timer() -> Config {
    let mut config = Config::default();
    config.event = None;
    config
}

fn wait_for_nmis(cpu: usize, more: u64) {
    let goal = NMIS[cpu].load(Relaxed) + more;
    while NMIS[cpu].load(Relaxed) < goal {
        spin_loop();
    }
}

fn tally(session: &Session<'_, Pc>, cpu: usize) -> Tally {
    session.tallies().find(|&(id, _)| id == cpu).unwrap().1
}

fn live_bytes() -> usize {
    HEAP.lock().stats().live_bytes
}

#[test]
fn a_ring_that_is_too_small_loses_exactly_what_the_counters_say() {
    let mut config = on_timer();
    (config.max_frames, config.ring_words) = (1, 2 * 10);
    let mut session = profiler().set_up(config).unwrap();
    // Those so far were the timer's trial.
    NMIS[0].store(0, Relaxed);
    session.start().unwrap();
    wait_for_nmis(0, 50);
    session.stop().unwrap();

    let mut read = 0;
    session.flush(|_| read += 1);
    let (tally, nmis) = (tally(&session, 0), NMIS[0].load(Relaxed));
    assert_eq!((tally.received, tally.kept, read), (nmis, 10, 10));
    assert_eq!(tally.lost_ring_full, nmis - 10);
}

#[test]
fn samples_come_while_the_heap_is_locked() {
    let mut session = profiler().set_up(on_timer()).unwrap();
    session.start().unwrap();
    let heap = HEAP.lock();
    wait_for_nmis(0, 20);
    drop(heap);
    assert!(tally(&session, 0).received >= 20);
}

#[test]
#[timeout(20)]
fn samples_keep_coming_when_the_work_calibrates_a_clock() {
    let work = || {
        Clock::calibrate().unwrap();
        wait_for_nmis(0, 20);
    };
    profile(on_timer(), work).unwrap();
}

#[test]
fn a_bad_frame_pointer_ends_the_stack_without_a_fault() {
    let mut session = profiler().set_up(on_timer()).unwrap();
    let here = (&raw const session).addr();
    let past_the_stack = here + (512 << 10);
    for bad in [0, 1, here + 1, past_the_stack, 1 << 47, usize::MAX - 7] {
        session.start().unwrap();
        // SAFETY: the loop only reads the counter, and `rbp` is put back.
        unsafe {
            asm!(
                "xchg rbp, {bad}",
                "2: cmp [{nmis}], {goal}",
                "jb 2b",
                "xchg rbp, {bad}",
                bad = inout(reg) bad => _,
                nmis = in(reg) NMIS[0].as_ptr(),
                goal = in(reg) NMIS[0].load(Relaxed) + 10,
            );
        }
        session.stop().unwrap();
        let mut cut_short = 0;
        session.flush(|sample| cut_short += usize::from(sample.frames.len() == 1));
        assert!(cut_short >= 5, "{bad:#x}: {cut_short}");
    }
}

#[test]
fn a_page_that_another_cpu_unmaps_during_a_stack_walk_does_not_fault() {
    let mut boot = take_boot();
    boot.start_cpus().unwrap();
    let address = VirtAddr::new(0x4444_0000_0000);
    let page = Page::<Size4KiB>::containing_address(address);
    let frame = boot.frames.allocate_frame().unwrap();
    let memory = Mutex::new((&mut boot.page_table, &mut boot.frames));
    let is_done = AtomicBool::new(false);
    boot.cpus.run_on_each(|| {
        if cpu::current().index() == 0 {
            let (mut changes, mut was_mapped) = (0, false);
            while changes < 100 {
                tlb::flush(address);
                let word = (profiler().pmu().machine()).read_word(address.as_u64() as usize);
                changes += usize::from(word.is_some() != was_mapped);
                was_mapped = word.is_some();
            }
            is_done.store(true, Relaxed);
            return;
        }
        let (tables, frames) = &mut *memory.lock();
        while !is_done.load(Relaxed) {
            let flags = Flags::PRESENT | Flags::NO_EXECUTE;
            // SAFETY: the frame and the page are unused.
            let mapped = unsafe { tables.map_to(page, frame, flags, *frames) };
            mapped.unwrap().ignore();
            tables.unmap(page).unwrap().1.ignore();
        }
    });
}

#[test]
fn a_cpu_that_has_not_started_is_left_alone_and_one_that_comes_or_goes_is_followed() {
    let mut boot = take_boot();
    let second = cpu::possible().nth(1).expect("this test needs --cpus 2");
    let before = live_bytes();
    let come_and_go = || {
        wait_for_nmis(0, 5);
        let alone = live_bytes();
        boot.start_cpus().unwrap();
        assert!(live_bytes() >= alone + on_timer().ring_words * size_of::<usize>());
        wait_for_nmis(1, 5);
        boot.cpus.take_offline(second).unwrap();
        assert_eq!(live_bytes(), alone);
        wait_for_nmis(0, 5);
    };
    profile(on_timer(), come_and_go).unwrap();
    assert_eq!(live_bytes(), before);
}

#[test]
fn a_profile_can_end_with_interrupts_masked_while_another_cpu_flushes() {
    let mut boot = take_boot();
    boot.start_cpus().unwrap();
    let (working, flushing) = (AtomicBool::new(false), AtomicBool::new(false));
    let wait_for = |flag: &AtomicBool| {
        while !flag.load(Relaxed) {
            spin_loop();
        }
    };
    let work = || {
        working.store(true, Relaxed);
        wait_for(&flushing);
        // Time for the flush to take the session, and to wait for this CPU.
        (0..20_000).for_each(|_| spin_loop());
    };
    boot.cpus.run_on_each(|| match cpu::current().index() {
        0 => without_interrupts(|| profile(on_timer(), work)).unwrap(),
        _ => {
            wait_for(&working);
            flushing.store(true, Relaxed);
            flush().unwrap();
        }
    });
    assert!(profiler().set_up(on_timer()).is_ok());
}

#[test]
fn a_timer_rate_out_of_range_is_refused() {
    for hertz in [0, 18, 10_001] {
        let mut config = on_timer();
        config.timer_hertz = hertz;
        assert_eq!(profiler().set_up(config).err(), Some(Error::NoTimer(hertz)));
    }
}

#[test]
fn an_msr_that_faults_is_an_error_and_the_kernel_keeps_its_handlers() {
    /// Its upper half is reserved, and it does nothing while protection keys are off.
    const PKRS: u32 = 0x6e1;

    let table = || sidt().base;
    let before = table();
    let mut session = profiler().set_up(on_timer()).unwrap();
    session.start().unwrap();
    // NMIs land at every step of the access.
    while NMIS[0].load(Relaxed) < 50 {
        // SAFETY: the CPU refuses this write.
        let refused = unsafe { NativeMsrs.write(PKRS, 1 << 32) };
        assert_eq!(refused, Err(Fault { msr: PKRS }));
        assert_ne!(NativeMsrs.read(EFER).unwrap() & LONG_MODE_ACTIVE, 0);
    }
    assert_eq!(table(), before);
}

#[test]
fn an_msr_can_be_read_before_the_kernel_has_loaded_its_gates() {
    let firmwares = DescriptorTablePointer {
        base: VirtAddr::zero(),
        limit: 0x3ff,
    };
    let ours = sidt();
    // SAFETY: interrupts are masked and no timer runs, so nothing uses the table until it is back.
    let efer = unsafe {
        lidt(&firmwares);
        let efer = NativeMsrs.read(EFER);
        lidt(&ours);
        efer
    };
    assert_ne!(efer.unwrap() & LONG_MODE_ACTIVE, 0);
}
