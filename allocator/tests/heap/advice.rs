//! When pages go to the platform, and when they come back.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use runheap::{AllocError, Contents, PageAdvice, PageStats, PurgePolicy, Refused};
use runheap_model::{KIB, MIB, Platform, Region, Temper, noise};

use crate::fixture::{Block, Fixture, aligned, layout};

const PAGE: usize = 4 * KIB;

/// A heap over a platform that makes any touch of a volatile page fault.
struct Advised {
    fixture: Fixture<Platform>,
    platform: Platform,
}

impl Advised {
    fn new(len: usize, policy: PurgePolicy) -> Self {
        Self::with_pages(PAGE, len, policy)
    }

    fn with_pages(page_size: usize, len: usize, policy: PurgePolicy) -> Self {
        let platform = Platform::new(
            page_size,
            Temper {
                protect: true,
                ..Temper::default()
            },
            0,
        );
        let region = Region::new(0, len, 0);
        platform.govern(region.start(), len);
        let mut fixture = Fixture::over(region, platform.clone());
        fixture.heap.set_purge_policy(policy);
        Self { fixture, platform }
    }

    /// A heap of 4 MiB that purges only when asked, with all its idle pages volatile.
    fn purged() -> Self {
        let mut advised = Self::new(4 * MIB, PurgePolicy::MANUAL);
        let all = advised.exhaust();
        advised.free_all(all);
        advised.heap.purge();
        advised
    }

    fn pages(&self) -> PageStats {
        self.heap.stats().pages
    }

    fn calls(&self) -> u64 {
        self.platform.tally().calls
    }

    /// Takes `count` blocks of `size`, with a block that stays live after each.
    fn take_apart(&mut self, count: usize, size: usize) -> Vec<Block> {
        (0..count)
            .map(|_| (self.take(size), self.take(5 * PAGE)).0)
            .collect()
    }
}

impl Deref for Advised {
    type Target = Fixture<Platform>;

    fn deref(&self) -> &Self::Target {
        &self.fixture
    }
}

impl DerefMut for Advised {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.fixture
    }
}

impl Drop for Advised {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.assert_sound();
            self.platform.release(self.region.start());
        }
    }
}

#[test]
fn pages_go_from_clean_to_active_to_dirty_to_volatile() {
    let mut advised = Advised::new(MIB, PurgePolicy::MANUAL);
    let states = |pages: PageStats| {
        [
            pages.clean_pages,
            pages.active_pages,
            pages.dirty_pages,
            pages.volatile_pages,
        ]
    };
    let [clean, active, 0, 0] = states(advised.pages()) else {
        panic!("{:?}", advised.pages())
    };
    let block = advised.take(100 * PAGE);
    assert_eq!(states(advised.pages()), [clean - 100, active + 100, 0, 0]);
    advised.free(block);
    assert_eq!(states(advised.pages()), [clean - 100, active, 100, 0]);
    assert_eq!(advised.heap.purge(), 100 * PAGE);
    assert_eq!(states(advised.pages()), [clean - 100, active, 0, 100]);
    assert_eq!((advised.heap.purge(), advised.calls()), (0, 1));
}

#[test]
fn nothing_is_purged_below_the_floor_and_half_of_it_is_kept_at_most_above() {
    let mut advised = Advised::new(
        4 * MIB,
        PurgePolicy::DEFAULT
            .floor_bytes(100 * PAGE)
            .dirty_percent(0),
    );
    let mut blocks = advised.take_apart(11, 11 * PAGE);
    let last = blocks.pop().unwrap();
    advised.free_all(blocks);
    assert_eq!((advised.pages().dirty_pages, advised.calls()), (90, 0));
    advised.free(last);
    assert_eq!((advised.pages().dirty_pages, advised.calls()), (99, 0));
    let block = advised.take(13 * PAGE);
    advised.free(block);
    assert!(
        (1..=50).contains(&advised.pages().dirty_pages),
        "{:?}",
        advised.pages()
    );
}

#[test]
fn the_threshold_rises_with_the_pages_in_use() {
    let calls_beside = |live_pages: usize| {
        let mut advised = Advised::new(
            8 * MIB,
            PurgePolicy::DEFAULT.floor_bytes(0).dirty_percent(10),
        );
        let [_live, block] = [live_pages, 100].map(|pages| advised.take(pages * PAGE));
        advised.free(block);
        advised.calls()
    };
    assert_eq!((calls_beside(1050), calls_beside(950)), (0, 1));
}

#[test]
fn one_free_makes_a_bounded_number_of_calls() {
    let mut advised = Advised::new(16 * MIB, PurgePolicy::DEFAULT.dirty_percent(0));
    for block in advised.take_apart(300, 5 * PAGE) {
        let before = advised.calls();
        advised.free(block);
        assert!(advised.calls() <= before + 8);
    }
    assert!(advised.pages().dirty_pages <= 256 + 8);
}

