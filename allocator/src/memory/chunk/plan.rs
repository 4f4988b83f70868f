//! Where the parts of a chunk go: arithmetic on addresses, with no memory touched.
#![forbid(unsafe_code)]

use crate::base::*;

/// Bytes of runs that one word of edge bits covers.
pub(super) const EDGE_WORD_SPAN: usize = GRANULE * usize::BITS as usize;

/// The longest chunk. Its pages are counted in 32 bits.
pub(crate) const MAX_LEN: usize = match 1usize.checked_shl(43) {
    Some(len) => len,
    None => isize::MAX as usize,
};

/// The address of the first run of a chunk that begins at `start`. It is never null.
#[inline]
pub(super) fn base_of(start: usize) -> usize {
    let start = start.max(1);
    start.wrapping_add(gap_to(start, GRANULE))
}

/// Bytes of edge bits, and of any marks, in a chunk whose maps begin `offset` bytes in.
#[inline]
pub(super) fn edge_bytes(offset: usize) -> usize {
    (offset / EDGE_WORD_SPAN + 1) * size_of::<super::Bits>()
}

/// Entries in the page map of a chunk at `start`, whose maps begin `offset` bytes in.
#[inline]
pub(super) fn page_entries(start: usize, offset: usize) -> usize {
    (start % PAGE + offset) / PAGE + 1
}

/// The offset of the maps that leaves the most room for runs, or `None` if no run fits.
///
/// `fixed` bytes lie between the runs and the maps.
pub(super) fn map_offset(start: usize, len: usize, fixed: usize) -> Option<usize> {
    // A chunk's end must have an address, so the very last byte of memory is left out.
    let len = len.min(MAX_LEN).min(usize::MAX - start);
    let overhead = base_of(start).wrapping_sub(start) + fixed;
    let room = len.checked_sub(overhead)?;
    let fits = |span: usize| {
        let offset = overhead + span;
        span <= room && edge_bytes(offset) + page_entries(start, offset) <= room - span
    };
    // The maps grow with what they cover, so find the longest span a bit at a time.
    let mut span = 0;
    let mut bit = 1 << room.checked_ilog2()?;
    while bit >= GRANULE {
        if fits(span | bit) {
            span |= bit;
        }
        bit /= 2;
    }
    (span > 0).then_some(overhead + span)
}

/// A length that gives a chunk `span` bytes of runs wherever it lies, or `None` if none does.
pub(crate) fn len_for(span: usize, fixed: usize) -> Option<usize> {
    let offset = span.checked_add(fixed + 2 * GRANULE)?;
    // The last part is for the reserve of an `init` chunk that is extended by this much.
    let len = offset.checked_add(edge_bytes(offset) + offset / PAGE + 3 + span / 512)?;
    (len <= MAX_LEN).then_some(len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_maps_end_inside_the_region_and_leave_little_over() {
        for start in [0, 1, 4095, 4096 + 8, usize::MAX - (1 << 20) + 1] {
            for len in (0..3000).chain([1 << 20]) {
                let Some(offset) = map_offset(start, len, 4 * WORD) else {
                    assert!(len < 100, "{len} bytes at {start:#x} were refused");
                    continue;
                };
                let used = offset + edge_bytes(offset) + page_entries(start, offset);
                assert!(used <= len && len - used < 4 * GRANULE);
                assert!(start.checked_add(used).is_some());
            }
        }
    }

    #[test]
    fn the_length_for_a_span_gives_that_span() {
        for span in (1..600).chain([1 << 16, 1 << 24]).map(|n| n * GRANULE) {
            for start in [0, 1, 4095, 8192] {
                let offset = map_offset(start, len_for(span, 64).unwrap(), 64).unwrap();
                assert!(start + offset - 64 - base_of(start) >= span);
            }
        }
    }
}
