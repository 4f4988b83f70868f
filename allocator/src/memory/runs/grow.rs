//! Chunks that come, grow and go, and the bin table that follows them.

use super::Runs;
use super::bins::{Bins, MAX_BINS, MIN_BINS, bins_for, bins_in, table_words};
use super::free_run::{FreeRun, Link};
use super::region::{Region, Spare};
use crate::base::*;
use crate::guard::{Ground, Guard, HARDENED, Hooks, STEPWISE};
use crate::memory::chunk::{self, Chunk, Chunks, MAX_LEN, Origin, Plan};
use crate::memory::pages::Advice;

/// Bytes of map that cost too little to move for the `init` chunk to keep a reserve.
const CHEAP_SLIDE: usize = 4 << 10;

/// The most bytes of map that move to join a grant to a chunk, since that is done under a lock.
const LONGEST_SLIDE: usize = 128 << 10;

/// A region is one of many in a heap that is this many times as large.
pub(super) const MANY: usize = 64;

/// A length of region that can serve `layout`, whatever its address and its heap.
pub(crate) fn region_len_for(layout: Layout) -> Option<usize> {
    let span = Guard::extent(layout.size()).checked_add(layout.align().saturating_sub(GRANULE))?;
    chunk::len_for(span.max(2 * GRANULE), table_words(MAX_BINS))
}

