//! The report on each chunk of a shared heap, in steps between which its locks are free.
#![forbid(unsafe_code)]

use core::iter;

use super::Shared;
use crate::heap::ChunkReport;
use crate::histogram::Scale;

/// The most free runs that are visited under one hold of a lock.
const STEP: usize = 16_384;

pub(crate) fn chunks(heap: &impl Shared, scale: Scale) -> impl Iterator<Item = ChunkReport> {
    let mut after = None;
    iter::from_fn(move || {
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
