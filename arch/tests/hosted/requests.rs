//! Every kind of request, from one thread.

use std::alloc::{GlobalAlloc, Layout};

use crate::block::{Block, churn};
use crate::process::{alone, resident_bytes};
use crate::{HEAP, KIB, MIB};

/// Each power of two up to 2 MiB, and its neighbours.
fn edge_sizes() -> impl Iterator<Item = usize> {
    (1..=21).flat_map(|log| [(1 << log) - 1, 1 << log, (1 << log) + 1])
}

#[test]
fn the_workloads_give_their_answers_and_leak_nothing() {
    alone(|| {
        for workload in runheap_workloads::ALL {
            let before = HEAP.stats();
            assert_eq!((workload.run)(), workload.expected, "{}", workload.name);
            let after = HEAP.stats();
            assert!(after.allocations > before.allocations + 10_000);
            assert_eq!(after.live_bytes, before.live_bytes, "{}", workload.name);
            HEAP.check().unwrap();
        }
    });
}

#[test]
fn every_alignment_is_kept_at_every_size() {
    alone(|| {
        for align in (0..=24).map(|log| 1 << log) {
            // The second time, the cache holds blocks of these sizes.
            for _ in 0..2 {
                let marked = edge_sizes().zip(1..);
                let blocks: Vec<_> = marked
                    .map(|(size, mark)| Block::new(size, align, mark))
                    .collect();
                HEAP.check().unwrap();
                drop(blocks);
            }
        }
    });
}

#[test]
fn reallocation_keeps_contents_and_alignment_between_any_two_sizes() {
    alone(|| {
        for align in [1, 64, 8 * KIB] {
            for from in edge_sizes() {
                for to in edge_sizes() {
                    let mut block = Block::new(from, align, 1);
                    let _neighbour = Block::new(from.min(32 * KIB), align, 9);
                    block.resize(to);
                }
                HEAP.check().unwrap();
            }
        }
    });
}

#[test]
fn zeroed_blocks_are_zero_in_used_and_in_purged_memory() {
    alone(|| {
        for (round, align) in [8, 8, 256, 8 * KIB, 8, 8].into_iter().enumerate() {
            let survivors = churn(round as u64, 2_000, 18);
            if round % 2 == 1 {
                HEAP.purge();
            }
            for size in edge_sizes() {
                for mut block in [(); 4].map(|()| Block::zeroed(size, align)) {
                    block.fill(0xff);
                }
                Block::zeroed(size, align).fill(0xff);
            }
            drop(survivors);
        }
    });
}

#[test]
fn a_huge_zeroed_block_costs_only_the_pages_that_are_touched() {
    alone(|| {
        let before = resident_bytes();
        let mut bytes = std::hint::black_box(vec![0u8; 1024 * MIB]);
        for index in (0..bytes.len()).step_by(256 * MIB).chain([bytes.len() - 1]) {
            assert_eq!(std::mem::replace(&mut bytes[index], 1), 0);
        }
        let grown = resident_bytes() - before;
        assert!(grown < 32 * MIB, "{grown} bytes became resident");
    });
}

#[test]
fn a_block_grows_past_its_chunk_and_shrinks_again() {
    alone(|| {
        let mut block = Block::new(MIB, 4 * KIB, 1);
        for size in [300 * MIB, MIB, 1] {
            block.resize(size);
            HEAP.check().unwrap();
        }
    });
}

#[test]
#[cfg(target_pointer_width = "64")]
fn impossible_requests_fail_and_harm_nothing() {
    alone(|| {
        const MOST: usize = isize::MAX as usize;

        let mut blocks = [24, 5 * KIB, 2 * MIB].map(|size| Block::new(size, 8, 1));
        // The main thread's cache counts as live, until a failure or this takes it.
        HEAP.purge();
        let before = HEAP.stats();
        let layouts = [
            (MOST, 1),
            (MOST - 7, 8),
            (MOST - 4095, 4096),
            (1 << 60, 8),
            (1, 1 << 62),
            (1 << 62, 1 << 62),
        ];
        for (size, align) in layouts {
            let layout = Layout::from_size_align(size, align).unwrap();
            // SAFETY: the layout is not empty.
            let answers = unsafe { [HEAP.alloc(layout), HEAP.alloc_zeroed(layout)] };
            assert_eq!(answers, [std::ptr::null_mut(); 2], "{layout:?}");
        }
        for block in &mut blocks {
            block.fail_to_grow(MOST - 7);
            block.fail_to_grow(1 << 60);
        }
        let after = HEAP.stats();
        assert_eq!(after.failures - before.failures, 18);
        assert_eq!(after.live_bytes, before.live_bytes);
        churn(1, 2_000, 18);
    });
}
