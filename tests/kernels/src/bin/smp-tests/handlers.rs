//! Timers, their handlers, and critical sections.

use core::hint::black_box;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use runheap::Cpus;
use runheap_arch::timer::{self, TimerError};
use runheap_arch::{Clock, KernelCpus, cpu, interrupts, set_panic_hook};
use runheap_guest::test;

use crate::{COUNTS, CPUS, count, started, unmask, wait_until};

#[test]
fn a_handler_leaves_the_sums_of_the_code_that_it_interrupts_alone() {
    /// Keeps many integers and floats in registers.
    #[inline(never)]
    fn sums(seed: u64) -> ([u64; 12], [f64; 12]) {
        let (mut whole, mut real) = black_box(([seed; 12], [seed as f64; 12]));
        for round in 0..black_box(200) {
            for at in 0..12 {
                whole[at] = whole[at].wrapping_mul(31) ^ whole[(at + 1) % 12] >> 3 ^ round;
                real[at] = real[at] * 0.5 + real[(at + 1) % 12] * 0.25 + 1.0 / real[at];
            }
        }
        (whole, real)
    }
    let expected = sums(7);
    let _ticks = interrupts::on_timer(|_| {
        black_box(sums(black_box(8)));
        count().fetch_add(1, SeqCst);
    })
    .unwrap();
    unmask();
    timer::start(Duration::from_millis(5)).unwrap();
    while count().load(SeqCst) < 40 {
        assert!(sums(black_box(7)) == expected);
    }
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
    unmask();
    timer::start(Duration::from_millis(100)).unwrap();
    let next_tick = || {
        let now = count().load(SeqCst);
        wait_until(|| count().load(SeqCst) != now);
    };
    // A busy host can make a tick late, but not every one.
    assert!((0..50).any(|_| clock.time(next_tick).1.as_millis().abs_diff(100) < 5));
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
#[should_panic(expected = "the hook has a slot: false")]
fn a_panic_inside_the_heap_hides_the_slot_that_is_in_use() {
    static SLOTS: KernelCpus = KernelCpus::new();
    set_panic_hook(|_| SLOTS.with_slot(|slot| panic!("the hook has a slot: {}", slot.is_some())));
    SLOTS.with_slot(|slot| assert!(slot.is_none()));
}
