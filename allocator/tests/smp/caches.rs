//! How much a CPU's cache holds, and when it gives it back.
//!
//! A checked heap has no caches, so there the claim is that nothing is ever held.

use std::iter;

use runheap::CHECKED;

use crate::blocks::Block;
use crate::machine::{MIB, Machine, MockCpus, as_cpu};

/// Frees blocks of every size in a way that leaves this CPU's cache as full as it can be, and
/// returns what the cache then holds. Nothing else may be live.
fn fill_cache(machine: &Machine, cpu: usize) -> usize {
    let before = machine.stats().live_bytes;
    let most_bytes = machine.stats().total_bytes / 8;
    as_cpu(cpu, || drop(Block::new(&**machine, 1)));
    for size in (16..1024).step_by(16).chain((1024..=20 << 10).step_by(128)) {
        // They come from no CPU's cache. A full stack sheds a batch, so stop just short of that.
        let mut held = machine.stats().live_bytes;
        for _ in 0..(most_bytes / size).min(300) {
            let block = Block::new(&**machine, size);
            as_cpu(cpu, || drop(block));
            let now = machine.stats().live_bytes;
            if now <= held {
                let refill = iter::repeat_with(|| Block::new(&**machine, size));
                for block in refill.take((held - now) / size) {
                    as_cpu(cpu, || drop(block));
                }
                break;
            }
            held = now;
        }
    }
    machine.stats().live_bytes - before
}

#[test]
fn a_cache_holds_at_most_6_mib_and_a_part_of_its_cpus_share() {
    for bytes in [
        16 << 10,
        33 << 10,
        64 << 10,
        2 * MIB,
        160 << 10,
        MIB,
        8 * MIB,
        33 * MIB,
        130 * MIB,
        1024 * MIB,
    ] {
        let machine = Machine::new(MockCpus::without_calls(), &[bytes]);
        let held = fill_cache(&machine, 0);
        // A share is reckoned for four CPUs or more.
        let share = bytes / 4;
        let most = if share >= 512 << 10 {
            share / 4
        } else {
            share * 3 / 4
        };
        assert!(held <= most.min(6 * MIB), "{held} of {bytes}");
        assert_eq!(
            held > 0,
            !CHECKED && share >= 1024 * size_of::<usize>(),
            "{held} of {bytes}"
        );
    }
}

#[test]
fn all_caches_together_hold_at_most_a_quarter_of_the_heap() {
    let machine = Machine::new(MockCpus::without_calls(), &[33 * MIB]);
    for cpu in 0..16 {
        as_cpu(cpu, || drop(Block::new(&*machine, 1)));
    }
    for cpu in 0..16 {
        as_cpu(cpu, || drop(Block::new(&*machine, MIB)));
        fill_cache(&machine, cpu);
    }
    assert!(machine.stats().live_bytes <= 33 * MIB / 4);
}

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
