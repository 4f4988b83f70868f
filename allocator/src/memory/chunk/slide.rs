//! A chunk that grows at its top.

use super::{Bits, Chunk, Header, Plan};
use crate::base::*;

impl Chunk {
    /// Moves the header and the maps up to where `plan` has them. The edge bits stay as they were,
    /// with those of the old and the new `limit` ready to be flipped. The table is not moved.
    ///
    /// # Safety
    /// `plan` must be for this chunk with more bytes, all the heap's, and a higher limit. The edge
    /// bit of the old limit must be clear if it is past the pages that are ready. `self` is stale
    /// afterwards, as is the node.
    pub(crate) unsafe fn slide(self, plan: Plan) -> Self {
        let new = plan.chunk;
        let ready = self.ready();
        let kept_words = self.edge_words_for(ready);
        let kept_words = kept_words + usize::from(kept_words == self.last_edge_word());
        // SAFETY: by *Ready* both sources are initialised, and the plan has room for them. Each
        // part moves up, so the highest goes first. Afterwards, the words from `kept_words` up to
        // the ready pages' end, and the last word, are cleared, which restores *Ready*.
        unsafe {
            ptr::copy(self.page_map(), new.page_map(), ready);
            ptr::copy(self.map, new.map, kept_words);
            new.header().write(Header {
                ready: ready as u32,
                ..plan.header
            });
            let wanted = new.edge_words_for(ready).saturating_sub(kept_words);
            new.map.add(kept_words).write_bytes(0, wanted);
            if new.last_edge_word() >= kept_words {
                new.map.add(new.last_edge_word()).write(Bits::CLEAR);
            }
        }
        new
    }

    /// Bytes that [`slide`](Self::slide) would move.
    pub(crate) fn slide_cost(self) -> usize {
        self.ready() + self.edge_words_for(self.ready()) * size_of::<Bits>()
    }

    /// Moves the limit of the `init` chunk to `limit`. The edge bits stay as they were, with that of
    /// the new limit ready to be flipped.
    ///
    /// # Safety
    /// `limit` must be a boundary from the start of the top free run, or else the old limit, up to
    /// the table. That run must be in no bin, and have no edge bit set but at its start.
    pub(crate) unsafe fn set_limit(self, limit: usize) {
        let (words, old_last) = (self.edge_words_for(self.ready()), self.last_edge_word());
        let reserve = self.table() - limit;
        // SAFETY: by *Owned* the header is ours, and so is a reserve, which nothing uses.
        unsafe {
            (*self.header()).pad = (reserve > 0).into();
            (reserve > 0).then(|| self.at(self.table() - WORD).cast().write(reserve));
        }
        let last = self.last_edge_word();
        let uncovered =
            (words..self.edge_words_for(self.ready())).chain((last >= words).then_some(last));
        for word in uncovered.filter(|&word| word != old_last) {
            // SAFETY: the word lies in the maps, and was not initialised. This restores *Ready*.
            unsafe { self.map.add(word).write(Bits::CLEAR) };
        }
    }

    /// Forgets the maps past the head of a free run at `addr`, so that they need not slide.
    ///
    /// # Safety
    /// That run must reach the limit, and the heap must keep no state for its pages.
    pub(crate) unsafe fn unprepare(self, addr: usize) {
        let pages = super::last_page_for(addr, 1) + 1 - self.start.addr() / PAGE;
        // SAFETY: by *Owned* the header is ours. What is no longer ready is the end of one free run.
        unsafe { (*self.header()).ready = self.ready().min(pages) as u32 };
        // SAFETY: this promises nothing.
        unsafe { self.set_zeroed(false, false) };
    }
}
