//! When a CPU gives its cache back.
//!
//! A checked heap has no caches, so there the claim is that nothing is ever held.

use runheap::CHECKED;

use crate::blocks::Block;
use crate::budget::{fill_cache, fill_in_turn};
use crate::machine::{CPU_COUNTS, MIB, Machine, MockCpus, as_cpu};

/// A machine in which CPU 1's cache keeps a request of this size from being met.
fn stranded(cpus: MockCpus) -> (Machine, usize) {
    let machine = Machine::new(cpus, &[4 * MIB]);
    let lower_half = Block::new(&*machine, 2 * MIB).unwrap();
    as_cpu(1, || drop(Block::new(&*machine, 64)));
    drop(lower_half);
    (machine, 3 * MIB)
}

#[test]
fn a_request_drains_its_own_cpus_cache_before_it_fails() {
    let (machine, size) = stranded(MockCpus::without_calls());
    assert!(as_cpu(1, || Block::new(&*machine, size).is_some()));
}

#[test]
fn a_failure_makes_other_cpus_drain_at_their_next_free() {
    let (machine, size) = stranded(MockCpus::without_calls());
    let small = as_cpu(1, || Block::new(&*machine, 64));
    assert!(as_cpu(0, || Block::new(&*machine, size).is_none()));
    as_cpu(1, || drop(small));
    assert!(as_cpu(0, || Block::new(&*machine, size).is_some()));
}

#[test]
fn a_purge_drains_every_cpu_that_can_be_reached() {
    let (machine, size) = stranded(MockCpus::with_calls());
    assert_eq!(Block::new(&*machine, size).is_none(), !CHECKED);
    machine.purge();
    assert!(Block::new(&*machine, size).is_some());
}

#[test]
fn a_cpu_that_is_offline_caches_nothing_until_it_is_back() {
    let (machine, size) = stranded(MockCpus::without_calls());
    as_cpu(1, || machine.cpu_offline());
    assert_eq!(fill_cache(&machine, 1), 0);
    assert_eq!(machine.stats().live_bytes, 0);
    assert!(Block::new(&*machine, size).is_some());
    as_cpu(1, || machine.cpu_online());
    assert_eq!(fill_cache(&machine, 1) > 0, !CHECKED);
}

#[test]
fn decay_drains_a_cache_only_when_its_cpu_has_been_idle() {
    let (machine, _) = stranded(MockCpus::without_calls());
    as_cpu(1, || machine.decay());
    assert_eq!(machine.stats().live_bytes > 0, !CHECKED);
    as_cpu(1, || machine.decay());
    assert_eq!(machine.stats().live_bytes, 0);
}

#[test]
fn idle_cpus_are_drained_before_a_request_for_all_that_is_free_fails() {
    for cpus in CPU_COUNTS {
        let machine = Machine::new(MockCpus::without_calls().and_drain(), &[MIB]);
        let whole = machine.stats().largest_free_bytes;
        for size in [MIB / 2, whole] {
            fill_in_turn(&machine, cpus, |_| ());
            assert!(as_cpu(0, || Block::new(&*machine, size).is_some()));
        }
        let stats = machine.stats();
        assert_eq!((stats.failures, stats.live_bytes), (0, 0));
    }
}

#[test]
fn a_purge_takes_the_caches_of_cpus_that_can_run_no_call() {
    let (machine, _) = stranded(MockCpus::without_calls().and_drain());
    machine.purge();
    assert_eq!(machine.stats().live_bytes, 0);
}

#[test]
fn a_request_that_is_larger_than_the_heap_leaves_idle_cpus_alone() {
    let (machine, _) = stranded(MockCpus::without_calls().and_drain());
    assert!(Block::new(&*machine, 5 * MIB).is_none());
    assert_eq!(machine.stats().live_bytes > 0, !CHECKED);
}
