//! The report on each chunk: its size, its use, and the lengths of its free runs.
#![forbid(unsafe_code)]

use core::iter;

use super::Heap;
use crate::advice::Advice;
use crate::chunk::{Chunk, Origin};
use crate::histogram::{Histogram, Scale};

/// One chunk: a region, or a grant from a source. `total_bytes` is the sum of the other three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChunkReport {
    /// The address of its first byte.
    pub start: usize,
    /// Its size.
    pub total_bytes: usize,
    /// Bytes of blocks and slabs, cached ones included.
    pub used_bytes: usize,
    /// Bytes of free runs.
    pub free_bytes: usize,
    /// Bytes of its maps and its header.
    pub metadata_bytes: usize,
    /// The length of its longest free run.
    pub largest_free_bytes: usize,
    /// Its free runs, by length.
    pub free_runs: Histogram,
    /// Whether it came from a source, which takes it back when it is empty.
    pub is_sourced: bool,
    /// Whether some runs went unseen, and so count as used. A shared heap looks at no more than
    /// 16,384 runs of about one length, so as not to hold its lock for long.
    pub is_partial: bool,
}

impl ChunkReport {
    /// Every report. `above` gives that of the lowest chunk that starts above what it is given.
    pub(crate) fn each(
        mut above: impl FnMut(Option<usize>) -> Option<Self>,
    ) -> impl Iterator<Item = Self> {
        let mut after = None;
        iter::from_fn(move || above(after).inspect(|report| after = Some(report.start)))
    }
}

/// A report in the making. The heap may change between two steps.
pub(crate) struct ChunkScan {
    pub(crate) report: ChunkReport,
    next_bin: usize,
}

impl<A: Advice> Heap<A> {
    /// A report on each chunk, from the lowest up, with its free runs counted on `scale`, which is
    /// usually [`Scale::RUNS`]. Each takes time in proportion to the heap's free runs.
    pub fn chunks(&self, scale: Scale) -> impl Iterator<Item = ChunkReport> {
        ChunkReport::each(move |after| self.report_above(after, scale))
    }

    /// The report on the lowest chunk that starts above `after`.
    pub(crate) fn report_above(&self, after: Option<usize>, scale: Scale) -> Option<ChunkReport> {
        let mut scan = self.begin_scan(after, scale)?;
        while self.step_scan(&mut scan, usize::MAX)? {}
        Some(scan.report)
    }

    /// The lowest chunk that starts above `after`.
    pub(crate) fn chunk_above(&self, after: Option<usize>) -> Option<Chunk> {
        let chunks = self.runs.chunks();
        after.map_or_else(|| chunks.iter().next(), |addr| chunks.above(addr))
    }

    /// The bytes that `chunk` was given.
    pub(super) fn len_of(&self, chunk: Chunk) -> usize {
        match chunk.origin() {
            Origin::Init => self.runs.chunks().init_region().1,
            Origin::Added | Origin::Sourced => chunk.len(),
        }
    }

    /// Begins on the lowest chunk that starts above `after`.
    pub(crate) fn begin_scan(&self, after: Option<usize>, scale: Scale) -> Option<ChunkScan> {
        let chunk = self.chunk_above(after)?;
        let total_bytes = self.len_of(chunk);
        let report = ChunkReport {
            start: chunk.start().addr(),
            total_bytes,
            used_bytes: chunk.span(),
            free_bytes: 0,
            metadata_bytes: total_bytes - chunk.span(),
            largest_free_bytes: 0,
            free_runs: Histogram::new(scale),
            is_sourced: chunk.origin() == Origin::Sourced,
            is_partial: false,
        };
        Some(ChunkScan {
            report,
            next_bin: 0,
        })
    }

    /// Looks at up to `limit` free runs. Returns whether there is more to do, or `None` if this
    /// heap does not have the chunk.
    pub(crate) fn step_scan(&self, scan: &mut ChunkScan, limit: usize) -> Option<bool> {
        let report = &mut scan.report;
        let chunk = self.runs.chunks().find(report.start)?;
        let step = self.runs.census(chunk, scan.next_bin, limit, |len| {
            // A run that has grown since an earlier step is seen again.
            let new_bytes = len.min(report.used_bytes);
            report.used_bytes -= new_bytes;
            report.free_bytes += new_bytes;
            report.largest_free_bytes = report.largest_free_bytes.max(len);
            report.free_runs.add(len, 1);
        });
        if let Some((bin, is_whole)) = step {
            scan.next_bin = bin + 1;
            report.is_partial |= !is_whole;
        }
        Some(step.is_some())
    }
}
