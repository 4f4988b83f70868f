//! How much the CPUs' caches hold, and how often they spare a lock.
//!
//! A checked heap has no caches, so there the claim is that nothing is ever held.

use std::alloc::Layout;

use fastrand::Rng;
use runheap::CHECKED;
use runheap_model::cpus::takes_a_lock;

use crate::blocks::Block;
use crate::machine::{CPU_COUNTS, KIB, MIB, Machine, MockCpus, as_cpu};

/// Has `cpu` free many blocks of every size, and returns what its cache has gained at the most.
pub(crate) fn fill_cache(machine: &Machine, cpu: usize) -> usize {
    let (before, mut most) = (machine.stats().live_bytes, 0);
    let most_bytes = machine.stats().total_bytes / 16;
    for size in (16..KIB).step_by(16).chain((KIB..=20 * KIB).step_by(128)) {
        for _ in 0..(most_bytes / size).min(200) {
            // It comes from no CPU's cache.
            let block = Block::new(&**machine, size);
            as_cpu(cpu, || drop(block));
        }
        most = most.max(machine.stats().live_bytes.saturating_sub(before));
    }
    most
}

/// Has each CPU in turn fill an eighth of a MiB with blocks of 16 B to 1 KiB, and free them.
pub(crate) fn fill_in_turn(machine: &Machine, cpus: usize, after_each: impl Fn(usize)) {
    let rng = &mut Rng::with_seed(cpus as u64);
    for cpu in 0..cpus {
        as_cpu(cpu, || {
            let (mut blocks, mut bytes) = (Vec::new(), 0);
            while bytes < MIB / 8 {
                let size = rng.usize(16..=KIB);
                blocks.push(Block::new(&**machine, size).expect("a refusal"));
                bytes += size;
            }
        });
        after_each(machine.stats().live_bytes);
    }
}

#[test]
fn one_cache_holds_at_most_6_mib_and_a_sixteenth_of_the_heap() {
    for bytes in [16, 38, 64, 160, KIB, 8 * KIB, 33 * KIB, KIB * KIB].map(|it| it * KIB) {
        let machine = Machine::new(MockCpus::without_calls(), &[bytes]);
        let held = fill_cache(&machine, 0);
        assert!(held <= (bytes / 16).min(6 * MIB), "{held} of {bytes}");
        let has_cache = !CHECKED && bytes >= 4096 * size_of::<usize>();
        assert_eq!(held > 0, has_cache, "{held} of {bytes}");
    }
}

#[test]
fn cpus_that_come_one_by_one_and_idle_hold_at_most_an_eighth_and_cause_no_refusal() {
    for cpus in CPU_COUNTS {
        let machine = Machine::new(MockCpus::without_calls(), &[MIB]);
        fill_in_turn(&machine, cpus, |cached| assert!(cached <= MIB / 8));
        assert_eq!(machine.stats().failures, 0);
    }
}

#[test]
fn full_caches_hold_at_most_an_eighth_of_the_heap_together() {
    let machine = Machine::new(MockCpus::without_calls(), &[16 * MIB; 2]);
    (0..16).for_each(|cpu| _ = fill_cache(&machine, cpu));
    let held = machine.stats().live_bytes;
    assert!(held <= 4 * MIB && (CHECKED || held > MIB), "{held}");
}

/// The percentage of calls that take a lock, when each of `cpus` in turn takes `count` blocks and
/// frees them, for so many `rounds`.
fn locked_percent(
    machine: &Machine,
    cpus: &[usize],
    layout: Layout,
    count: usize,
    rounds: usize,
) -> f64 {
    let mut locked = 0;
    for &cpu in cpus.iter().cycle().take(rounds * cpus.len()) {
        let mut blocks = Vec::new();
        let mut count_call = |call: &mut dyn FnMut()| {
            locked += u32::from(as_cpu(cpu, || takes_a_lock(machine, call)))
        };
        (0..count).for_each(|_| {
            count_call(&mut || blocks.push(Block::with(&**machine, layout, false, 1).unwrap()))
        });
        (0..count).for_each(|_| count_call(&mut || drop(blocks.pop())));
    }
    100.0 * f64::from(locked) / (2 * count * rounds * cpus.len()) as f64
}

