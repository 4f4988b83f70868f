//! Periods that are too short, on machines whose handlers take time.

use runheap_arch::pmu::Counters;
use runheap_arch::pmu::Event::{self, Cycles, Instructions};
use runheap_arch::profiler::Config;

use crate::soft::parts::*;
use crate::soft::{Soft, pmu, profiler};

/// Starts sampling on a machine whose handler takes `step` cycles for each access.
fn timed(
    part: Part,
    step: u64,
    events: &[(Event, u64)],
) -> (Counters<'static, Soft>, &'static Soft) {
    let (pmu, soft) = pmu(part, 2);
    let mut counters = pmu.set_up().unwrap();
    let events: Vec<_> = events.iter().map(|&(it, n)| (it.into(), n)).collect();
    counters.sample(&events).unwrap();
    counters.start().unwrap();
    soft.state().handler_step_cycles = step;
    soft.state().clock = Some(0);
    (counters, soft)
}

/// The samples of CPU 0's first event during so many cycles of work, and the cycles that they took.
fn work(soft: &Soft, cycles: u64) -> (u64, u64) {
    let read = || {
        let state = soft.state();
        (state.threads[0].samples[0], state.threads[0].cycles_in_nmis)
    };
    let before = read();
    soft.happen(Cycles, cycles);
    (read().0 - before.0, read().1 - before.1)
}

#[test]
fn the_shortest_period_neither_stops_the_work_nor_ends_sampling_on_any_model() {
    const WORK: u64 = 4_000_000;
    for part in ALL {
        for step in [100, 5000] {
            let least = if [NEHALEM.signature, HASWELL.signature].contains(&part.signature) {
                32
            } else {
                2
            };
            let (counters, soft) = timed(part, step, &[(Cycles, least)]);
            work(soft, WORK);
            let (samples, cycles) = work(soft, WORK);
            let period = counters.throttled_period(0, 0).unwrap();
            assert!((20_000..400_000).contains(&period), "{part:x?} {period}");
            assert!(samples >= WORK / period, "{part:x?}: {samples}");
            assert!(cycles < WORK / 2, "{part:x?}: {cycles}");
            assert_eq!(counters.throttled_period(1, 0), None);
            drop(counters);
            soft.assert_no_trouble();
        }
    }
}

#[test]
fn only_the_event_that_comes_too_often_is_throttled() {
    let (counters, soft) = timed(V4, 100, &[(Cycles, 100_000), (Instructions, 2)]);
    for _ in 0..1000 {
        soft.happen(Cycles, 2000);
        soft.happen(Instructions, 1000);
    }
    assert_eq!(counters.throttled_period(0, 0), None);
    assert!(counters.throttled_period(0, 1) > Some(5000));
    assert_eq!(counters.throttled_period(0, 2), None);
}

#[test]
fn a_short_burst_is_not_throttled() {
    let (counters, soft) = timed(V4, 100, &[(Instructions, 1000)]);
    for _ in 0..20 {
        soft.happen(Instructions, 5000);
        for _ in 0..5 {
            soft.happen(Cycles, 100_000);
            soft.happen(Instructions, 1000);
        }
    }
    assert_eq!(counters.throttled_period(0, 0), None);
    assert_eq!(soft.state().threads[0].samples[0], 200);
}

#[test]
fn a_profile_tells_of_each_cpu_that_was_throttled_even_after_it_has_left() {
    let (profiler, soft) = profiler(V4, 2);
    let mut config = Config::default();
    (config.period, config.max_frames) = (2, 1);
    let mut session = profiler.set_up(config).unwrap();
    session.start().unwrap();
    soft.state().handler_step_cycles = 100;
    soft.state().clock = Some(0);
    soft.on(1, || soft.happen(Cycles, 1_000_000));
    for _ in 0..2 {
        let periods = session.tallies().map(|(_, it)| it.throttled_period);
        assert_eq!(periods.collect::<Vec<_>>(), [None, Some(32_768)]);
        let _ = session.remove_cpu(1);
    }
}
