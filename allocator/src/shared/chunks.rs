//! The reports on each chunk and page of a shared heap, in steps between which its locks are free.
#![forbid(unsafe_code)]

use super::Shared;
use crate::heap::{ChunkReport, PageScan};
use crate::histogram::Scale;
use crate::stats::PageStretch;

/// The most free runs that are visited under one hold of a lock.
const STEP: usize = 16_384;

pub(crate) fn chunks(heap: &impl Shared, scale: Scale) -> impl Iterator<Item = ChunkReport> {
    ChunkReport::each(move |mut after| {
        loop {
            let mut lowest = None;
            heap.for_each_heap(|heap| {
                let scans = lowest.take().into_iter();
                lowest = scans
                    .chain(heap.begin_scan(after, scale))
                    .min_by_key(|scan| scan.report.start);
            });
            let mut scan = lowest?;
            after = Some(scan.report.start);
            // A chunk that goes back to its source meanwhile is left out.
            while let Some(more) = heap.find_in_heaps(|heap| heap.step_scan(&mut scan, STEP)) {
                if !more {
                    return Some(scan.report);
                }
            }
        }
    })
}

pub(crate) fn page_map(heap: &impl Shared) -> impl Iterator<Item = PageStretch> {
    let next_chunk = |after| {
        let mut lowest = None;
        heap.for_each_heap(|heap| lowest = lowest.into_iter().chain(heap.start_above(after)).min());
        lowest
    };
    PageScan::stretches(next_chunk, |scan| {
        heap.find_in_heaps(|heap| heap.step_pages(scan, STEP))
    })
}
