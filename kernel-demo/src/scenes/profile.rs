//! Where the real programs spend their time.

use runheap_arch::Boot;
use runheap_arch::profiler::Config;
use runheap_arch::x86_64::cpu;
use runheap_arch::x86_64::profiling::{flush, profile};

use crate::HEAP;

const ROUNDS: usize = 2;
/// More would only take turns on the host's cores.
const MOST_WORKERS: usize = 4;
const BYTES_PER_WORKER: usize = 4 << 20;

pub(super) fn run(boot: &mut Boot) {
    // The rings and the event buffer get up to a quarter of the heap, and the programs half.
    let heap_bytes = HEAP.stats().total_bytes;
    let workers = (heap_bytes / 2 / BYTES_PER_WORKER).clamp(1, MOST_WORKERS);
    let words = heap_bytes / 4 / size_of::<usize>() / (cpu::online().count() + 1);
    let mut config = Config::default();
    config.ring_words = config.ring_words.min(words);
    config.buffer_words = config.buffer_words.min(words);
    config.watershed_words = config.buffer_words / 4;

    let rounds = || {
        (0..ROUNDS).try_for_each(|_| {
            boot.cpus.run_on_each(|| {
                if cpu::current().index() < workers {
                    run_workloads();
                }
            });
            flush()
        })
    };
    let profiled = profile(config, rounds).and_then(|flushed| flushed);
    profiled.unwrap_or_else(|error| panic!("cannot profile: {error}"));
}

fn run_workloads() {
    for workload in runheap_workloads::ALL {
        let answer = (workload.run)();
        assert_eq!(answer, workload.expected, "{}", workload.name);
    }
}
