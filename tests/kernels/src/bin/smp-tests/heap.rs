//! `SmpHeap` on real CPUs and in real handlers, and `LockedHeap` under `IrqSpin`.

use alloc::boxed::Box;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::alloc::{GlobalAlloc, Layout};
use core::hint::black_box;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use runheap::{Cpus, LockedHeap};
use runheap_arch::interrupts::{self, are_enabled, disable};
use runheap_arch::{IrqSpin, KernelCpus, cpu, timer};
use runheap_guest::test;

use crate::{CPUS, HEAP, count, nth_cpu, started, take_boot, unmask};

static LOCKED: LockedHeap<IrqSpin> = LockedHeap::with_lock();

pub(crate) fn layout(size: usize) -> Layout {
    Layout::from_size_align(size, 8).unwrap()
}

/// Allocates, fills, grows, checks and frees blocks of each kind, calling `between` at each stage.
pub(crate) fn exercise(heap: &impl GlobalAlloc, byte: u8, between: impl Fn()) {
    for size in [24, 24, 700, 5000, 40_000] {
        // SAFETY: each block is used within its size, and freed once with its layout.
        unsafe {
            let block = heap.alloc_zeroed(layout(size));
            between();
            assert_eq!([*block, *block.add(size - 1)], [0; 2]);
            block.write_bytes(byte, size);
            let block = black_box(heap.realloc(block, layout(size), 2 * size));
            between();
            assert_eq!([*block, *block.add(size - 1)], [byte; 2]);
            heap.dealloc(block, layout(2 * size));
            between();
        }
    }
}

#[test]
fn every_call_leaves_the_interrupt_flag_as_it_found_it() {
    let mut boot = started();
    LOCKED
        .lock()
        .init_from_slice(boot.frames.take_region(1 << 20).unwrap());
    for (set, expected) in [(disable as fn(), false), (unmask, true)] {
        set();
        let unchanged = || assert_eq!(are_enabled(), expected);
        exercise(&HEAP, 1, unchanged);
        exercise(&LOCKED, 1, unchanged);
        let calls: [fn(); 7] = [
            || assert!(HEAP.allocate(layout(1 << 40)).is_err()),
            || assert!(HEAP.allocate_nowait(layout(8)).is_ok()),
            || _ = HEAP.stats(),
            || _ = HEAP.purge(),
            || HEAP.check().unwrap(),
            || HEAP.cpu_offline(),
            || HEAP.cpu_online(),
        ];
        for call in calls {
            call();
            unchanged();
        }
        let guard = LOCKED.lock();
        assert!(LOCKED.try_lock().is_none() && !are_enabled());
        drop(guard);
        unchanged();
    }
}

#[test]
fn timer_handlers_allocate_while_the_code_they_interrupt_does() {
    let mut boot = started();
    LOCKED
        .lock()
        .init_from_slice(boot.frames.take_region(4 << 20).unwrap());
    fn both(byte: u8) {
        exercise(&HEAP, byte, || ());
        exercise(&LOCKED, byte, || ());
    }
    let ticks = interrupts::on_timer(|_| {
        both(0xff);
        if count().fetch_add(1, SeqCst) == 30 {
            timer::stop();
        }
    });
    boot.cpus.run_on_each(|| {
        timer::start(Duration::from_millis(2)).unwrap();
        while count().load(SeqCst) <= 30 {
            both(1 + cpu::current().index() as u8);
        }
    });
    drop(ticks.unwrap());
    cpu::call_on_each(|| ());
    HEAP.check().unwrap();
    LOCKED.lock().check().unwrap();
    assert_eq!((HEAP.stats().live_bytes, LOCKED.lock().used()), (0, 0));
}

#[test]
fn each_cpu_has_a_slot_of_its_own() {
    static SLOTS: KernelCpus = KernelCpus::new();
    let address = || SLOTS.with_slot(|slot| core::ptr::from_ref(slot.unwrap()).addr());
    started();
    let mut all = Vec::from_iter(cpu::online().map(|cpu| cpu::call_on(cpu, address)));
    all.dedup();
    assert_eq!(all.len(), CPUS);
}

fn churn() {
    for _ in 0..3 {
        let blocks: Vec<_> = (0..500).map(|size| vec![1_u8; size]).collect();
        drop(black_box(blocks));
    }
}

#[test]
fn going_offline_drains_a_cpus_cache_and_it_caches_again_when_it_is_back() {
    let _hook = cpu::on_hotplug(|event| match event {
        cpu::Hotplug::Offline => HEAP.cpu_offline(),
        _ => HEAP.cpu_online(),
    });
    let mut boot = started();
    let cpu = nth_cpu(2);
    churn();
    for _ in 0..2 {
        boot.cpus.run_on(cpu, churn).unwrap();
        let online = HEAP.stats();
        boot.cpus.take_offline(cpu).unwrap();
        // A cache that was left behind would count as live. Its table counted as metadata.
        let offline = HEAP.stats();
        assert_eq!((online.live_bytes, offline.live_bytes), (0, 0));
        assert!(offline.metadata_bytes + 4096 < online.metadata_bytes);
        assert!(format!("{HEAP:?}").contains("online: 1"));
        boot.cpus.bring_online(cpu).unwrap();
    }
}

#[test]
fn only_a_cpu_that_is_online_and_uses_the_heap_gets_a_cache() {
    let mut boot = take_boot();
    boot.cpus.run_on_each(churn);
    let with_one = HEAP.stats().metadata_bytes;
    boot.start_cpus().unwrap();
    assert_eq!(HEAP.stats().metadata_bytes, with_one);
    assert!(format!("{HEAP:?}").contains("online: 1"));

    boot.cpus
        .run_on(nth_cpu(1), || drop(black_box(Box::new(1))));
    assert!(HEAP.stats().metadata_bytes > with_one);
    boot.cpus.run_on_each(churn);
    assert!(format!("{HEAP:?}").contains("online: 4"));
}