#[test]
fn many_freed_blocks_go_back_in_one_call() {
    let mut advised = Advised::new(4 * MIB, PurgePolicy::MANUAL);
    let blocks = advised.fill(200);
    advised.free_all(blocks);
    assert!(advised.heap.purge() > 4 * MIB / 100 * 98);
    assert_eq!(advised.calls(), 1);
}

#[test]
fn freed_neighbours_merge_whatever_their_page_state() {
    let mut advised = Advised::new(MIB, PurgePolicy::MANUAL);
    let largest = advised.heap.stats().largest_free_bytes;
    let [volatile, dirty] = [(); 2].map(|()| advised.take(50 * PAGE));
    advised.free(volatile);
    advised.heap.purge();
    advised.free(dirty);
    let pages = advised.pages();
    assert!(pages.clean_pages > 0 && pages.dirty_pages > 0 && pages.volatile_pages > 0);
    advised.take(largest);
}

#[test]
fn only_the_pages_that_a_block_needs_come_back() {
    let mut advised = Advised::purged();
    let calls = advised.calls();
    let mut block = advised.take(10 * PAGE);
    assert_eq!(
        (advised.pages().refaulted_pages, advised.calls()),
        (10, calls + 1)
    );
    advised.resize(&mut block, 13 * PAGE).unwrap();
    assert_eq!(
        (advised.pages().refaulted_pages, advised.calls()),
        (13, calls + 2)
    );
}

#[test]
fn an_aligned_block_is_trimmed_before_its_pages_come_back() {
    let mut advised = Advised::purged();
    advised.take(5 * PAGE);
    let (before, calls) = (advised.pages().refaulted_pages, advised.calls());
    advised.try_take(aligned(5 * PAGE, MIB)).unwrap();
    // Its own five, and the two on which the remainders have their ends.
    assert!(advised.pages().refaulted_pages <= before + 7);
    assert_eq!(advised.calls(), calls + 1);
}

#[test]
fn pages_that_come_back_zero_are_not_zeroed_again() {
    /// Claims that pages come back zero but leaves them alone, so any wiping shows.
    struct Boastful;
    // SAFETY: no page ever loses its contents. The false claim only leaves bytes for the test to see.
    unsafe impl PageAdvice for Boastful {
        fn page_size(&self) -> usize {
            PAGE
        }
        unsafe fn make_volatile(&self, _: NonNull<[u8]>) -> Result<(), Refused> {
            Ok(())
        }
        unsafe fn make_non_volatile(&self, _: NonNull<[u8]>) -> Result<Contents, Refused> {
            Ok(Contents::Zero)
        }
    }
    let mut fixture = Fixture::over(Region::new(0, MIB, 0), Boastful);
    let block = fixture.take(100 * PAGE);
    fixture.free(block);
    fixture.heap.purge();
    let block = fixture
        .heap
        .allocate_zeroed(layout(100 * PAGE))
        .unwrap()
        .as_ptr();
    // SAFETY: the block is live. Its first page held the head of a free run, and was never purged.
    unsafe {
        assert!(noise::is_zero(block, PAGE));
        assert!(noise::matches(block.add(PAGE), 99 * PAGE, PAGE));
    }
}

#[test]
fn a_page_whose_advice_failed_stays_dirty() {
    let mut advised = Advised::new(MIB, PurgePolicy::MANUAL);
    let block = advised.take(20 * PAGE);
    advised.free(block);
    advised.platform.refuse(100, 0);
    assert_eq!(advised.heap.purge(), 0);
    let pages = advised.pages();
    assert_eq!(
        (pages.dirty_pages, pages.purged_pages, pages.advice_refusals),
        (20, 0, 1)
    );
    let block = advised.heap.allocate_zeroed(layout(20 * PAGE)).unwrap();
    // SAFETY: the block is live.
    assert!(unsafe { noise::is_zero(block.as_ptr(), 20 * PAGE) });
}

#[test]
fn a_platform_that_refuses_is_not_asked_at_every_free() {
    let mut advised = Advised::new(16 * MIB, PurgePolicy::DEFAULT);
    advised.platform.refuse(100, 0);
    let blocks = advised.fill(5 * PAGE);
    advised.free_all(blocks);
    assert!((1..=16).contains(&advised.calls()), "{}", advised.calls());
}