/// Where in `range` the limit of the `init` chunk is to be, once it is extended `by` so many bytes.
///
/// To slide its maps at each extension would take quadratic time, and to hold the new bytes back
/// until they are worth that `cost` would refuse requests. So the limit rises at once, into the
/// reserve, and a slide makes that anew. It grows to half the cost, on the part of each extension
/// that [`region_len_for`] asks for and a block does not need.
fn next_limit(range: Range<usize>, by: usize, cost: usize) -> usize {
    let due = by - by / 128 * (1 + HARDENED as usize) - by / 512 - (by / 8).min(64 * GRANULE);
    let gain = due
        .max(range.len().saturating_sub(cost / 2))
        .min(range.len());
    range.start + gain / GRANULE * GRANULE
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
        self.mend_lists(self.bins.last());
        self.chunks
            .init_chunk()
            .inspect(|&chunk| self.mend_top(chunk));
        let by = len - self.chunks.init_region().1;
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
        let Some(plan) = plan_with(bins).filter(|plan| gain(plan) > 0) else {
            return;
        };
        let limit = match old.slide_cost() {
            cost if !COMPACT && cost > CHEAP_SLIDE => {
                next_limit(old.limit()..plan.limit(), by, cost)
            }
            _ => plan.limit(),
        };
        let plan = (COMPACT || limit > old.table()).then_some(plan);
        if limit > old.limit() {
            // SAFETY: the caller gave the bytes, and the limit rises, but not past the table.
            unsafe { self.lengthen(old, plan, (limit, bins), None) };
        }
    }

    /// The bins that a chunk of `len` bytes should have room for: none if the table is big enough
    /// already, or if a bigger one would take too much of the chunk.
    fn bins_within(&self, len: usize, wanted: usize) -> usize {
        let bins = wanted.min(len / 8 / WORD).max(MIN_BINS);
        if bins > self.bins.count() { bins } else { 0 }
    }

    /// Whether `region` is a region at all, and one apart from the heap's.
    pub(crate) fn admits(&self, region: &Region) -> Result<(), RegionError> {
        if self.overlaps(region.start.addr(), region.last()?) {
            return Err(RegionError::Overlaps);
        }
        Ok(())
    }

    /// Joins `region` to the chunk below it if it may, or makes it a chunk.
    #[inline]
    pub(crate) fn add(&mut self, region: Region) -> Result<(), RegionError> {
        self.mend_lists(self.bins.last());
        if region.lengthens && self.lengthen_sourced(&region).is_some() {
            return Ok(());
        }
        self.admits(&region)?;
        let Region { len, origin, .. } = region;
        let total = self.chunks.total().saturating_add(len);
        let bins = match origin {
            // Any sourced chunk can then take the table over from one that goes back.
            _ if origin.is_sourced() => MAX_BINS,
            // The last sourced chunk may go back, and then one of these takes the table over.
            _ if self.is_elastic() => bins_for(len),
            // An outgrown table is lost, so wait until the heap has doubled.
            _ if bins_for(total / 2) <= self.bins.count() => 0,
            _ => self.bins_within(len, bins_for(total)),
        };
        // The last bin is walked, so it must not come to hold a run of each of many regions. One of
        // them gives what it takes for a table whose last bin is past them all.
        let past = step_of(len.saturating_sub(5 * WORD) / GRANULE) + 1;
        let is_crowded = !COMPACT && total / MANY > len && past > bins.max(self.bins.count());
        let plan = |bins| Plan::new(region.start, len, origin, table_words(bins), region.zeroed);
        let plan = is_crowded
            .then(|| plan(past))
            .flatten()
            .or_else(|| plan(bins));
        // SAFETY: a `Region` owns its bytes.
        unsafe { self.create(plan.ok_or(RegionError::TooSmall)?) };
        Ok(())
    }

    /// Adds `grant` to the sourced chunk that ends where it begins, if there is one and that is cheap.
    fn lengthen_sourced(&mut self, grant: &Region) -> Option<()> {
        let (start, origin) = (grant.start.addr(), grant.origin);
        let is_below = |old: &Chunk| start - old.start().addr() == old.len();
        let old = self.chunks.added_below(start).filter(is_below)?;
        let whole = old.len().saturating_add(grant.len);
        (old.origin() == origin && whole <= MAX_LEN).then_some(())?;
        let plan = Plan::new(old.start(), whole, origin, old.table_words(), false)?;
        self.mend_top(old);
        self.chunks.forget_marks();
        let is_cheap = || {
            old.slide_cost()
                <= grant
                    .len
                    .saturating_mul(16)
                    .clamp(CHEAP_SLIDE, LONGEST_SLIDE)
        };
        if !is_cheap() && !A::IS_TAKEN && old.has_edge(old.limit()) {
            // SAFETY: by *Edges* a free run ends at the limit, and the heap takes no advice.
            unsafe { old.unprepare(FreeRun::ending_at(old.at(old.limit())).addr()) };
        }
        (is_cheap() && plan.limit() > old.limit()).then_some(())?;
        let zero_from = grant.zeroed.then_some(start);
        // SAFETY: a `Region` owns its bytes, and by the source's contract the chunk's pointer is
        // valid for them. The limit rises.
        unsafe { self.lengthen(old, Some(plan), (plan.limit(), MAX_BINS), zero_from) };
        Some(())
    }

    /// # Safety
    /// The planned bytes must be the heap's alone, and have room for a table if it has none.
    unsafe fn create(&mut self, plan: Plan) {
        // SAFETY: the caller's promise. The new chunk is one free run, all of it resident, and if its
        // bytes are zero, so are its maps.
        unsafe {
            let chunk = Chunk::create(plan);
            if !COMPACT {
                chunk.set_zeroed(chunk.is_zeroed(), chunk.is_zeroed() && !A::IS_TAKEN);
            }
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

    /// Raises the limit of `old`, and frees what that uncovers. With a `plan`, which has room for
    /// `bins`, its top first slides up. Bytes from `zero_from` up are known to be zero.
    ///
    /// # Safety
    /// `plan` must be for `old` with more bytes, all the heap's, a higher limit, and no fewer bins.
    /// `limit` must be a boundary above the old one: the plan's, or for the `init` chunk any up to
    /// where its table is to be.
    unsafe fn lengthen(
        &mut self,
        old: Chunk,
        plan: Option<Plan>,
        (limit, bins): (usize, usize),
        zero_from: Option<usize>,
    ) {
        let (old_limit, mut start, mut chunk) = (old.limit(), old.limit(), old);
        let takes_table = self.holds_table(old) || bins > self.bins.count();
        // SAFETY: by *Edges*, a set bit at the limit ends a free run, which is taken out to be
        // lengthened. Otherwise the top is in use, so its page is ready, and the flipped bit begins
        // the new run.
        unsafe {
            if old.flip(old_limit) {
                let tail = FreeRun::ending_at(old.at(old_limit));
                self.bins.remove(tail);
                start = tail.addr();
            }
        }
        if let Some(plan) = plan {
            // SAFETY: the caller's promise. The old table lies below all that `slide` writes, so it
            // is whole until it is moved, and no run or reserve is written over it before then.
            unsafe {
                self.chunks.remove(old);
                chunk = old.slide(plan);
                self.chunks.insert(chunk);
                takes_table.then(|| self.move_table(chunk));
            }
        }
        if !COMPACT && limit != chunk.limit() {
            // SAFETY: the caller's promise. Any bit that is set at the old limit is below the new.
            unsafe { chunk.set_limit(limit) };
        }
        // The pages below the new bytes are not zero, so they are made ready, if that is cheap.
        let is_blank = !A::IS_TAKEN && zero_from.is_some_and(|from| from <= chunk.table());
        let ready = chunk.ready_pages().end;
        let zero_page = zero_from.map(|from| from / PAGE);
        let zero_page = zero_page.filter(|&page| is_blank || page < ready + PIECE / PAGE);
        // SAFETY: maps that lie wholly in the new bytes are zero, where `slide` has not written.
        unsafe { chunk.set_zeroed(false, is_blank) };
        chunk.prepare_through((ready - 1).max(zero_page.unwrap_or(0)) | (self.page_group() - 1));
        // SAFETY: likewise, and so are the pages past the one on which the new bytes begin.
        unsafe { chunk.set_zeroed(zero_page.is_some(), is_blank) };
        // SAFETY: the bytes from `start` are free and in no bin, and the edge bit there is set.
        unsafe {
            chunk.flip(limit);
            self.file(chunk, start..limit);
            if let Some(mut pager) = self.pager() {
                pager.lengthen(chunk, start..old_limit);
            }
        }
    }

    fn holds_table(&self, chunk: Chunk) -> bool {
        self.bins.addr() == chunk.table()
    }

    /// Moves the bin table into the room that `home` has for one.
    ///
    /// # Safety
    /// `home` must be one of the chunks, with room for a table that nothing else uses.
    pub(super) unsafe fn move_table(&mut self, home: Chunk) {
        let count = bins_in(home.table_words());
        let mut detached: Link = self.bins.detach_for(count);
        // SAFETY: the caller's promise. Each detached run is a free run that is in no bin.
        unsafe {
            self.bins.move_to(home.at(home.table()), count);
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

    /// Whether the empty chunk of `run` may be kept as the spare.
    #[inline]
    fn is_fit_to_keep(&self, run: FreeRun) -> bool {
        let is_spent = || {
            self.chunks
                .find(run.addr())
                .is_some_and(|it| it.origin() == Origin::Spent)
        };
        !(STEPWISE && run.len() >= HUGE && is_spent())
    }

    /// Whether a chunk from a source is empty, beyond any `spare`.
    #[inline]
    pub(crate) fn has_empty_chunk(&self, spare: Spare) -> bool {
        match self.empty_chunks() {
            (Some(only), None) => spare == Spare::Release || !self.is_fit_to_keep(only),
            (first, _) => first.is_some(),
        }
    }

    /// Takes out an empty chunk that is to go back to its source: the larger of two, or the only
    /// one unless it is to be kept as the spare. Some of its pages may be volatile. With it comes
    /// the memory that it holds: its dirty bytes, or all of them in a heap that takes no advice.
    pub(crate) fn take_empty_chunk(&mut self, spare: Spare) -> Option<(NonNull<[u8]>, usize)> {
        self.mend_lists(self.bins.last());
        let run = match self.empty_chunks() {
            (Some(first), Some(second)) if second.len() > first.len() => second,
            (first, _) => first.filter(|_| self.has_empty_chunk(spare))?,
        };
        let chunk = self.chunks.find(run.addr())?;
        // The last bin is also the true home of a run of hundreds of GiB.
        if !chunk.origin().goes_back() || run.len() != chunk.span() {
            return None;
        }
        (HARDENED && self.holds_table(chunk)).then(|| self.mend_lists(0));
        // SAFETY: the run is in the bins and the chunk is in the set. The chunk stays whole until
        // this returns, so its table can still be moved out of it. Of any chunks that are left, the
        // oldest has room for a table: it came first, or is sourced, or came after one that was.
        unsafe {
            self.bins.remove(run);
            self.chunks.remove(chunk);
            if self.holds_table(chunk) {
                // No table is larger than a sourced chunk's, so the walk stops at the first of them.
                let homes = || self.chunks.iter().filter(|it| it.origin() != Origin::Own);
                let sourced = homes().find(|chunk| chunk.origin().is_sourced());
                match sourced.or_else(|| homes().max_by_key(|chunk| chunk.table_words())) {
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
