//! Blocks of 32 MiB and more, which get a chunk of their own when no free run fits.

use std::ptr::NonNull;

use runheap::{ChunkSource, Grant, PageState};
use runheap_model::{KIB, MIB, Platform, Region, Resize, Supplier, Temper, Terms};

use crate::front::{AnyAdvice, AnySource, KINDS, Kind};
use crate::rig::{AMPLE, Block, PAGE, Rig, aligned, lazy_supplier};

const HUGE: usize = 32 * MIB;

/// A source with only the methods that it must have.
struct Bare(Supplier);

// SAFETY: the supplier does the work.
unsafe impl ChunkSource for Bare {
    fn grow(&self, min_len: usize, wanted_len: usize) -> Option<Grant> {
        self.0.grow(min_len, wanted_len)
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>) {
        // SAFETY: the caller's promise.
        unsafe { self.0.release(chunk) }
    }

    fn caller(&self) -> usize {
        self.0.caller()
    }
}

/// Runs `test` on each kind of heap, with and without advice, over a source that has this `resize`.
fn for_each_heap(resize: Option<Resize>, test: impl Fn(&Rig, &Supplier)) {
    for (seed, (kind, is_advised)) in (0..).zip(KINDS.map(|it| [(it, false), (it, true)]).concat())
    {
        let platform = is_advised.then(|| Platform::new(PAGE, Temper::default(), seed));
        let supplier = Supplier::new(AMPLE, platform.clone(), seed).lazy();
        let supplier = supplier.resizing(resize.unwrap_or(Resize::Move));
        let bare = Bare(supplier.clone());
        let source: AnySource = if resize.is_some() { &supplier } else { &bare };
        let advice = platform.as_ref().map(|it| it as AnyAdvice);
        println!("{kind:?}, advice: {is_advised}, {resize:?}");
        // SAFETY: the supplier puts each grant under the advice.
        let rig = unsafe { Rig::new(kind, advice, Some(source), None) };
        test(&rig, &supplier);
        rig.purge();
        assert_eq!((supplier.trade().held_bytes, rig.check()), (0, Ok(())));
    }
}

/// Asserts all that the heap says about itself, when `block` is all that it has live.
#[track_caller]
fn assert_reports(rig: &Rig, supplier: &Supplier, block: &Block) {
    rig.assert_sound();
    block.assert_intact();
    supplier.assert_guards();
    let (stats, trade, size) = (rig.stats(), supplier.trade(), block.size());
    assert_eq!(
        (stats.live_blocks, stats.live_bytes),
        (1, size.next_multiple_of(16))
    );
    assert_eq!(
        (stats.total_bytes, stats.source_chunks),
        (trade.held_bytes, trade.held_chunks)
    );
    assert_eq!(
        stats.live_bytes + stats.free_bytes + stats.metadata_bytes,
        stats.total_bytes
    );
    let last = block.start.map_addr(|addr| addr.saturating_add(size - 1));
    assert!(rig.owns(block.start) && rig.owns(last));

    let (chunks, home) = (rig.all_chunks(), supplier.chunk_at(block.addr()).unwrap());
    assert_eq!(chunks.len(), trade.held_chunks);
    let chunk = chunks.iter().find(|it| it.start == home.start).unwrap();
    assert!(chunk.is_sourced && chunk.total_bytes == home.len() && chunk.used_bytes >= size);
    assert_eq!(
        chunk.used_bytes + chunk.free_bytes + chunk.metadata_bytes,
        home.len()
    );

    let (first, end) = (block.addr() / PAGE, (block.addr() + size).div_ceil(PAGE));
    let is_covered = rig.all_pages().iter().any(|it| {
        it.state == PageState::Blocks
            && it.start / PAGE <= first
            && end <= it.start / PAGE + it.pages
    });
    assert!(is_covered, "{block:?} is not in {:?}", rig.all_pages());
}

#[test]
fn a_huge_block_gets_a_chunk_that_goes_back_when_it_is_freed() {
    for_each_heap(None, |rig, supplier| {
        for (size, align) in [(HUGE, 1), (HUGE + 1, 64), (9 * HUGE + 8, PAGE)] {
            let block = rig.try_take(aligned(size, align)).unwrap();
            assert_reports(rig, supplier, &block);
            assert!(supplier.trade().held_bytes < size + size / 64);
            assert_eq!(
                rig.all_chunks()[0].free_bytes,
                0,
                "the chunk is not its own"
            );
            let start = block.start;
            rig.free(block);
            assert!(!rig.owns(start));
            assert_eq!(
                (supplier.trade().held_bytes, rig.stats().total_bytes),
                (0, 0)
            );
        }
    });
}