#[test]
fn a_request_whose_pages_are_refused_is_met_elsewhere_or_fails_cleanly() {
    let mut advised = Advised::new(MIB, PurgePolicy::MANUAL);
    let [volatile, dirty] = [20, 40].map(|pages| advised.take_apart(1, pages * PAGE).remove(0));
    let (best, other) = (volatile.addr(), dirty.addr());
    advised.exhaust();
    advised.free(volatile);
    advised.heap.purge();
    advised.free(dirty);

    advised.platform.refuse(0, 100);
    assert_eq!(advised.take(20 * PAGE).addr(), other);
    assert_eq!(advised.take(20 * PAGE).addr(), other + 20 * PAGE);
    assert_eq!(
        advised.try_take(layout(20 * PAGE)).unwrap_err(),
        AllocError::PagesRefused
    );
    advised.assert_sound();
    advised.platform.refuse(0, 0);
    assert_eq!(advised.take(20 * PAGE).addr(), best);
}

#[test]
fn allocate_resident_makes_no_call() {
    let mut advised = Advised::purged();
    let calls = advised.calls();
    assert!(advised.heap.allocate_resident(layout(100)).is_ok());
    assert!(advised.heap.allocate_resident(layout(2 * PAGE)).is_err());
    assert_eq!(advised.calls(), calls);
}

#[test]
fn decay_takes_the_pages_that_have_stayed_dirty_for_a_whole_step() {
    let mut advised = Advised::new(4 * MIB, PurgePolicy::MANUAL);
    let mut blocks = advised.take_apart(2, 22 * PAGE);
    advised.free(blocks.remove(0));
    let first = advised.pages().dirty_pages;
    assert_eq!(advised.heap.decay(), 0);
    advised.free(blocks.remove(0));
    assert_eq!(advised.heap.decay(), first * PAGE);
    assert!(advised.heap.decay() >= 20 * PAGE);
    assert_eq!(advised.pages().dirty_pages, 0);
}

#[test]
fn with_one_block_live_in_every_256_kib_85_percent_of_the_pages_go_back() {
    for page_size in [4 * KIB, 16 * KIB] {
        let mut advised = Advised::with_pages(page_size, 32 * MIB, PurgePolicy::DEFAULT);
        let mut blocks = advised.fill(64);
        blocks.sort_by_key(Block::addr);
        let mut kept: Vec<Block> = Vec::new();
        for block in blocks {
            match kept.last() {
                Some(last) if last.addr() / (256 * KIB) == block.addr() / (256 * KIB) => {
                    advised.free(block)
                }
                _ => kept.push(block),
            }
        }
        advised.heap.purge();
        assert!(kept.len() >= 126);
        let returned = advised.platform.tally().volatile_pages * page_size;
        assert!(
            returned >= 32 * MIB / 100 * 85,
            "{returned} bytes, in pages of {page_size}"
        );
        kept.iter().for_each(Block::assert_intact);
    }
}

#[test]
fn a_warm_loop_of_8_mib_makes_no_call_and_its_pages_go_back_when_it_ends() {
    for size in [100, 3000, 64 * KIB, 8 * MIB] {
        let mut advised = Advised::new(24 * MIB, PurgePolicy::DEFAULT);
        let calls = [(); 8].map(|()| {
            let blocks: Vec<Block> = (0..8 * MIB / size).map(|_| advised.take(size)).collect();
            advised.free_all(blocks);
            advised.calls()
        });
        assert!(
            calls[0] > 0 && calls[3] == calls[7],
            "blocks of {size}: {calls:?}"
        );

        let returned: usize = (0..4).map(|_| advised.heap.decay()).sum();
        assert!(
            returned >= 8 * MIB / 100 * 99,
            "blocks of {size}: {returned}"
        );
        assert_eq!(advised.pages().dirty_pages, 0);
    }
}

#[test]
fn a_block_that_cannot_get_the_pages_above_it_gives_back_those_below() {
    let mut advised = Advised::new(MIB, PurgePolicy::MANUAL);
    let [below, mut block, above] = [(); 3].map(|()| advised.take(20 * PAGE));
    advised.exhaust();
    advised.free(above);
    advised.heap.purge();
    advised.free(below);

    advised.platform.refuse(0, 100);
    assert!(advised.resize(&mut block, 60 * PAGE).is_err());
    advised.assert_sound();
    advised.platform.refuse(0, 0);
    assert_eq!(advised.resize(&mut block, 60 * PAGE), Ok(()));
}

#[test]
fn dirty_pages_go_back_before_a_refusal_is_final() {
    let mut advised = Advised::new(MIB, PurgePolicy::MANUAL);
    let [volatile, dirty] = [40, 20].map(|pages| advised.take_apart(1, pages * PAGE).remove(0));
    advised.exhaust();
    advised.free(volatile);
    advised.heap.purge();
    advised.free(dirty);
    assert!(advised.pages().dirty_pages > 0);

    // A platform that has run out of frames could use those of the dirty pages.
    advised.platform.refuse(0, 100);
    assert!(advised.try_take(layout(30 * PAGE)).is_err());
    assert_eq!(advised.pages().dirty_pages, 0);
}
