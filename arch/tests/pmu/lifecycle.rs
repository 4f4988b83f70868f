//! Set-up, the probe, CPUs that come and go, and shutdown.

use runheap_arch::pmu::Event::{Cycles, Instructions};
use runheap_arch::pmu::{Cpu, Dead, Error, Fault};
use runheap_arch::profiler::Config;

use crate::heap::{self, live_bytes};
use crate::soft::parts::*;
use crate::soft::{Defect, Soft, pmu, profiler};

/// Gives each CPU's registers values of their own, none of which starts a counter.
fn scribble(part: Part, soft: &Soft) {
    let (other, _) = pmu(part, 4);
    for cpu in other.set_up().unwrap().cpus() {
        let id = cpu.id() as u64;
        for msr in cpu
            .counters()
            .map(|msr| if msr >> 8 == 4 { msr - 0x400 } else { msr })
        {
            soft.poke(cpu.id(), msr, u64::from(msr & 0xfff) + id);
        }
        for msr in cpu.controls() {
            soft.poke(cpu.id(), msr, if msr == 0x38d { 8 } else { (id + 1) << 24 });
        }
        soft.state().threads[cpu.id()].lvt = [0x1_0000, 0x1_00e0][cpu.id() % 2];
    }
}

#[test]
fn shutdown_gives_each_cpu_its_own_registers_back() {
    for part in ALL {
        let (pmu, soft) = pmu(part, 4);
        scribble(part, soft);
        let before = soft.snapshot();
        let mut counters = pmu.set_up().unwrap();
        counters
            .sample(&[(Cycles.into(), 1000), (Instructions.into(), 1000)])
            .unwrap();
        counters.start().unwrap();
        (0..4).for_each(|cpu| soft.on(cpu, || soft.happen(Cycles, 2500)));
        assert_ne!(soft.snapshot(), before);
        drop(counters);
        assert_eq!(soft.snapshot(), before, "{part:x?}");
        soft.assert_no_trouble();
    }
}

#[test]
fn only_online_cpus_get_arrays_and_each_is_of_its_models_size() {
    const BYTES_PER_REGISTER: isize = 16;
    for (part, registers) in [(PENTIUM_3, 2 + 2), (P4, 8 + 61), (V4, 7 + 5), (ZEN, 6 + 6)] {
        let [none, three] = [0, 3].map(|online| {
            let (pmu, _) = pmu(part, online);
            let before = live_bytes();
            let counters = pmu.set_up().unwrap();
            assert!(counters.cpus().map(Cpu::id).eq(0..online));
            live_bytes() - before
        });
        assert_eq!(three - none, 3 * registers * BYTES_PER_REGISTER);
    }
}

#[test]
fn whichever_allocation_fails_all_is_rolled_back() {
    for part in [P4_HT, V4, K8] {
        let (profiler, soft) = profiler(part, 3);
        let (registers, bytes) = (soft.snapshot(), live_bytes());
        let set_up = || profiler.set_up(Config::default()).map(drop);
        let first = heap::allocations();
        set_up().unwrap();
        let allocations = heap::allocations() - first;
        assert!(allocations >= 3 * 3, "two arrays and a ring for each CPU");

        for index in 0..allocations {
            assert_eq!(heap::failing(index, set_up), Err(Error::OutOfMemory));
            assert_eq!(live_bytes(), bytes, "allocation {index}");
            assert_eq!(soft.snapshot(), registers, "allocation {index}");
        }
        assert_eq!(set_up(), Ok(()));
    }
    assert_eq!(Error::OutOfMemory.to_string(), "out of memory");
}

#[test]
fn a_cpu_that_cannot_get_its_memory_is_not_added() {
    let (profiler, soft) = profiler(V4, 1);
    let mut session = profiler.set_up(Config::default()).unwrap();
    soft.state().threads[5].is_online = true;
    let bytes = live_bytes();
    for index in 0..3 {
        assert_eq!(
            heap::failing(index, || session.add_cpu(5)),
            Err(Error::OutOfMemory)
        );
        assert_eq!((live_bytes(), session.tallies().count()), (bytes, 1));
    }
    assert_eq!(heap::failing(3, || session.add_cpu(5)), Ok(()));
}

