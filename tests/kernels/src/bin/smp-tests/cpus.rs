//! Starting and stopping CPUs, and running code on them.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicIsize, AtomicUsize};

use runheap_arch::cpu::{self, CpuError, CpuId, Hotplug};
use runheap_arch::interrupts::{are_enabled, depth, without_interrupts};
use runheap_guest::test;

use crate::{CPUS, nth_cpu, started, take_boot};

#[test]
fn the_cpus_are_known_before_they_start_and_the_first_stays() {
    let mut boot = take_boot();
    assert!(cpu::present().map(CpuId::hardware_id).eq(0..CPUS as u64));
    assert!(cpu::online().eq([CpuId::BOOT]));
    let refusal = boot.cpus.bring_online(nth_cpu(1));
    assert_eq!(refusal, Err(CpuError::NotSetUp(nth_cpu(1))));
    boot.start_cpus().unwrap();
    assert!(cpu::online().eq(cpu::present()));
    assert_eq!(
        boot.cpus.take_offline(CpuId::BOOT),
        Err(CpuError::IsBootCpu)
    );
}

#[test]
fn a_cpu_with_no_memory_for_its_stacks_stays_offline() {
    let mut boot = take_boot();
    while boot.frames.take_region(64 << 10).is_some() {}
    assert_eq!(boot.start_cpus(), Err(CpuError::NoStack(nth_cpu(1))));
    assert_eq!(cpu::online().count(), 1);
}

#[test]
fn calls_run_as_handlers_and_tasks_as_ordinary_code() {
    let mut boot = started();
    let context = || (cpu::current(), are_enabled(), depth());
    for cpu in cpu::online() {
        assert_eq!(cpu::call_on(cpu, context), Some((cpu, false, 1)));
        assert_eq!(boot.cpus.run_on(cpu, context), Some((cpu, true, 0)));
    }
    boot.cpus.take_offline(nth_cpu(3)).unwrap();
    assert_eq!(cpu::call_on(nth_cpu(3), context), None);
    assert_eq!(boot.cpus.run_on(nth_cpu(3), context), None);
}

#[test]
fn cpus_that_call_each_other_with_interrupts_masked_all_get_through() {
    let calls = [const { AtomicUsize::new(0) }; CPUS];
    let finished = AtomicUsize::new(0);
    started().cpus.run_on_each(|| {
        without_interrupts(|| {
            for _ in 0..10 {
                cpu::call_on_each(|| _ = calls[cpu::current().index()].fetch_add(1, Relaxed));
            }
        });
        finished.fetch_add(1, Relaxed);
    });
    assert_eq!(finished.into_inner(), CPUS);
    assert_eq!(calls.map(AtomicUsize::into_inner), [10 * CPUS; CPUS]);
}

#[test]
fn a_cpu_goes_offline_and_comes_back_again_and_again() {
    static ONLINE: AtomicIsize = AtomicIsize::new(0);
    let mut boot = started();
    let _hook = cpu::on_hotplug(|&event| {
        assert_eq!((cpu::current().index(), depth()), (2, 0));
        ONLINE.fetch_add(if event == Hotplug::Online { 1 } else { -1 }, Relaxed);
    })
    .unwrap();
    let cpu = nth_cpu(2);
    let free_bytes = boot.frames.free_bytes();
    for _ in 0..5 {
        boot.cpus.take_offline(cpu).unwrap();
        assert_eq!((ONLINE.load(Relaxed), cpu::online().count()), (-1, 3));
        assert_eq!(cpu::call_on(cpu, || ()), None);
        boot.cpus.bring_online(cpu).unwrap();
        assert_eq!((ONLINE.load(Relaxed), cpu::online().count()), (0, 4));
        assert_eq!(cpu::call_on(cpu, cpu::current), Some(cpu));
    }
    assert_eq!(boot.frames.free_bytes(), free_bytes);
}

#[test]
fn all_log_at_once() {
    started().cpus.run_on_each(|| {
        for line in 0..100 {
            defmt::info!(
                "line {} from CPU {}, to its end",
                line,
                cpu::current().index()
            );
            assert!(are_enabled());
        }
    });
}

fn recurse(depth: usize) -> usize {
    let frame = core::hint::black_box([depth; 64]);
    if frame[0] == usize::MAX {
        0
    } else {
        recurse(depth + 1) + core::hint::black_box(&frame)[1]
    }
}

// This is meant to fail. A test on the host reads its report.

#[test]
#[ignore]
fn another_cpu_overflows_its_stack() {
    started().cpus.run_on(nth_cpu(3), || recurse(0));
}
