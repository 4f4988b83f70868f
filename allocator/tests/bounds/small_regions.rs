//! With 10,000 small regions, a call visits only a few of them.
//!
//! Each region has a page to itself, so the pages that a call touches are the regions that it visits.

use runheap::{Heap, PageState, Scale};
use runheap_model::Region;

use crate::rig::{PAGE, aligned, layout};
use crate::watch::pages_touched;

const LENS: [usize; 3] = [128, 256, 1000];
const COUNT: usize = 10_000;

/// A few walks down a tree of the regions, and a look at the front of a few bins.
const MOST_VISITS: usize = 150;

/// A heap of regions of `len` bytes, which were added in a shuffled order.
fn scattered(len: usize) -> (Heap, Region) {
    let (mut heap, memory) = (Heap::empty(), Region::lazy(0, COUNT * PAGE, 0));
    let mut pages = Vec::from_iter(0..COUNT);
    fastrand::Rng::with_seed(0).shuffle(&mut pages);
    for page in pages {
        // SAFETY: the page is part of the memory, which is returned with the heap.
        unsafe { heap.add_region(memory.start().add(page * PAGE), len) }.unwrap();
    }
    (heap, memory)
}

#[track_caller]
fn assert_few_visits(memory: &Region, what: &str, len: usize, call: impl FnOnce()) {
    let visits = pages_touched(memory.addresses(), call);
    println!("{what} visits {visits} regions of {len} bytes");
    assert!(
        visits <= MOST_VISITS,
        "{what} visits {visits} regions of {len} bytes"
    );
}

#[test]
fn an_allocation_and_a_free_visit_few_regions() {
    for len in LENS {
        let (mut heap, memory) = scattered(len);
        for size in [16, len / 4, heap.stats().largest_free_bytes] {
            assert_few_visits(&memory, "a block", len, || {
                let block = heap.allocate(layout(size)).unwrap();
                // SAFETY: the block is live, with this size.
                unsafe { heap.deallocate(block, layout(size)) };
            });
        }
        assert_eq!(heap.check(), Ok(()));
    }
}

#[test]
fn a_refusal_visits_few_regions() {
    for len in LENS {
        let (mut heap, memory) = scattered(len);
        for size in [len, 2 * len, 100 * len] {
            let refuse = || assert!(heap.allocate(layout(size)).is_err());
            assert_few_visits(&memory, "a refusal", len, refuse);
        }
    }
}

#[test]
fn every_region_serves_a_block() {
    for len in LENS {
        let (mut heap, _memory) = scattered(len);
        let layout = aligned(heap.stats().largest_free_bytes, 16);
        let blocks = Vec::from_iter(std::iter::from_fn(|| heap.allocate(layout).ok()));
        // A few have given their room to a table.
        assert!(
            (COUNT - 20..=COUNT).contains(&blocks.len()),
            "{}",
            blocks.len()
        );
        assert!(
            blocks
                .iter()
                .all(|it| it.addr().get() % PAGE + layout.size() <= len)
        );
        assert_eq!(heap.check(), Ok(()));
    }
}

#[test]
fn each_report_on_a_chunk_is_right_and_visits_few_regions() {
    for len in LENS {
        let (mut heap, memory) = scattered(len);
        let size = heap.stats().largest_free_bytes;
        let pages =
            (0..COUNT / 2).map(|_| heap.allocate(layout(size)).unwrap().addr().get() / PAGE);
        let pages = std::collections::BTreeSet::from_iter(pages);
        heap.purge();

        let (mut chunks, mut stretches) = (heap.chunks(Scale::RUNS), heap.page_map());
        for (index, start) in memory.addresses().step_by(PAGE).enumerate() {
            let mut next = || {
                let (chunk, stretch) = (chunks.next().unwrap(), stretches.next().unwrap());
                let is_used = pages.contains(&(start / PAGE));
                assert_eq!((chunk.start, chunk.total_bytes), (start, len));
                assert_eq!(chunk.used_bytes, if is_used { size } else { 0 });
                assert_eq!(
                    chunk.used_bytes + chunk.free_bytes + chunk.metadata_bytes,
                    len
                );
                let state = if is_used {
                    PageState::Blocks
                } else {
                    PageState::Free
                };
                assert_eq!(
                    (stretch.start, stretch.pages, stretch.state),
                    (start, 1, state)
                );
            };
            match index % 2500 {
                0 => assert_few_visits(&memory, "a report", len, next),
                _ => next(),
            }
        }
        assert!(chunks.next().is_none() && stretches.next().is_none());
    }
}
