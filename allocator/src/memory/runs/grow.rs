//! Chunks that come, grow and go, and the bin table that follows them.

use super::Runs;
use super::bins::{Bins, MAX_BINS, MIN_BINS, bins_for, bins_in, table_words};
use super::free_run::{FreeRun, Link};
use super::region::{Region, Spare};
use crate::base::*;
use crate::guard::{Guard, Hooks};
use crate::memory::chunk::{self, Chunk, Chunks, MAX_LEN, Origin, Plan};
use crate::memory::pages::Advice;

/// The most bytes of map that `extend` moves for each byte that it adds. Smaller extensions are
/// held back until they add up, which keeps the cost of many of them linear.
const SLIDE_RATIO: usize = 128;

/// A length of region that can serve `layout`, whatever its address and its heap.
pub(crate) fn region_len_for(layout: Layout) -> Option<usize> {
    let span = Guard::extent(layout.size()).checked_add(layout.align().saturating_sub(GRANULE))?;
    chunk::len_for(span.max(2 * GRANULE), table_words(MAX_BINS))
}

impl<A: Advice> Runs<A> {
    /// Whether the heap has chunks from a source, and so can expect more.
    #[inline]
    pub(crate) fn is_elastic(&self) -> bool {
        self.bins.last() == MAX_BINS - 1
    }

    /// Forgets all memory and all blocks.
    pub(crate) fn reset(&mut self) {
        (self.guard, self.directory) = (Guard::NEW, None);
        self.chunks = Chunks::EMPTY;
        self.bins = Bins::EMPTY;
        if let Some(mut pager) = self.pager() {
            pager.reset();
        }
    }

    /// Sets the `init` region, or gives it a greater length.
    ///
    /// # Safety
    /// The bytes must be the heap's alone, for good. `start` must be what it was, if there was one.
    pub(crate) unsafe fn set_init_region(&mut self, start: *mut u8, len: usize) {
        self.mend_lists();
        self.chunks.set_init_region(start, len);
        let wanted = bins_for(self.chunks.total());
        let Some(old) = self.chunks.init_chunk() else {
            let bins = self.bins_within(len, wanted).max(MIN_BINS);
            if let Some(plan) = Plan::new(start, len, Origin::Init, table_words(bins), false) {
                // SAFETY: the caller gave the bytes.
                unsafe { self.create(plan) };
            }
            return;
        };
        // The table grows with the heap, but takes at most a quarter of the new bytes.
        let had = bins_in(old.table_words());
        let plan_with = |bins| Plan::new(start, len, Origin::Init, table_words(bins), false);
        let gain = |plan: &Plan| plan.limit().saturating_sub(old.limit());
        let Some(same) = plan_with(had) else { return };
        let bins = self
            .bins_within(len, wanted)
            .min(had + gain(&same) / 4 / WORD)
            .max(had);
        if let Some(plan) = plan_with(bins)
            && gain(&plan) > old.slide_cost() / SLIDE_RATIO
        {
            // SAFETY: the caller gave the bytes, and the limit rises.
            unsafe { self.lengthen(old, plan, bins, None) };
        }
    }

    /// The bins that a chunk of `len` bytes should have room for: none if the table is big enough
    /// already, or if a bigger one would take too much of the chunk.
    fn bins_within(&self, len: usize, wanted: usize) -> usize {
        let bins = wanted.min(len / 8 / WORD).max(MIN_BINS);
        if bins > self.bins.count() { bins } else { 0 }
    }

    /// Whether `region` is a region at all, and one apart from the heap's.
    pub(crate) fn admits(&self, &Region { start, len, .. }: &Region) -> Result<(), RegionError> {
        let last = len.checked_sub(1).ok_or(RegionError::TooSmall)?;
        let last = start.addr().checked_add(last).ok_or(RegionError::Wraps)?;
        if len > MAX_LEN {
            return Err(RegionError::TooLarge);
        }
        if self.chunks.overlaps(start.addr(), last) {
            return Err(RegionError::Overlaps);
        }
        Ok(())
    }

