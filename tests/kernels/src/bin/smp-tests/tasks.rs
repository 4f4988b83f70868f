//! The preemption hook, which may move a task to another CPU, keeps out of what must stay on one.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use runheap_arch::x86_64::{tasks, tlb};
use runheap_arch::{Boot, cpu, interrupts, timer};
use runheap_guest::test;
use x86_64::VirtAddr;

use crate::{COUNTS, nth_cpu, started, wait_until};

const TICKS: usize = 0;
const PREEMPTIONS: usize = 1;

/// A machine whose first CPU counts its ticks, and the calls of the hook.
fn ticking() -> Boot {
    let boot = started();
    interrupts::on_timer(|_| _ = COUNTS[TICKS].fetch_add(1, SeqCst))
        .unwrap()
        .keep();
    tasks::set_preemption_hook(Some(|_| _ = COUNTS[PREEMPTIONS].fetch_add(1, SeqCst)));
    timer::start(Duration::from_millis(1)).unwrap();
    boot
}

/// Waits for twenty ticks, and says how often the hook ran meanwhile.
fn preemptions() -> usize {
    let [ticks, before] = [TICKS, PREEMPTIONS].map(|it| COUNTS[it].load(SeqCst));
    wait_until(|| COUNTS[TICKS].load(SeqCst) > ticks + 20);
    COUNTS[PREEMPTIONS].load(SeqCst) - before
}

#[test]
fn a_task_is_not_preempted_within_a_call() {
    ticking();
    assert_eq!(cpu::call_on(nth_cpu(1), preemptions), Some(0));
    assert!(preemptions() > 0);
}

#[test]
fn a_task_is_not_preempted_within_a_shootdown() {
    static IS_MASKED: AtomicBool = AtomicBool::new(false);
    static IS_SENDING: AtomicBool = AtomicBool::new(false);
    ticking().cpus.run_on_each(|| match cpu::current().index() {
        0 => {
            wait_until(|| IS_MASKED.load(SeqCst));
            IS_SENDING.store(true, SeqCst);
            tlb::shoot_down(VirtAddr::zero()..VirtAddr::new(4096));
            assert!(preemptions() > 0);
        }
        1 => interrupts::without_interrupts(|| {
            IS_MASKED.store(true, SeqCst);
            wait_until(|| IS_SENDING.load(SeqCst));
            // The first ticks may come before the shootdown has begun.
            assert!((0..50).any(|_| preemptions() == 0));
        }),
        _ => {}
    });
}
