//! The report on each chunk.

use std::alloc::GlobalAlloc;

use runheap::{ChunkReport, LockedHeap, Scale};
use runheap_model::tags::{Block, layout, locked, region, smp};

/// Takes all the room that there is.
fn exhaust(heap: &(dyn GlobalAlloc + Sync), largest: impl Fn() -> usize) -> Vec<Block<'_>> {
    let next = || Block::try_new(heap, layout(largest().max(1)), false);
    std::iter::from_fn(next).collect()
}

fn only(mut reports: impl Iterator<Item = ChunkReport>) -> ChunkReport {
    let report = reports.next().unwrap();
    assert_eq!(reports.next(), None);
    report
}

#[test]
#[cfg_attr(feature = "checked", ignore = "guards lengthen each run")]
fn free_runs_count_in_the_slot_of_their_length() {
    let heap = locked(64 << 10);
    let runs = [96, 512, 1008, 1024, 9008];
    let (holes, _walls): (Vec<_>, Vec<_>) = (runs.iter())
        .map(|&len| (Block::new(&heap, len), Block::new(&heap, 2000)))
        .unzip();
    let _rest = exhaust(&heap, || heap.stats().largest_free_bytes);
    drop(holes);
    heap.purge();

    let report = only(heap.chunks(Scale::new(512, 4).unwrap()));
    assert_eq!(report.free_bytes, runs.iter().sum());
    assert_eq!(report.free_runs.counts(), [1, 2, 1, 1]);
    assert_eq!(
        (report.largest_free_bytes, report.is_partial),
        (9008, false)
    );
    let report = only(heap.chunks(Scale::new(512, 1).unwrap()));
    assert_eq!(report.free_runs.counts(), [5]);
    assert_eq!(report.total_bytes, 64 << 10);
    let parts = report.used_bytes + report.free_bytes + report.metadata_bytes;
    assert_eq!(parts, report.total_bytes);
}

#[test]
fn each_chunk_is_reported_once_in_order_with_its_own_runs() {
    let (locked, smp) = (locked(8192), smp(8192));
    let lens = [17 << 20, 300, 17 << 20, 100_000];
    for len in lens {
        // SAFETY: the regions are leaked.
        unsafe {
            locked
                .add_region(region(len).as_mut_ptr().cast(), len)
                .unwrap();
            smp.add_region(region(len).as_mut_ptr().cast(), len)
                .unwrap();
        }
    }
    let _blocks = [Block::new(&locked, 16 << 20), Block::new(&smp, 16 << 20)];
    let bare: Vec<_> = locked.lock().chunks(Scale::RUNS).collect();
    assert!(locked.chunks(Scale::RUNS).eq(bare.iter().copied()));
    for reports in [bare, smp.chunks(Scale::RUNS).collect()] {
        assert!(reports.is_sorted_by_key(|it| it.start));
        let mut sizes: Vec<_> = reports.iter().map(|it| it.total_bytes).collect();
        sizes.sort_unstable();
        assert_eq!(sizes, [300, 8192, 100_000, 17 << 20, 17 << 20]);
        let in_use = reports.iter().filter(|it| it.used_bytes >= 16 << 20);
        assert_eq!(in_use.count(), 1);
        for report in reports {
            assert_eq!(report.free_runs.total(), 1);
            assert_eq!(report.largest_free_bytes, report.free_bytes);
        }
    }
    assert_eq!(LockedHeap::empty().chunks(Scale::RUNS).count(), 0);
}

#[test]
fn a_shared_heap_cuts_a_long_list_short_and_says_so() {
    let heap = locked(48 << 20);
    let blocks: Vec<_> = (0..36_000).map(|_| Block::new(&heap, 1100)).collect();
    let _kept: Vec<_> = blocks.into_iter().step_by(2).collect();
    heap.purge();

    let whole = only(heap.lock().chunks(Scale::RUNS));
    assert!(!whole.is_partial && whole.free_runs.total() >= 17_999);
    let partial = only(heap.chunks(Scale::RUNS));
    assert!(partial.is_partial);
    assert!((16_384..17_999).contains(&partial.free_runs.total()));
    assert!(partial.used_bytes > whole.used_bytes);
}
