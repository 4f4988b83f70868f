//! A request that is about to fail takes the other CPUs' caches, whatever they are doing.

use alloc::vec::Vec;
use core::alloc::{GlobalAlloc, Layout};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use runheap::SmpHeap;
use runheap_arch::interrupts::{self, without_interrupts};
use runheap_arch::{Boot, KernelCpus, cpu, timer};
use runheap_guest::test;
use spin::Mutex;

use crate::heap::exercise;
use crate::{COUNTS, CPUS, count, started, wait_until};

const BYTES: usize = 1 << 20;

/// No cache leaves room for this.
const NEARLY_ALL: Layout = Layout::new::<[u8; BYTES / 64 * 63]>();

static TIGHT: SmpHeap<KernelCpus> = SmpHeap::new(KernelCpus::new());

fn machine() -> Boot {
    let mut boot = started();
    let region = boot.frames.take_region(BYTES).unwrap();
    // SAFETY: the region is the heap's alone, for good.
    unsafe { TIGHT.add_region(region.as_mut_ptr().cast(), region.len()) }.unwrap();
    boot
}

/// Leaves blocks from all over an eighth of the heap in this CPU's cache.
fn fill_cache() {
    let layouts = (0..250).map(|it| Layout::array::<u8>(16 + it * 4).unwrap());
    let blocks = Vec::from_iter(layouts.map(|it| (TIGHT.allocate(it).unwrap(), it)));
    for (block, layout) in blocks {
        // SAFETY: each is live, with that layout.
        unsafe { TIGHT.dealloc(block.as_ptr(), layout) };
    }
}

fn has_room() -> bool {
    // SAFETY: the block is new, with this layout.
    let free = |block: core::ptr::NonNull<u8>| unsafe { TIGHT.dealloc(block.as_ptr(), NEARLY_ALL) };
    TIGHT.allocate(NEARLY_ALL).map(free).is_ok()
}

/// An emulated CPU that its host does not run for a while is skipped, as if it were masked.
fn gets_room() -> bool {
    (0..10_000).any(|_| has_room())
}

#[test]
fn the_caches_of_idle_cpus_are_taken() {
    let mut boot = machine();
    boot.cpus.run_on_each(fill_cache);
    assert!(TIGHT.stats().largest_free_bytes < NEARLY_ALL.size());
    assert!(without_interrupts(gets_room));
    TIGHT.check().unwrap();
}

#[test]
fn cpus_that_wait_with_interrupts_masked_for_the_callers_lock_are_skipped() {
    static LOCK: Mutex<()> = Mutex::new(());
    static IS_HELD: AtomicBool = AtomicBool::new(false);
    let mut boot = machine();
    boot.cpus.run_on_each(|| {
        fill_cache();
        without_interrupts(|| {
            if cpu::current().index() == 0 {
                let _held = LOCK.lock();
                IS_HELD.store(true, SeqCst);
                wait_until(|| COUNTS[1..].iter().all(|it| it.load(SeqCst) == 1));
                // If each of these waited for the others, the test would run out of time.
                assert!(!gets_room());
            } else {
                wait_until(|| IS_HELD.load(SeqCst));
                count().store(1, SeqCst);
                drop(LOCK.lock());
            }
        });
    });
    assert!(gets_room());
    TIGHT.check().unwrap();
}

#[test]
fn cpus_take_each_others_caches_at_once_and_from_timer_handlers() {
    const TICKS: usize = 20;
    let mut boot = machine();
    // This keeps room for the other blocks, and has every large request fail.
    let pin = Layout::new::<[u8; BYTES / 32]>();
    TIGHT.allocate(pin).unwrap();
    let ticks = interrupts::on_timer(|_| {
        exercise(&TIGHT, 0xff, || ());
        assert!(!has_room());
        if count().fetch_add(1, SeqCst) == TICKS {
            timer::stop();
        }
    });
    boot.cpus.run_on_each(|| {
        timer::start(Duration::from_millis(5)).unwrap();
        while count().load(SeqCst) <= TICKS {
            exercise(&TIGHT, 1 + cpu::current().index() as u8, || ());
            assert!(!has_room());
        }
    });
    drop(ticks.unwrap());
    TIGHT.check().unwrap();
    let stats = TIGHT.stats();
    assert_eq!(stats.live_bytes, pin.size());
    assert!(stats.failures as usize > CPUS * TICKS);
}
