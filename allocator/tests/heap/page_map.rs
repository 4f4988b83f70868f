//! The state of every page.

use std::collections::BTreeSet;

use runheap::{Heap, LockedHeap, PageState, PageStretch, PurgePolicy};
use runheap_model::{KIB, MIB, Platform, Region, Temper};

use crate::fixture::{Block, Fixture, layout};

const PAGE: usize = 4 * KIB;

/// The numbers of the pages that are in one of `states`.
fn pages(map: impl Iterator<Item = PageStretch>, states: &[PageState]) -> BTreeSet<usize> {
    map.filter(|stretch| states.contains(&stretch.state))
        .flat_map(|stretch| stretch.start / PAGE..stretch.start / PAGE + stretch.pages)
        .collect()
}

fn pages_of(blocks: &[Block]) -> BTreeSet<usize> {
    let pages = |block: &Block| block.addr() / PAGE..=(block.addr() + block.size() - 1) / PAGE;
    blocks.iter().flat_map(pages).collect()
}

#[test]
fn a_page_has_blocks_exactly_when_a_block_lies_on_it() {
    let mut fixture = Fixture::new(6 * MIB);
    let sizes = (0..400).map(|index| 1040 + index * 7919 % 1200 * 16);
    let blocks: Vec<_> = sizes.map(|size| fixture.take(size)).collect();
    let (kept, freed): (Vec<_>, Vec<_>) = blocks.into_iter().partition(|it| it.addr() % 7 < 3);
    fixture.free_all(freed);
    fixture.heap.purge();

    let heap = &fixture.heap;
    assert_eq!(
        pages(heap.page_map(), &[PageState::Blocks]),
        pages_of(&kept)
    );
    assert!(pages(heap.page_map(), &[PageState::Free]).len() > 100);
}

#[test]
fn stretches_cover_the_region_once_and_neighbours_differ() {
    for len in [100, 5000, 2 * MIB, 9 * MIB + 1] {
        let mut fixture = Fixture::new(len);
        fixture.fill(len / 7);
        let heap = &fixture.heap;
        let map: Vec<_> = heap.page_map().collect();
        let end = |stretch: &PageStretch| stretch.start + stretch.pages * PAGE;
        assert_eq!(map[0].start, heap.bottom().addr() / PAGE * PAGE);
        let last = map.last().unwrap();
        assert_eq!(end(last), heap.top().addr().next_multiple_of(PAGE));
        for pair in map.windows(2) {
            assert!(end(&pair[0]) == pair[1].start && pair[0].state != pair[1].state);
        }
    }
}

#[test]
fn a_heap_with_no_blocks_shows_none_however_small() {
    assert_eq!(Heap::empty().page_map().next(), None);
    for len in [100, 5000, 20 * MIB] {
        let fixture = Fixture::new(len);
        assert!(pages(fixture.heap.page_map(), &[PageState::Blocks]).is_empty());
    }
}

#[test]
fn a_burst_of_small_blocks_lies_in_slabs() {
    let mut fixture = Fixture::new(16 * MIB);
    let blocks: Vec<_> = (0..20_000).map(|_| fixture.take(48)).collect();
    let slabs = pages(fixture.heap.page_map(), &[PageState::Slab]);
    assert!(pages_of(&blocks[10_000..]).is_subset(&slabs));
}

#[test]
fn dirty_and_volatile_pages_agree_with_the_statistics() {
    let temper = Temper {
        protect: true,
        ..Temper::default()
    };
    let (platform, region) = (Platform::new(PAGE, temper, 0), Region::new(0, 4 * MIB, 0));
    platform.govern(region.start(), 4 * MIB);
    let mut fixture = Fixture::over(region, platform.clone());
    fixture.heap.set_purge_policy(PurgePolicy::MANUAL);
    let [early, _, late, _] = [MIB, 5 * PAGE, MIB / 2, 5 * PAGE].map(|size| fixture.take(size));
    fixture.free(early);
    fixture.heap.purge();
    fixture.free(late);

    let stats = fixture.heap.stats().pages;
    let count = |state| pages(fixture.heap.page_map(), &[state]).len();
    assert!(stats.dirty_pages > 100 && stats.volatile_pages > 200);
    assert_eq!(count(PageState::Dirty), stats.dirty_pages);
    assert_eq!(count(PageState::Volatile), stats.volatile_pages);
    platform.release(fixture.region.start());
}

#[test]
fn a_shared_heap_gives_every_chunk_in_order_and_can_be_used_meanwhile() {
    let heap = LockedHeap::empty();
    let regions = [3 * MIB, 300, 64 * KIB].map(|len| (Region::new(0, len, 0), len));
    for (region, len) in &regions {
        // SAFETY: the region is new, and the heap is not used once it is gone.
        unsafe { heap.add_region(region.start(), *len) }.unwrap();
    }
    heap.allocate(layout(MIB)).unwrap();

    let alone: Vec<_> = heap.lock().page_map().collect();
    assert!(alone.is_sorted_by_key(|stretch| stretch.start));
    assert_eq!(alone.iter().map(|it| it.pages).sum::<usize>(), 768 + 1 + 16);
    let shared = heap
        .page_map()
        .inspect(|_| assert_eq!(heap.stats().live_blocks, 1));
    assert_eq!(shared.collect::<Vec<_>>(), alone);
}

#[test]
#[cfg_attr(miri, ignore = "it needs a large heap")]
fn a_shared_heap_with_too_many_free_runs_says_that_it_does_not_know() {
    let heap = LockedHeap::empty();
    (heap.lock()).init_from_slice(Box::leak(Box::new_uninit_slice(160 * MIB)));
    let take = |_| heap.allocate(layout(PAGE)).unwrap();
    let blocks: Vec<_> = (0..2 * 17_000).map(take).collect();
    for &block in blocks.iter().step_by(2) {
        // SAFETY: the block is live, and has this layout.
        unsafe { heap.lock().deallocate(block, layout(PAGE)) };
    }
    assert_eq!(heap.page_map().next().unwrap().state, PageState::Unknown);
    assert_ne!(
        heap.lock().page_map().next().unwrap().state,
        PageState::Unknown
    );
}