#[test]
fn a_huge_block_that_is_aligned_past_a_page_stays_aligned_as_it_grows() {
    let supplier = lazy_supplier(AMPLE).resizing(Resize::Move);
    let rig = Rig::sourced(Kind::Locked, &supplier);
    let mut block = rig.try_take(aligned(HUGE, 2 * MIB)).unwrap();
    rig.resize(&mut block, 2 * HUGE);
    assert_reports(&rig, &supplier, &block);
    assert_eq!(supplier.trade().resize_requests, 0);
}

#[test]
fn a_huge_block_takes_a_free_run_that_fits_before_it_asks_the_source() {
    for kind in KINDS {
        let (supplier, region) = (lazy_supplier(AMPLE), Region::lazy(0, 2 * HUGE, 0));
        // SAFETY: there is no advice.
        let rig = unsafe { Rig::new(kind, None, Some(&supplier), Some(region)) };
        rig.take(HUGE);
        assert_eq!(supplier.trade().requests, 0);
    }
}

#[test]
fn a_huge_zeroed_block_is_zero_though_its_grant_is_not() {
    // Half of this supplier's grants are garbage.
    let supplier = Supplier::new(AMPLE, None, 0);
    for kind in [KINDS; 2].concat() {
        let rig = Rig::sourced(kind, &supplier);
        let block = rig.take_zeroed(HUGE + 24);
        block.assert_zero();
        assert_reports(&rig, &supplier, &block);
        rig.free(block);
    }
}

/// Takes a block through every change of size.
fn keeps_its_contents(resize: Option<Resize>) {
    for_each_heap(resize, |rig, supplier| {
        let mut block = rig.try_take(aligned(HUGE, PAGE)).unwrap().written();
        let is_offered = matches!(resize, Some(Resize::Move | Resize::InPlace));
        for size in [HUGE + MIB, HUGE + 2 * MIB, 3 * HUGE, HUGE, 20 * KIB + 8] {
            let has_moved = rig.resize(&mut block, size);
            assert_reports(rig, supplier, &block);
            assert!(!(has_moved && size >= HUGE && resize == Some(Resize::InPlace)));
            let trade = supplier.trade();
            let is_snug = trade.held_bytes < 2 * size.max(HUGE);
            assert!(is_snug || !is_offered, "{size} bytes keep {trade:?}");
            assert!(
                !is_offered || size < HUGE || trade.requests == 1,
                "it was copied"
            );
        }
        assert_eq!(supplier.trade().resizes > 0, is_offered);
        rig.free(block);
    });
}

#[test]
fn a_huge_block_grows_and_shrinks_with_a_chunk_that_moves() {
    keeps_its_contents(Some(Resize::Move));
}

#[test]
fn a_huge_block_grows_and_shrinks_with_a_chunk_that_stays() {
    keeps_its_contents(Some(Resize::InPlace));
}

#[test]
fn a_huge_block_grows_and_shrinks_when_the_source_refuses_to_resize() {
    keeps_its_contents(Some(Resize::Refuse));
}

#[test]
fn a_huge_block_grows_and_shrinks_when_the_source_has_no_resize() {
    keeps_its_contents(None);
}

#[test]
fn with_no_memory_to_be_had_a_huge_block_fails_to_grow_but_shrinks() {
    for_each_heap(Some(Resize::InPlace), |rig, supplier| {
        let mut block = rig.try_take(aligned(HUGE + MIB, PAGE)).unwrap().written();
        supplier.set_budget(0);
        assert_eq!(rig.try_resize(&mut block, 2 * HUGE), None);
        assert_reports(rig, supplier, &block);
        for size in [HUGE, HUGE - 16, 100] {
            assert!(!rig.resize(&mut block, size));
            assert_reports(rig, supplier, &block);
        }
        // What it has given up serves others, and is not taken for zeros.
        let rest = rig.take_zeroed(HUGE - MIB);
        rest.assert_zero();
        rig.free(rest);
        rig.free(block);
    });
}

/// Asserts that once a written block has shrunk, a purge leaves a heap with advice little else.
fn purge_takes_what_is_given_up(from: usize, to: usize) {
    for kind in KINDS {
        let platform = Platform::new(PAGE, Temper::default(), 0);
        let supplier = Supplier::new(AMPLE, Some(platform.clone()), 0).lazy();
        // SAFETY: the supplier puts each grant under the advice.
        let rig = unsafe { Rig::new(kind, Some(&platform), Some(&supplier), None) };
        let mut block = rig.take(from).written();
        rig.resize(&mut block, to);
        rig.purge();
        let kept = supplier.trade().held_bytes - platform.tally().volatile_pages * PAGE;
        assert!(kept < to + 2 * MIB, "{kind:?} keeps {kept} bytes for {to}");
        rig.free(block);
    }
}

