//! Starting and stopping CPUs, and running code on them.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicIsize, AtomicUsize};

use runheap_arch::x86_64::cpu::{self, CpuError, CpuId, Hotplug};
use runheap_arch::x86_64::interrupts::depth;
use runheap_guest::test;
use x86_64::VirtAddr;
use x86_64::instructions::interrupts::{are_enabled, without_interrupts};
use x86_64::structures::paging::Translate;

use crate::{CPUS, nth_cpu, started, take_boot};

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
    assert_eq!(cpu::call_on(nth_cpu(4), context), None);
    assert_eq!(boot.cpus.run_on(nth_cpu(4), context), None);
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

// These two are meant to fail. A test on the host reads their reports.

#[test]
#[ignore]
fn another_cpu_overflows_its_stack() {
    started().cpus.run_on(nth_cpu(3), || recurse(0));
}

#[test]
#[ignore]
fn another_cpu_faults_where_no_handler_helps() {
    let _declines = runheap_arch::x86_64::interrupts::on_page_fault(|_| false).unwrap();
    // SAFETY: the page is not mapped, so the run ends here.
    let read =
        || unsafe { core::arch::asm!("mov al, [{}]", in(reg) 0x4444_0000_0000_u64, out("al") _) };
    started().cpus.run_on(nth_cpu(3), read);
}