#[test]
fn under_a_twentieth_of_the_calls_for_pages_take_a_lock() {
    // Each CPU has 4 MiB of heap, and the memory is added whole or in parts.
    for (cpus, align) in CPU_COUNTS
        .into_iter()
        .flat_map(|it| [(it, 8), (it, 4 * KIB)])
    {
        let (page, all) = (
            Layout::from_size_align(4 * KIB, align).unwrap(),
            Vec::from_iter(0..cpus),
        );
        for regions in [vec![cpus.max(8) * 4 * MIB], vec![4 * MIB; cpus.max(8)]] {
            for count in [1, 16, 500].into_iter().filter(|&it| cpus <= 8 || it == 16) {
                let machine = Machine::new(MockCpus::without_calls(), &regions);
                let rounds = if CHECKED {
                    1
                } else {
                    (1500 / count).min(2000 / cpus).max(8)
                };
                let percent = locked_percent(&machine, &all, page, count, rounds);
                assert_eq!(
                    percent < 5.0,
                    !CHECKED,
                    "{percent}% on {cpus} CPUs, by {count}"
                );
            }
        }
    }
}

#[test]
#[cfg(not(feature = "checked"))]
fn a_cpu_that_comes_late_gets_the_budget_that_idle_ones_hold() {
    let machine = Machine::new(MockCpus::without_calls().and_drain(), &[MIB]);
    fill_in_turn(&machine, 255, |_| ());
    let late = |rounds| locked_percent(&machine, &[255], Layout::new::<[u64; 60]>(), 10, rounds);
    assert!(late(100) > 50.0);
    late(300);
    assert_eq!(late(100), 0.0);
}

#[test]
#[cfg(not(feature = "checked"))]
fn a_cpu_that_comes_late_gets_a_cache_though_the_idle_ones_are_out_of_reach() {
    let machine = Machine::new(MockCpus::without_calls(), &[16 * MIB]);
    (0..32).for_each(|cpu| _ = fill_cache(&machine, cpu));
    assert!(locked_percent(&machine, &[32], Layout::new::<[u64; 8]>(), 4, 200) < 1.0);
}

#[test]
#[cfg(not(feature = "checked"))]
fn the_caches_that_a_fork_has_lost_leave_their_budget_to_the_child() {
    let machine = Machine::new(MockCpus::without_calls(), &[MIB]);
    fill_in_turn(&machine, 255, |_| ());
    machine.freeze();
    // SAFETY: this thread froze it, and plays none of those CPUs again.
    unsafe { machine.thaw_alone() };
    assert!(locked_percent(&machine, &[255], Layout::new::<[u64; 60]>(), 10, 100) < 1.0);
}

#[test]
#[cfg(not(feature = "checked"))]
fn a_cpus_part_of_the_budget_follows_it_to_other_sizes() {
    let machine = Machine::new(MockCpus::without_calls(), &[MIB]);
    let spend = |size| locked_percent(&machine, &[0], Layout::array::<u8>(size).unwrap(), 50, 1);
    (16..900).step_by(16).for_each(|size| _ = spend(size));
    let later = |rounds| locked_percent(&machine, &[0], Layout::new::<[u64; 120]>(), 10, rounds);
    assert!(later(100) > 50.0);
    later(300);
    assert_eq!(later(100), 0.0);
}

#[test]
fn the_peak_is_near_the_true_one_when_cpus_peak_in_turn() {
    let machine = Machine::new(MockCpus::with_calls(), &[16 * MIB; 8]);
    for cpu in 0..8 {
        let blocks = || Vec::from_iter((0..10 * KIB).map(|_| Block::new(&*machine, KIB).unwrap()));
        as_cpu(cpu, || drop(blocks()));
    }
    let peak = machine.stats().peak_live_bytes;
    assert!((10 * MIB..11 * MIB + MIB / 2).contains(&peak), "{peak}");
}
