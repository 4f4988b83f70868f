//! Tags on real CPUs, with real handlers.

use alloc::vec::Vec;
use core::alloc::{GlobalAlloc, Layout};
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use runheap::tags::{BySite, Group, Query, Tag, Tagged, Tags};
use runheap_arch::{KernelContext, cpu, interrupts, timer};
use runheap_guest::test;

use crate::{COUNTS, CPUS, count, started, wait_until};

const BLOCK: Layout = Layout::new::<[u8; 100]>();

type TestTags = Tags<KernelContext, BySite<32, CPUS>>;

static TAGS: TestTags = Tags::new();
static HEAP: Tagged<Global, TestTags> = Tagged::new(Global, &TAGS);

struct Global;

// SAFETY: every call goes to the kernel's heap.
unsafe impl GlobalAlloc for Global {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { crate::HEAP.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { crate::HEAP.dealloc(block, layout) }
    }
}

fn leak() -> *mut u8 {
    // SAFETY: the size is not zero.
    let block = unsafe { HEAP.alloc(BLOCK) };
    assert!(!block.is_null());
    block
}

fn groups(query: Query) -> Vec<Group> {
    TAGS.histograms(query).unwrap().collect()
}

#[test]
fn a_scope_reaches_neither_a_handler_nor_another_cpu() {
    let mut boot = started();
    let handler = |_: &_| {
        timer::stop();
        // A second tick may have been waiting.
        if COUNTS[0].fetch_add(1, SeqCst) == 0 {
            leak();
            core::mem::forget(TAGS.enter(Tag::new().origin("handler")));
        }
    };
    let _handler = interrupts::on_timer(handler).unwrap();
    let _scope = TAGS.enter(Tag::new().origin("net"));
    timer::start(Duration::from_millis(1)).unwrap();
    wait_until(|| COUNTS[0].load(SeqCst) > 0);
    boot.cpus.run_on_each(|| _ = leak());

    let held = |cpus: &[usize]| -> Vec<_> {
        let groups = groups(Query::new().cpus(cpus)).into_iter();
        groups.map(|it| (it.holder, it.blocks)).collect()
    };
    let [net, system] = ["net", "system"].map(runheap::tags::Name::new);
    assert_eq!(held(&[0]), [(net, 1), (system, 1)]);
    assert_eq!(held(&[1, 3]), [(system, 2)]);
}

#[test]
fn counts_are_exact_under_interrupts_and_a_handler_has_one_site() {
    let mut boot = started();
    let ticks = interrupts::on_timer(|_| {
        leak();
        count().fetch_add(1, SeqCst);
    });
    boot.cpus.run_on_each(|| {
        timer::start(Duration::from_micros(500)).unwrap();
        while count().load(SeqCst) < 100 {
            // SAFETY: the block is new.
            unsafe { HEAP.dealloc(leak(), BLOCK) };
        }
        timer::stop();
    });
    drop(ticks);
    cpu::call_on_each(|| ());

    for (cpu, ticks) in COUNTS.iter().enumerate() {
        let [group] = groups(Query::new().per_site().cpus(&[cpu]))[..] else {
            panic!("the sites reach into the code that was interrupted");
        };
        let ticks = ticks.load(SeqCst);
        assert_eq!((group.blocks, group.bytes), (ticks, ticks * BLOCK.size()));
        assert!(!group.site.frames().is_empty());
    }
}
