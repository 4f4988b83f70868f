//! Each CPU's performance counters: set up, probed, used if they work, and shut down.

use alloc::string::ToString;
use alloc::vec::Vec;

use runheap_arch::Boot;
use runheap_arch::pmu::{Error, Event};
use runheap_arch::profiler::Config;
use runheap_arch::x86_64::profiling::profiler;
use runheap_guest::records::pmu::{Count, CpuRegisters, Verdict};
use runheap_guest::send;

const EVENTS: [Event; 4] = [
    Event::Cycles,
    Event::Instructions,
    Event::CacheMisses,
    Event::BranchMisses,
];

pub(super) fn run(_: &mut Boot) {
    let mut counters = profiler().pmu().set_up().expect("cannot set up the PMU");
    for cpu in counters.cpus() {
        send(&CpuRegisters {
            id: cpu.id() as u32,
            model: cpu.model().name(),
            cpu_type: cpu.cpu_type(),
            counters: &cpu.counters().collect::<Vec<_>>()[..],
            controls: &cpu.controls().collect::<Vec<_>>()[..],
            taken_over: cpu.counters_taken_over() as u32,
        });
    }

    // One event at a time, as some models have only two counters.
    for workload in runheap_workloads::ALL {
        for event in EVENTS {
            match counters.count([event.into()], workload.run) {
                Ok((_, [count])) => send(&Count {
                    workload: workload.name,
                    event: &event.to_string(),
                    count,
                }),
                Err(Error::Dead { .. } | Error::NoSuchEvent { .. }) => {}
                Err(error) => panic!("{error}"),
            }
        }
    }

    let can_sample = counters.sample(&[(Event::Cycles.into(), Config::default().period)]);
    drop(counters);
    send(&Verdict {
        fallback_reason: can_sample.err().map(|why| why.to_string()).as_deref(),
    });
}
