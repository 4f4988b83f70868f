//! The report on each chunk: its size, its use, and the lengths of its free runs.

use super::{View, each_chunk};
use crate::base::*;
use crate::memory::ChunkFacts;

/// [`Heap::chunks`](crate::Heap::chunks). A chunk that goes back to its source meanwhile is left out.
pub(crate) fn chunks<V: View>(view: &V, scale: Scale) -> impl Iterator<Item = ChunkReport> {
    each_chunk(view).filter_map(move |chunk| match V::STEP {
        usize::MAX => view.look(|arena| report_on(arena, chunk, scale)),
        _ => report_on(view, chunk, scale),
    })
}

/// Counts the free runs of `chunk`, with one look for each bin.
fn report_on<V: View>(view: &V, chunk: ChunkFacts, scale: Scale) -> Option<ChunkReport> {
    let mut report = ChunkReport {
        start: chunk.start,
        total_bytes: chunk.len,
        used_bytes: chunk.span,
        free_bytes: 0,
        metadata_bytes: chunk.len - chunk.span,
        largest_free_bytes: 0,
        free_runs: Histogram::new(scale),
        is_sourced: chunk.is_sourced,
        is_partial: false,
    };
    let mut next_bin = 0;
    loop {
        let mut count = |len: usize| {
            // A run that has grown since an earlier look is seen again.
            let new_bytes = len.min(report.used_bytes);
            report.used_bytes -= new_bytes;
            report.free_bytes += new_bytes;
            report.largest_free_bytes = report.largest_free_bytes.max(len);
            report.free_runs.add(len, 1);
        };
        let step =
            view.look(|arena| arena.engine.census(chunk, (next_bin, V::STEP), &mut count))?;
        let Some((bin, is_whole)) = step else {
            return Some(report);
        };
        next_bin = bin + 1;
        report.is_partial |= !is_whole;
    }
}
