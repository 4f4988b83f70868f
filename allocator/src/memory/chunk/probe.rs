//! What can be asked of a chunk about any address at all, for code that trusts no link or pointer.

use super::{Bits, Chunk, Page};
use crate::base::*;
use crate::guard::Ground;

impl Chunk {
    /// The entry of the page that holds `addr`, if that is ready.
    #[inline]
    pub(crate) fn entry(self, addr: usize) -> Option<Page> {
        // SAFETY: the page is ready.
        self.is_ready(addr).then(|| unsafe { self.page(addr) })
    }

    /// The free runs, from the lowest up: by *Edges* and *Merged*, each pair of edges bounds one.
    pub(crate) fn free_runs(self) -> impl Iterator<Item = Range<usize>> {
        let from = move |from| {
            let start = self.next_edge(from)?;
            Some(start..self.next_edge(start + GRANULE)?)
        };
        iter::successors(from(self.base()), move |run| from(run.end + GRANULE))
    }

    /// The address in the word at `addr`, unless that is outside the runs or on a volatile page.
    ///
    /// # Safety
    /// The word must be aligned, and be initialised if it can be read.
    #[inline]
    pub(crate) unsafe fn word(self, addr: usize) -> Option<usize> {
        let is_volatile = self
            .entry(addr)
            .is_some_and(|it| it.contains(Page::VOLATILE));
        // SAFETY: the word lies in the runs and is resident, and the caller's promise.
        (self.runs().contains(&addr) && !is_volatile)
            .then(|| unsafe { self.at(addr).cast::<*mut u8>().read() }.addr())
    }
}

// SAFETY: by *Owned*, `start` has the provenance of the whole chunk.
unsafe impl Ground for Chunk {
    #[inline]
    fn runs(self) -> Range<usize> {
        self.base()..self.limit()
    }

    #[inline]
    fn at_hand(self, bytes: Range<usize>) -> Option<NonNull<u8>> {
        let is_resident = |addr| {
            self.entry(addr)
                .is_some_and(|it| !it.contains(Page::VOLATILE))
        };
        let is_inside =
            self.base() <= bytes.start && !bytes.is_empty() && bytes.end <= self.limit();
        // SAFETY: the bytes are not below `base`.
        (is_inside && is_resident(bytes.start) && is_resident(bytes.end - 1))
            .then(|| unsafe { self.at(bytes.start) })
    }

    #[inline]
    fn is_ready(self, addr: usize) -> bool {
        self.ready_pages().contains(&(addr / PAGE))
    }

    #[inline]
    fn has_edge(self, addr: usize) -> bool {
        // SAFETY: the boundary is mapped.
        self.is_mapped(addr) && unsafe { self.is_edge(addr) }
    }

    #[inline]
    fn is_marked(self, addr: usize) -> bool {
        // SAFETY: the chunk is whole.
        (self.marks().of(addr)).is_some_and(|(word, bit)| unsafe { *word & bit != 0 })
    }

    fn next_edge(self, first: usize) -> Option<usize> {
        let (limit, mut from) = (self.limit(), first);
        while from < limit && self.is_mapped(from) {
            let (word, bit) = self.edge(from);
            // SAFETY: the boundary is mapped, so by *Ready* its word is initialised.
            let ahead = unsafe { (*word).edges } >> bit.trailing_zeros();
            if ahead != 0 {
                return Some(from + ahead.trailing_zeros() as usize * GRANULE);
            }
            from = from.saturating_add((bit.leading_zeros() as usize + 1) * GRANULE);
        }
        (first <= limit && self.has_edge(limit)).then_some(limit)
    }

    fn count_edges(self, first: usize, last: usize) -> usize {
        let (first, last) = (first.max(self.base()), last.min(self.limit()));
        if first > last {
            return 0;
        }
        let ((first, first_bit), (last, last_bit)) = (self.edge(first), self.edge(last));
        let ones = |word: *mut Bits| {
            // SAFETY: only words that are ready, and the last word, come here; by *Ready* they are
            // initialised.
            let mut bits = unsafe { (*word).edges };
            if word == first {
                bits &= !(first_bit - 1);
            }
            if word == last {
                bits &= last_bit | (last_bit - 1);
            }
            bits.count_ones() as usize
        };
        let ready = self.map.wrapping_add(self.edge_words_for(self.ready()));
        let words = core::iter::successors(Some(first), |word| Some(word.wrapping_add(1)));
        let top = (last == self.map.wrapping_add(self.last_edge_word())).then_some(last);
        let words = words.take_while(|&word| word <= last && word < ready);
        words.chain(top).map(ones).sum()
    }
}
