//! CPUs that share a source share what it has granted.

use std::alloc::GlobalAlloc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{iter, thread};

use fastrand::Rng;
use runheap::{CpuSlot, Cpus, SmpHeap, Stats};

use crate::blocks::Block;
use crate::machine::{CPU_COUNTS, KIB, MIB, MockCpus, as_cpu, in_parallel};
use crate::platform::Platform;

fn take(heap: &(dyn GlobalAlloc + Sync), count: usize, size: usize) -> Vec<Block<'_>> {
    Vec::from_iter((0..count).map(|_| Block::new(heap, size).unwrap()))
}

#[test]
fn cpus_that_build_in_turn_and_keep_little_hold_at_most_twice_what_one_does() {
    // What `cpus` hold after so many `turns`. With more turns, each builds less, to save time.
    let held = |cpus: usize, turns: usize| {
        let (platform, rng) = (Platform::new(usize::MAX), &mut Rng::with_seed(1));
        let heap = SmpHeap::with_source(MockCpus::without_calls(), &platform);
        let mut kept = Vec::new();
        for turn in 0..turns {
            let count = 256 * MIB / turns.max(8) / (KIB / 2);
            let blocks = iter::repeat_with(|| Block::new(&heap, rng.usize(16..KIB)).unwrap());
            as_cpu(turn % cpus, || {
                kept.extend(Vec::from_iter(blocks.take(count)).into_iter().step_by(1000))
            });
        }
        let held = platform.granted_bytes();
        drop(kept);
        held
    };
    for cpus in CPU_COUNTS {
        let (many, one) = (held(cpus, cpus), held(1, cpus));
        assert!(many <= 2 * one, "{cpus} CPUs hold {many}, and one {one}");
    }
}

#[test]
fn a_free_region_is_used_by_every_cpu_before_the_source_is_asked() {
    for cpus in CPU_COUNTS {
        let (platform, mut region) = (
            Platform::new(usize::MAX),
            Vec::<u8>::with_capacity(256 * MIB),
        );
        let heap = SmpHeap::with_source(MockCpus::with_calls(), &platform);
        // SAFETY: the region is the heap's alone, and outlives it.
        unsafe { heap.add_region(region.as_mut_ptr(), 256 * MIB) }.unwrap();
        for cpu in 0..cpus {
            let sizes = [
                if cpu % 64 == 1 { 40 * MIB } else { 1 },
                24,
                3 * KIB,
                100 * KIB,
            ];
            as_cpu(cpu, || {
                drop(sizes.map(|size| Block::new(&heap, size).unwrap()))
            });
        }
        in_parallel(4, |_| {
            (0..200).for_each(|_| drop(take(&heap, 10, 20 * KIB)))
        });
        assert_eq!(platform.requests.load(Relaxed), 0);
    }
}

#[test]
fn a_source_that_has_run_out_is_left_alone_while_any_shared_heap_has_room() {
    for cpus in CPU_COUNTS {
        let platform = Platform::new(8 * MIB);
        let heap = SmpHeap::with_source(MockCpus::with_calls(), &platform);
        let mut blocks = as_cpu(0, || {
            Vec::from_iter(iter::from_fn(|| Block::new(&heap, 20_000)))
        });
        // Some stay, so that no chunk can go back to the source.
        blocks = blocks.into_iter().step_by(10).collect();
        let before = platform.requests.load(Relaxed);
        for cpu in 1..cpus {
            as_cpu(cpu, || {
                drop([take(&heap, 50, 20_000), take(&heap, 500, 100)])
            });
        }
        assert_eq!(platform.requests.load(Relaxed), before);
        drop(blocks);
        heap.purge();
        assert_eq!(platform.granted_bytes(), 0);
    }
}

#[test]
fn the_whole_heap_keeps_one_spare_chunk_and_that_decays() {
    for (cpus, size) in [
        (2, 32 * MIB),
        (8, 32 * MIB),
        (8, 20 * MIB),
        (64, MIB),
        (256, 300 * KIB),
    ] {
        let platform = Platform::new(usize::MAX);
        let heap = SmpHeap::with_source(MockCpus::without_calls(), &platform);
        // They are live together, so that each shared heap has to grow.
        let blocks = Vec::from_iter((0..cpus).map(|cpu| as_cpu(cpu, || take(&heap, 1, size))));
        (0..cpus)
            .zip(blocks)
            .for_each(|(cpu, it)| as_cpu(cpu, || drop(it)));
        let Stats { source_chunks, .. } = heap.stats();
        assert!(
            runheap::CHECKED || source_chunks <= 1,
            "{source_chunks} of {size} stay"
        );
        (0..3).for_each(|_| _ = heap.decay());
        assert_eq!(platform.granted_bytes(), 0);
    }
}

#[test]
#[cfg(not(feature = "checked"))]
fn a_spare_that_is_used_between_steps_of_decay_stays() {
    let platform = Platform::new(usize::MAX);
    let heap = SmpHeap::with_source(MockCpus::without_calls(), &platform);
    for cpu in 0..20 {
        as_cpu(cpu, || drop(take(&heap, 1, MIB)));
        heap.decay();
    }
    assert_eq!(platform.requests.load(Relaxed), 1);
}

/// CPUs that say when one of them has to wait.
struct Jammed<'a>(MockCpus, &'a AtomicBool);

// SAFETY: `MockCpus` does the work.
unsafe impl Cpus for Jammed<'_> {
    fn with_slot<T>(&self, f: impl FnOnce(Option<&CpuSlot>) -> T) -> T {
        self.0.with_slot(f)
    }

    fn relax(&self) {
        self.1.store(true, Relaxed);
        thread::yield_now();
    }
}

#[test]
fn a_cpu_that_keeps_waiting_gets_a_chunk_of_its_own_only_from_a_plentiful_source() {
    for is_plentiful in [false, true] {
        let (mut platform, waits) = (Platform::new(usize::MAX), AtomicBool::new(false));
        platform.is_plentiful = is_plentiful;
        let heap = SmpHeap::with_source(Jammed(MockCpus::without_calls(), &waits), &platform);
        let _first = [0, 1].map(|cpu| as_cpu(cpu, || take(&heap, 1, 20 * KIB)));
        for _ in 0..100 {
            heap.freeze();
            waits.store(false, Relaxed);
            thread::scope(|scope| {
                let block = scope.spawn(|| as_cpu(1, || take(&heap, 1, 17 * KIB)));
                while !waits.load(Relaxed) {
                    thread::yield_now();
                }
                // SAFETY: this thread froze it.
                unsafe { heap.thaw() };
                drop(block.join().unwrap());
            });
        }
        assert_eq!(platform.requests.load(Relaxed) > 1, is_plentiful);
    }
}