    /// Joins `region` to the chunk below it if it may, or makes it a chunk.
    #[inline]
    pub(crate) fn add(&mut self, region: Region) -> Result<(), RegionError> {
        self.mend_lists();
        if region.lengthens && self.lengthen_sourced(&region).is_some() {
            return Ok(());
        }
        self.admits(&region)?;
        let Region { len, origin, .. } = region;
        let total = self.chunks.total().saturating_add(len);
        let bins = match origin {
            // Any sourced chunk can then take the table over from one that goes back.
            Origin::Sourced => MAX_BINS,
            // The last sourced chunk may go back, and then one of these takes the table over.
            _ if self.is_elastic() => bins_for(len),
            // An outgrown table is lost, so wait until the heap has doubled.
            _ if bins_for(total / 2) <= self.bins.count() => 0,
            _ => self.bins_within(len, bins_for(total)),
        };
        let plan = Plan::new(region.start, len, origin, table_words(bins), region.zeroed);
        // SAFETY: a `Region` owns its bytes.
        unsafe { self.create(plan.ok_or(RegionError::TooSmall)?) };
        Ok(())
    }

    /// Adds `grant` to the sourced chunk that ends where it begins, if there is one.
    fn lengthen_sourced(&mut self, grant: &Region) -> Option<()> {
        let (start, origin) = (grant.start.addr(), Origin::Sourced);
        let is_below = |old: &Chunk| start - old.start().addr() == old.len();
        let old = self.chunks.added_below(start).filter(is_below)?;
        let whole = old.len().saturating_add(grant.len);
        (old.origin() == origin && whole <= MAX_LEN).then_some(())?;
        let plan = Plan::new(old.start(), whole, origin, old.table_words(), false)?;
        // SAFETY: a `Region` owns its bytes, and by the source's contract the chunk's pointer is
        // valid for them. The limit rises.
        (plan.limit() > old.limit())
            .then(|| unsafe { self.lengthen(old, plan, MAX_BINS, grant.zeroed.then_some(start)) })
    }

    /// # Safety
    /// The planned bytes must be the heap's alone, and have room for a table if it has none.
    unsafe fn create(&mut self, plan: Plan) {
        // SAFETY: the caller's promise. The new chunk is one free run, all of it resident.
        unsafe {
            let chunk = Chunk::create(plan);
            self.chunks.insert(chunk);
            if bins_in(chunk.table_words()) > self.bins.count() {
                self.move_table(chunk);
            }
            self.file(chunk, chunk.base()..chunk.limit());
            if let Some(mut pager) = self.pager() {
                pager.add_chunk(chunk);
            }
        }
    }

    /// Slides the top of `old` up to `plan`, which has room for `bins`, and frees what that
    /// uncovers. Bytes from `zero_from` up are known to be zero.
    ///
    /// # Safety
    /// `plan` must be for `old` with more bytes, all the heap's, a higher limit, and no fewer bins.
    unsafe fn lengthen(&mut self, old: Chunk, plan: Plan, bins: usize, zero_from: Option<usize>) {
        let old_limit = old.limit();
        let takes_table = self.holds_table(old) || bins > self.bins.count();
        // SAFETY: by *Edges*, a set bit at the limit ends a free run, which is taken out to be
        // lengthened. Otherwise the top is in use, so its page is ready, and the flipped bit begins
        // the new run. The old table lies below all that `slide` writes, so it is whole until it is
        // moved, and no run is written over it before then.
        unsafe {
            let mut start = old_limit;
            if old.flip(old_limit) {
                let tail = FreeRun::ending_at(old.at(old_limit));
                self.bins.remove(tail);
                start = tail.addr();
            }
            self.chunks.remove(old);
            let chunk = old.slide(plan);
            self.chunks.insert(chunk);
            if takes_table {
                self.move_table(chunk);
            }
            // The pages that held the old maps are not zero, so they are made ready first.
            let used = (chunk.ready_pages().end - 1).max(zero_from.unwrap_or(0) / PAGE);
            chunk.prepare_through(used | (self.page_group() - 1));
            chunk.set_zeroed(zero_from.is_some());
            chunk.flip(chunk.limit());
            self.file(chunk, start..chunk.limit());
            if let Some(mut pager) = self.pager() {
                pager.lengthen(chunk, start..old_limit);
            }
        }
    }