#[test]
fn a_cpu_comes_and_goes_without_disturbing_the_others_or_its_sibling() {
    for part in [P4_HT, V4, ZEN_4] {
        for (stays, visits) in [(0, 1), (1, 0)] {
            let (pmu, soft) = pmu(part, 0);
            let online = |cpu: usize, is| soft.state().threads[cpu].is_online = is;
            let samples_from_work = |cpu: usize| {
                soft.on(cpu, || soft.happen(Cycles, 3000));
                std::mem::take(&mut soft.state().threads[cpu].samples[0])
            };
            online(stays, true);
            let mut counters = pmu.set_up().unwrap();
            counters.sample(&[(Cycles.into(), 1000)]).unwrap();
            counters.start().unwrap();
            let bytes = live_bytes();

            assert_eq!(counters.add_cpu(visits), Err(Error::NoSuchCpu(visits)));
            online(visits, true);
            counters.add_cpu(visits).unwrap();
            assert!(live_bytes() > bytes);
            assert_eq!([stays, visits].map(samples_from_work), [3, 3], "{part:x?}");

            counters.remove_cpu(visits).unwrap();
            online(visits, false);
            assert_eq!(live_bytes(), bytes);
            assert_eq!([stays, visits].map(samples_from_work), [3, 0], "{part:x?}");
            assert_eq!(counters.remove_cpu(visits), Err(Error::NoSuchCpu(visits)));
            assert_eq!(counters.add_cpu(99), Err(Error::NoSuchCpu(99)));
            soft.assert_no_trouble();
        }
    }
}

#[test]
fn dead_counters_are_listed_and_give_no_count() {
    for (defect, why) in [
        (Defect::ReadsZero, Dead::Forgetful(0xc001_0004)),
        (Defect::Faults, Dead::Faulted(Fault { msr: 0xc001_0004 })),
        (Defect::NeverCounts, Dead::Stuck),
    ] {
        let (pmu, soft) = pmu(K8, 1);
        soft.state().defect = Some(defect);
        let before = soft.snapshot();
        let mut counters = pmu.set_up().unwrap();
        let dead = Some(Error::Dead { cpu: 0, why });
        assert_eq!(counters.cpus().next().unwrap().counters().len(), 4);
        assert_eq!(counters.health().err(), dead);
        assert_eq!(counters.count([Cycles.into()], || ()).err(), dead);
        assert_eq!(counters.sample(&[(Cycles.into(), 1000)]).err(), dead);
        drop(counters);
        assert_eq!(soft.snapshot(), before);
    }
}

#[test]
fn counters_that_are_all_taken_or_switched_off_are_left_alone() {
    for (part, msr, value, why) in [
        (PENTIUM_3, 0x186, 0x43_00c0, Dead::Taken),
        (P4, 0x1a0, 0, Dead::Disabled),
    ] {
        let (pmu, soft) = pmu(part, 1);
        soft.poke(0, msr, value);
        let before = soft.snapshot();
        let counters = pmu.set_up().unwrap();
        assert_eq!(counters.health(), Err(Error::Dead { cpu: 0, why }));
        assert_eq!(soft.snapshot(), before);
    }
}

#[test]
fn a_counter_that_the_firmware_had_running_is_reported_and_runs_again_afterwards() {
    let (pmu, soft) = pmu(V4_WIDE, 1);
    soft.poke(0, 0x186, 0x43_00c0);
    soft.happen(Instructions, 1 << 40);
    let counters = pmu.set_up().unwrap();
    assert_eq!(counters.cpus().next().unwrap().counters_taken_over(), 1);
    drop(counters);
    soft.happen(Instructions, 5);
    assert_eq!(soft.peek(0, 0xc1), (1 << 40) + 5);
}

#[test]
fn there_is_one_user_at_a_time() {
    let (profiler, _) = profiler(V4, 1);
    let counters = profiler.pmu().set_up().unwrap();
    assert_eq!(profiler.pmu().set_up().err(), Some(Error::Busy));
    assert_eq!(profiler.set_up(Config::default()).err(), Some(Error::Busy));
    drop(counters);
    assert!(profiler.set_up(Config::default()).is_ok());
}
