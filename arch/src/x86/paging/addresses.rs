//! Which addresses of the area are free to grant.
#![forbid(unsafe_code)]

use core::ops::Range;

/// With more gaps between grants than this, the shortest is forgotten. That loses only addresses:
/// its frames can still be taken.
const GAPS: usize = 128;

/// Free ranges, no two of which touch. A slot that is not in use is empty.
pub(super) struct Addresses([Range<u64>; GAPS]);

fn len(range: &Range<u64>) -> u64 {
    range.end - range.start
}

impl Addresses {
    pub(super) fn new(area: Range<u64>) -> Self {
        let mut addresses = Self([const { 0..0 }; GAPS]);
        addresses.give_back(area);
        addresses
    }

    /// Takes up to `wanted` bytes from the lowest range that has `least`, which is not zero. Low
    /// addresses have their page tables already, and perhaps their frames.
    pub(super) fn take(&mut self, least: u64, wanted: u64) -> Option<Range<u64>> {
        let fitting = self.0.iter_mut().filter(|gap| len(gap) >= least);
        let gap = fitting.min_by_key(|gap| gap.start)?;
        let taken = gap.start..gap.start + wanted.min(len(gap));
        gap.start = taken.end;
        Some(taken)
    }

    pub(super) fn give_back(&mut self, mut range: Range<u64>) {
        for gap in self.0.iter_mut().filter(|gap| !gap.is_empty()) {
            if gap.end == range.start || gap.start == range.end {
                range = range.start.min(gap.start)..range.end.max(gap.end);
                *gap = 0..0;
            }
        }
        if let Some(slot) = self.0.iter_mut().min_by_key(|gap| len(gap))
            && len(slot) < len(&range)
        {
            *slot = range;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_gap_that_fits_is_used_and_neighbours_merge() {
        let mut addresses = Addresses::new(0..100);
        let [a, b, c] = [(); 3].map(|()| addresses.take(10, 10).unwrap());
        addresses.give_back(a);
        assert_eq!(addresses.take(71, 71), None);
        assert_eq!(addresses.take(5, 20), Some(0..10));
        for range in [c, 0..10, b] {
            addresses.give_back(range);
        }
        assert_eq!(addresses.take(100, 100), Some(0..100));
    }

    #[test]
    fn a_full_table_forgets_its_shortest_gap() {
        let mut addresses = Addresses::new(0..1);
        for index in 1..=GAPS as u64 {
            addresses.give_back(10 * index..10 * index + 2);
        }
        let all = core::iter::from_fn(|| addresses.take(1, 9));
        assert_eq!(all.map(|gap| len(&gap)).sum::<u64>(), 2 * GAPS as u64);
    }
}