    fn holds_table(&self, chunk: Chunk) -> bool {
        self.bins.addr() == chunk.limit()
    }

    /// Moves the bin table into the room that `home` has for one.
    ///
    /// # Safety
    /// `home` must be one of the chunks, with room for a table that nothing else uses.
    unsafe fn move_table(&mut self, home: Chunk) {
        let count = bins_in(home.table_words());
        let mut detached: Link = self.bins.detach_for(count);
        // SAFETY: the caller's promise. Each detached run is a free run that is in no bin.
        unsafe {
            self.bins.move_to(home.at(home.limit()), count);
            while let Some(run) = detached {
                detached = run.next();
                self.file(
                    self.chunks.of(run.addr()),
                    run.addr()..run.addr() + run.len(),
                );
            }
        }
    }

    /// The first two empty chunks from a source, as their runs.
    #[inline]
    fn empty_chunks(&self) -> (Link, Link) {
        let first = self
            .bins
            .head(self.bins.last())
            .filter(|_| self.is_elastic());
        (first, first.and_then(FreeRun::next))
    }

    /// Whether a chunk from a source is empty, beyond any `spare`.
    #[inline]
    pub(crate) fn has_empty_chunk(&self, spare: Spare) -> bool {
        let (first, second) = self.empty_chunks();
        if spare == Spare::Keep { second } else { first }.is_some()
    }

    /// Takes out an empty chunk that is to go back to its source: the larger of two, or the only
    /// one unless it is to be kept as the spare. Some of its pages may be volatile. With it comes
    /// the memory that it holds: its dirty bytes, or all of them in a heap that takes no advice.
    pub(crate) fn take_empty_chunk(&mut self, spare: Spare) -> Option<(NonNull<[u8]>, usize)> {
        self.mend_lists();
        let run = match self.empty_chunks() {
            (Some(first), Some(second)) if second.len() > first.len() => second,
            (_, None) if spare == Spare::Keep => return None,
            (first, _) => first?,
        };
        let chunk = self.chunks.find(run.addr())?;
        // The last bin is also the true home of a run of hundreds of GiB.
        if chunk.origin() != Origin::Sourced || run.len() != chunk.span() {
            return None;
        }
        // SAFETY: the run is in the bins and the chunk is in the set. The chunk stays whole until
        // this returns, so its table can still be moved out of it. Of any chunks that are left, the
        // oldest has room for a table: it came first, or is sourced, or came after one that was.
        unsafe {
            self.bins.remove(run);
            self.chunks.remove(chunk);
            if self.holds_table(chunk) {
                // No table is larger than a sourced chunk's, so the walk stops at the first of them.
                let sourced = self
                    .chunks
                    .iter()
                    .find(|chunk| chunk.origin() == Origin::Sourced);
                match sourced.or_else(|| self.chunks.iter().max_by_key(|chunk| chunk.table_words()))
                {
                    Some(home) => self.move_table(home),
                    None => self.bins = Bins::EMPTY,
                }
            }
        }
        let bytes = NonNull::slice_from_raw_parts(NonNull::new(chunk.start())?, chunk.len());
        let dirty = self.pager().map(|mut pager| pager.remove_chunk(chunk));
        Some((bytes, dirty.unwrap_or(bytes.len())))
    }
}
