//! That a heap refuses only when no free run fits, as told by the gaps between its shadow's blocks.
//!
//! Before it refuses, a heap has given back its cache and its quarantine, and dissolved each slab
//! that has a free block. So a gap is one free run, but for what the blocks on its sides take
//! beyond their charge, and for the list of slabs.

use std::alloc::Layout;
use std::ops::Range;

use runheap::{CHECKED, ChunkReport, Heap, Scale};

use super::Model;
use crate::shadow::charge;
use crate::{GRANULE, GUARDS, KIB, MIB, Subject};

/// Below this size a heap has no slabs and pads no blocks. A checked heap never has either.
const TRANSPARENT_BELOW: usize = 8 * MIB;

/// The most that a checked heap's fence takes above a block.
const FENCE: usize = if CHECKED { GRANULE } else { 0 };
/// What its header takes below one.
const HEADER: usize = GUARDS - FENCE;

/// More than the header or the tail of a slab, and than the list of slabs.
const SLAB_WASTE: usize = 2 * KIB;

impl<S: Subject> Model<S> {
    /// Asserts that `layout`, which was just refused, fits nowhere at its alignment.
    pub(super) fn assert_no_run_fits(&mut self, layout: Layout) {
        let chunks = |heap: &mut Heap<_>| Vec::from_iter(heap.chunks(Scale::RUNS));
        let chunks = self.subject().with_heap(chunks).unwrap_or_default();
        let is_transparent = CHECKED || self.stats.total_bytes < TRANSPARENT_BELOW;
        let len = charge(layout.size()).saturating_add(FENCE);
        let fits = |gap: &Range<usize>| {
            let start = (gap.start + HEADER).checked_next_multiple_of(layout.align());
            start.is_some_and(|start| start.saturating_add(len) <= gap.end)
        };
        let gaps = chunks.iter().flat_map(|it| self.gaps(it, is_transparent));
        let fitting: Vec<_> = gaps.filter(fits).collect();

        let surely_fits = len.saturating_add(HEADER + layout.align().saturating_sub(GRANULE));
        let is_excused = match &fitting[..] {
            [] => true,
            // The list of slabs may part one gap.
            [gap] => !is_transparent && gap.len().saturating_sub(SLAB_WASTE) / 2 < surely_fits,
            _ => false,
        };
        assert!(is_excused, "{layout:?} failed with {fitting:#x?} free");
        let longest = chunks.iter().map(|it| it.largest_free_bytes).max();
        assert!(
            longest < Some(surely_fits),
            "{layout:?} failed with a run of {longest:?} free"
        );
    }

    /// The stretches of `chunk` that no block can have any part of.
    fn gaps(&self, chunk: &ChunkReport, is_transparent: bool) -> Vec<Range<usize>> {
        let base = chunk.start.next_multiple_of(GRANULE);
        let limit = base + chunk.used_bytes + chunk.free_bytes;
        let (mut gaps, mut from) = (Vec::new(), base);
        for block in self.shadow.blocks_in(base..limit) {
            let (below, above) = match block.len() {
                _ if is_transparent => (HEADER, FENCE),
                len if len <= 64 * GRANULE => (SLAB_WASTE, SLAB_WASTE),
                // A padded block is as long as its class: an eighth of a doubling.
                len if 8 * KIB < len && len <= MIB => {
                    (0, len.next_multiple_of(len.next_power_of_two() / 16) - len)
                }
                _ => (0, 0),
            };
            gaps.push(from..block.start.saturating_sub(below));
            from = from.max(block.end + above);
        }
        gaps.push(from..limit);
        gaps
    }
}