#[test]
fn purge_takes_the_pages_of_a_huge_block_that_has_become_small() {
    purge_takes_what_is_given_up(HUGE, 20 * KIB);
}

#[test]
fn purge_takes_the_pages_of_a_huge_block_that_has_shrunk_to_under_half_with_no_resize() {
    purge_takes_what_is_given_up(2 * HUGE + 8 * MIB, HUGE);
}

#[test]
fn a_huge_block_that_grows_by_steps_seldom_troubles_the_source() {
    for_each_heap(Some(Resize::InPlace), |rig, supplier| {
        let mut block = rig.take(HUGE);
        (HUGE..8 * HUGE)
            .step_by(MIB)
            .for_each(|size| _ = rig.resize(&mut block, size));
        let trade = supplier.trade();
        assert!(
            trade.requests == 1 && trade.resize_requests <= 6,
            "{trade:?}"
        );
        rig.free(block);
    });
}

/// What a source that takes nothing back has granted, after a block of each size has come and gone.
fn taken_for(kind: Kind, lengthen_percent: u32, sizes: impl Iterator<Item = usize>) -> usize {
    let supplier = lazy_supplier(Terms {
        lengthen_percent,
        ..AMPLE
    })
    .taking_nothing_back();
    let rig = Rig::sourced(kind, &supplier);
    for size in sizes {
        rig.free(rig.take(size));
        rig.purge();
        rig.decay();
        rig.assert_sound();
    }
    let taken = supplier.trade().held_bytes;
    println!(
        "{kind:?}, {lengthen_percent}% lengthening: {} MiB",
        taken / MIB
    );
    taken
}

#[test]
fn a_source_that_takes_nothing_back_gives_once_for_twelve_rounds_of_64_mib() {
    for kind in KINDS {
        for lengthen_percent in [0, 100] {
            let sizes = std::iter::repeat_n(64 * MIB, 12);
            assert!(taken_for(kind, lengthen_percent, sizes) < 66 * MIB);
        }
    }
}

#[test]
fn a_source_that_lengthens_and_takes_nothing_back_gives_little_for_rising_sizes() {
    for kind in KINDS {
        let sizes = (64..76).map(|mib| mib * MIB);
        assert!(taken_for(kind, 100, sizes) < 2 * 75 * MIB);
    }
}

#[test]
fn a_source_that_takes_nothing_back_gives_little_for_rising_sizes() {
    for kind in KINDS {
        let terms = Terms {
            generous_percent: 100,
            ..AMPLE
        };
        let supplier = lazy_supplier(terms).taking_nothing_back();
        let rig = Rig::sourced(kind, &supplier);
        (64..76).for_each(|mib| rig.free(rig.take(mib * MIB)));
        let taken = supplier.trade().held_bytes / MIB;
        assert!(taken < 4 * 75, "{kind:?} took {taken} MiB");
    }
}

#[test]
fn a_block_that_is_a_few_bytes_short_of_huge_keeps_its_chunk() {
    for_each_heap(None, |rig, supplier| {
        let mut block = rig.take(HUGE);
        assert!(!rig.resize(&mut block, HUGE - 15));
        assert_reports(rig, supplier, &block);
        rig.free(block);
        assert_eq!(supplier.trade().held_bytes, 0);
    });
}

/// A source that wants a reserve.
struct Reserving(Bare);

// SAFETY: the supplier does the work.
unsafe impl ChunkSource for Reserving {
    fn grow(&self, min_len: usize, wanted_len: usize) -> Option<Grant> {
        self.0.grow(min_len, wanted_len)
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>) {
        // SAFETY: the caller's promise.
        unsafe { self.0.release(chunk) }
    }

    fn caller(&self) -> usize {
        self.0.caller()
    }

    fn reserve_bytes(&self) -> usize {
        16 * KIB
    }
}

#[test]
fn a_source_has_its_reserve_though_the_first_block_is_huge() {
    let source = Reserving(Bare(lazy_supplier(AMPLE)));
    let rig = Rig::sourced(Kind::Locked, &source);
    rig.take(HUGE);
    assert_eq!(rig.stats().live_bytes, HUGE + 16 * KIB);
}
