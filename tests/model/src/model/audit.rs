//! What the model asserts about a heap as a whole.

use std::alloc::Layout;

use super::Model;
use crate::shadow::charge;
use crate::{GRANULE, LEAST_REGION, Platform, Region, Subject, Supplier, Trade, WORD};

/// What a heap should have counted.
#[derive(Default)]
pub(super) struct Counts {
    pub(super) allocations: u64,
    pub(super) deallocations: u64,
    pub(super) failures: u64,
    /// The live bytes in the middle of this step, if it moved a block and had both copies at once.
    both_copies: usize,
    /// The most that `largest_free_bytes` has been.
    pub(super) largest: usize,
}

impl Counts {
    pub(super) fn moved(&mut self, both_copies: usize) {
        self.allocations += 1;
        self.deallocations += 1;
        self.both_copies = both_copies;
    }
}

impl<S: Subject> Model<S> {
    /// Asserts that the heap passes its own audit.
    pub fn check(&mut self) {
        if let Err(corruption) = self.subject().check() {
            panic!("{corruption}");
        }
    }

    /// Asserts all that must hold between two steps.
    pub(super) fn audit(&mut self) {
        self.regions().for_each(Region::assert_guards);
        self.supplier.iter().for_each(Supplier::assert_guards);
        let trade = self.trade_now();
        if !self.is_hasty {
            self.check();
        }
        let subject = self.subject.as_mut().unwrap();
        let (stats, live) = (subject.stats(), self.shadow.live_bytes());

        let init = self.init.as_ref().map_or(0..0, Region::addresses);
        let bottom = init.start.next_multiple_of(WORD);
        let size = (init.end - bottom) / WORD * WORD
            + self.added.iter().map(Region::len).sum::<usize>()
            + trade.held_bytes;
        subject.with_heap(|heap| {
            assert_eq!(
                (heap.bottom().addr(), heap.top().addr()),
                (bottom, init.end)
            );
            assert_eq!((heap.size(), heap.used()), (size, live));
            // Under `checked` each block has a header, and its fence may take a granule more.
            let blocks = stats.live_blocks as usize * usize::from(runheap::CHECKED);
            let guards = size - live - heap.free();
            assert!((32 * blocks..=64 * blocks).contains(&guards), "{guards}");
        });
        assert_eq!(stats.source_chunks, trade.held_chunks);
        assert!(
            trade.requests - trade.refusals <= self.trade.requests - self.trade.refusals + 1,
            "a request took two grants"
        );
        self.trade = trade;
        assert_eq!((stats.total_bytes, stats.live_bytes), (size, live));
        assert_eq!(live + stats.free_bytes + stats.metadata_bytes, size);
        assert!(stats.largest_free_bytes <= stats.free_bytes);
        // An `init` region may still be too short to be in use.
        let unborn = self
            .init
            .as_ref()
            .is_some_and(|init| init.len() < LEAST_REGION);
        let regions = self.regions().count() + trade.held_chunks;
        assert!(stats.regions == regions || (unborn && stats.regions == regions - 1));

        let counts = &mut self.counts;
        assert_eq!(
            (stats.allocations, stats.deallocations, stats.failures),
            (counts.allocations, counts.deallocations, counts.failures)
        );
        assert_eq!(stats.live_blocks, self.shadow.len() as u64);
        let peak = self.stats.peak_live_bytes.max(live);
        let both_copies = std::mem::take(&mut counts.both_copies);
        if stats.peak_live_bytes != peak.max(both_copies) {
            assert_eq!(stats.peak_live_bytes, peak);
        }
        counts.largest = counts.largest.max(stats.largest_free_bytes);

        let pages = stats.pages;
        let tally = self
            .platform
            .as_ref()
            .map(Platform::tally)
            .unwrap_or_default();
        assert_eq!(
            (pages.advice_calls, pages.advice_refusals),
            (tally.calls, tally.refusals)
        );
        assert_eq!(
            (
                pages.purged_pages,
                pages.refaulted_pages,
                pages.volatile_pages
            ),
            (
                tally.purged_pages,
                tally.refaulted_pages,
                tally.volatile_pages
            )
        );
        let idle = pages.clean_pages + pages.dirty_pages + pages.volatile_pages;
        assert!(idle * pages.page_size <= stats.free_bytes);
        assert!(
            (idle + pages.active_pages) * pages.page_size <= size + 2 * regions * pages.page_size
        );
        self.stats = stats;
    }

    /// Whether the platform has refused a call since the last audit.
    pub(super) fn was_refused(&self) -> bool {
        let refusals = self
            .platform
            .as_ref()
            .map(|platform| platform.tally().refusals);
        refusals.is_some_and(|refusals| refusals > self.stats.pages.advice_refusals)
    }

    fn trade_now(&self) -> Trade {
        self.supplier
            .as_ref()
            .map(Supplier::trade)
            .unwrap_or_default()
    }

    /// Whether the source has refused a chunk since the last audit.
    pub(super) fn was_denied(&self) -> bool {
        self.trade_now().refusals > self.trade.refusals
    }

    /// Asserts that neither the platform nor the source has been called since the last audit.
    pub(super) fn assert_no_calls(&self) {
        assert_eq!(self.trade_now(), self.trade);
        if let Some(platform) = &self.platform {
            assert_eq!(platform.tally().calls, self.stats.pages.advice_calls);
        }
    }

    /// Asserts that a request had a reason to fail.
    pub(super) fn audit_failure(&mut self, layout: Layout) {
        if self.was_refused() {
            return;
        }
        let needed = charge(layout.size()).saturating_add(layout.align().saturating_sub(GRANULE));
        let largest = self.stats.largest_free_bytes;
        assert!(
            needed > largest,
            "{layout:?} failed with a run of {largest} free"
        );
        if self.supplier.is_some() {
            let hopeless = runheap::region_size_for(layout).is_none();
            assert!(
                self.was_denied() || hopeless,
                "{layout:?} failed though the source would give"
            );
        } else {
            self.assert_no_run_fits(layout);
        }
    }

    /// Asserts that a purge or a step of decay gave back the `bytes` that it says it did.
    pub(super) fn audit_purge(&mut self, bytes: usize, all: bool) {
        let (before, now) = (self.stats.pages, self.subject().stats().pages);
        let purged = (now.purged_pages - before.purged_pages) as usize * now.page_size;
        let released = self.trade_now().released_bytes - self.trade.released_bytes;
        // Of a chunk that goes back, only the dirty pages count, if the heap knows which they are.
        let least = if self.platform.is_some() {
            purged
        } else {
            released
        };
        assert!((least..=purged + released).contains(&bytes));
        assert!(!all || now.dirty_pages == 0 || self.was_refused());
    }
}
