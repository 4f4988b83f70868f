//! Physical frames.
#![expect(
    clippy::single_range_in_vec_init,
    reason = "a memory map is a list of ranges"
)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{iter, thread};

use runheap::frames::{FrameError, FrameMap, Request, SharedFrames, map_bytes};
use runheap::{LockedHeap, NoAdvice, Refused, Spin};
use runheap_model::for_seeds;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

fn memory(bytes: usize) -> &'static mut [MaybeUninit<u8>] {
    Box::leak(Box::new_uninit_slice(bytes))
}

/// With no more memory than `map_bytes` asks for.
fn map_of(ranges: &[Range<u64>]) -> FrameMap<'static> {
    let ram_bytes = ranges.iter().map(|it| it.end - it.start).sum();
    let mut map = FrameMap::new(&mut memory(map_bytes(ram_bytes, ranges.len()) + 1)[1..]);
    // SAFETY: nothing touches these frames.
    unsafe { map.add_all(ranges.iter().cloned()) }.unwrap();
    map
}

#[test]
fn it_agrees_with_its_shadow() {
    for_seeds(60, |rng| {
        runheap_model::frames::run(400, |bound| rng.u64(..bound));
    });
}

#[test]
fn a_tebibyte_in_any_ranges_takes_1_1_bits_a_frame_and_every_frame_is_there() {
    assert!(map_bytes(1 << 40, 1) as f64 * 8.0 / (1 << 28) as f64 <= 1.1);
    assert!(map_bytes(0, 101) - map_bytes(0, 1) <= 100 * 2355);
    // Each short range reaches into two sections.
    let short = (1..50).map(|at| (at << 42) - 4097..(at << 42) + 4097);
    let halves = [0x1800..0x3000, 0..0x1800];
    let ranges: Vec<_> = (short.rev().chain(halves).chain([GIB..GIB + (1 << 40)])).collect();
    let mut map = map_of(&ranges);
    let stats = map.stats();
    assert_eq!(
        (stats.free_frames, stats.free_huge_frames),
        ((1 << 28) + 98 + 3, 1024)
    );
    assert_eq!(map.allocate(Request::bytes(1 << 40)), Ok(GIB));
    assert_eq!(
        iter::from_fn(|| map.allocate(Request::FRAME).ok()).count(),
        101
    );
    assert_eq!(map.check(), Ok(()));
}

#[test]
fn frames_that_were_all_taken_and_freed_merge_again() {
    let mut map = map_of(&[MIB..512 * MIB]);
    let before = map.stats();
    let mut frames = Vec::from_iter(iter::from_fn(|| map.allocate(Request::FRAME).ok()));
    assert!(frames.is_sorted_by(|a, b| a > b));
    fastrand::Rng::with_seed(1).shuffle(&mut frames);
    for frame in frames {
        // SAFETY: nothing uses it.
        unsafe { map.free(frame, 1) }.unwrap();
    }
    assert_eq!(map.stats(), before);
    assert_eq!(map.allocate(Request::bytes(511 * MIB)), Ok(MIB));
}

#[test]
fn large_frames_come_from_the_section_in_use_while_it_has_any() {
    let mut map = map_of(&[8 << 30..9 << 30]);
    let large = Request::frames(512).aligned(2 << 20);
    let taken: Vec<_> = (0..257).map(|_| map.allocate(large).unwrap()).collect();
    // SAFETY: nothing uses it.
    unsafe { map.free(taken[0], 512) }.unwrap();
    assert_eq!(map.allocate(large).unwrap().abs_diff(taken[256]), 2 << 20);
}

#[test]
fn no_request_is_too_wild() {
    let mut map = map_of(&[0..64 * MIB, u64::MAX - GIB..u64::MAX]);
    let before = map.stats();
    for (request, error) in [
        (Request::frames(0), FrameError::Malformed),
        (Request::FRAME.aligned(0), FrameError::Malformed),
        (Request::FRAME.aligned(3 << 12), FrameError::Malformed),
        (Request::frames(u64::MAX), FrameError::NoRoom),
        (
            Request::bytes(u64::MAX).aligned(1 << 63),
            FrameError::NoRoom,
        ),
        (Request::FRAME.below(4095), FrameError::NoRoom),
    ] {
        assert_eq!(map.allocate(request), Err(error));
        assert!(FrameMap::new(&mut []).allocate(request).is_err());
    }
    // SAFETY: nothing touches these frames.
    unsafe {
        assert_eq!(map.free(0, u64::MAX), Err(FrameError::NotOwned));
        assert_eq!(map.add(0..u64::MAX), Err(FrameError::MapFull));
    }
    assert_eq!(map.move_to(memory(2000)), Err(FrameError::MapFull));
    assert!(map.take_region(1).is_none());
    assert_eq!(map.stats(), before);
    assert_eq!(map.allocate(Request::FRAME.aligned(1 << 63)), Ok(0));
    assert_eq!(map_bytes(u64::MAX, usize::MAX), usize::MAX);
}

#[test]
fn the_audit_finds_a_stray_write_to_the_map() {
    let memory = memory(map_bytes(64 * MIB, 1)).as_mut_ptr_range();
    // SAFETY: the write stands for a stray one, and is to a word of the first section's bits.
    unsafe {
        let len = memory.end.offset_from_unsigned(memory.start);
        let mut map = FrameMap::new(std::slice::from_raw_parts_mut(memory.start, len));
        map.add(0..64 * MIB).unwrap();
        memory.start.add(100).cast::<u8>().write_volatile(0);
        assert_eq!(map.check().unwrap_err().invariant, "Counted");
    }
}

#[test]
fn free_large_frames_are_reported_once_until_they_are_used_again() {
    let mut map = map_of(&[MIB..70 * MIB]);
    let report = |map: &mut FrameMap<'_>, most: usize| {
        let mut seen = Vec::new();
        let bytes = map.report_free(|range| {
            (seen.len() < most)
                .then(|| seen.push(range.start / MIB..range.end / MIB))
                .ok_or(Refused)
        });
        assert_eq!(bytes, seen.iter().map(|it| (it.end - it.start) * MIB).sum());
        seen
    };
    map.allocate_at(11 * MIB, 1).unwrap();
    assert_eq!(report(&mut map, 1), [2..10]);
    assert_eq!(report(&mut map, 9), [12..32, 32..64, 64..70]);
    assert_eq!(report(&mut map, 9), []);
    let frame = map.allocate(Request::FRAME).unwrap();
    // SAFETY: nothing uses it.
    unsafe { map.free(frame, 1) }.unwrap();
    assert_eq!(
        (map.stats().reported_large_frames, map.check()),
        (32, Ok(()))
    );
    assert_eq!(report(&mut map, 9), [68..70]);
}

#[test]
fn a_double_free_is_refused_while_its_frame_is_being_reported() {
    let frames = SharedFrames::<Spin>::new(|| 0);
    frames.init(map_of(&[0..64 * MIB])).unwrap();
    let bytes = frames.report_free(|range| {
        for count in [1, 100, 8192] {
            // SAFETY: nothing touches these frames.
            let freed = unsafe { frames.free(range.start, count) };
            assert_eq!(freed, Err(FrameError::AlreadyFree));
        }
        frames.check().map_err(|_| Refused)
    });
    assert_eq!((bytes, frames.check()), (64 * MIB, Ok(())));
}

#[test]
fn unaligned_ranges_that_were_reserved_come_back_whole() {
    let mut map = map_of(&[0..64 * MIB]);
    map.move_to(memory(map_bytes(64 * MIB, 21))).unwrap();
    let before = map.stats();
    let ranges = (1..=20).map(|at| at * MIB + 0x10..at * MIB + 0x2f00);
    ranges.clone().for_each(|range| map.reserve(range).unwrap());
    assert_eq!(map.stats().free_frames, before.free_frames - 60);
    // SAFETY: nothing touches these frames.
    unsafe { map.add_all(ranges) }.unwrap();
    assert_eq!(map.stats(), before);
}

#[test]
fn a_heap_grows_from_a_map_that_was_made_in_place_and_gives_all_back() {
    static FRAMES: SharedFrames<'static> = SharedFrames::new(|| 0);
    static HEAP: LockedHeap<Spin, NoAdvice, &SharedFrames<'static>> =
        LockedHeap::with_source(&FRAMES);

    let base = 4 * GIB;
    let ram = Box::leak(vec![0_u8; 41 << 20].into_boxed_slice());
    let skipped = ram.as_ptr().align_offset(4096);
    let ram = ram[skipped..].as_mut_ptr();
    let offset = ram.expose_provenance().wrapping_sub(base as usize);
    let ranges = [base + 9 * MIB..base + 40 * MIB, base..base + 9 * MIB];
    let reserved = [base + 39 * MIB + 1..base + 41 * MIB];
    // SAFETY: the ranges are the leaked memory, at that offset.
    let map = unsafe { FrameMap::in_place(ranges, &reserved, offset) }.unwrap();
    FRAMES.init(map).unwrap();
    assert_eq!(FRAMES.init(FrameMap::empty()), Err(FrameError::InUse));
    let before = FRAMES.stats();
    assert_eq!(before.total_frames, 39 * 256);
    assert!((1..10).contains(&(before.total_frames - before.free_frames)));

    let layout = Layout::from_size_align(100_000, 8).unwrap();
    let blocks = Vec::from_iter(iter::from_fn(|| HEAP.allocate(layout).ok()));
    assert!(blocks.len() > 350, "{}", blocks.len());
    for block in blocks {
        // SAFETY: it is a live block, with its own layout.
        unsafe {
            block.write_bytes(0xff, layout.size());
            HEAP.dealloc(block.as_ptr(), layout);
        }
    }
    HEAP.purge();
    assert_eq!((FRAMES.stats(), FRAMES.check()), (before, Ok(())));
    // SAFETY: that is the reserved part of the leaked memory.
    let untouched = unsafe { std::slice::from_raw_parts(ram.add(39 << 20), 1 << 20) };
    assert!(untouched.iter().all(|&byte| byte == 0));
}

#[test]
fn threads_never_hold_one_frame_nor_are_refused_one_that_is_free() {
    const THREADS: usize = 4;
    const COUNT: usize = 80 * 256;
    thread_local!(static CPU: Cell<usize> = const { Cell::new(0) });
    let frames = SharedFrames::<Spin>::new(|| CPU.get());
    let mut map = map_of(&[0..COUNT as u64 * 4096]);
    map.move_to(memory(map_bytes(GIB, 8))).unwrap();
    frames.init(map).unwrap();
    let (before, held) = (
        frames.stats(),
        Vec::from_iter((0..COUNT).map(|_| AtomicBool::new(false))),
    );
    let mark = |address: u64, count: u64, is_held| {
        let run = &held[address as usize / 4096..][..count as usize];
        assert!(run.iter().all(|it| it.swap(is_held, Relaxed) != is_held));
    };

    let work = |cpu: usize| {
        CPU.set(cpu);
        let mut rng = fastrand::Rng::with_seed(cpu as u64);
        for round in 0..6 {
            // Together they may hold every frame, and no more.
            let (mut runs, mut left) = (Vec::new(), (COUNT / THREADS) as u64);
            while left > 0 {
                let count = left.min([1, 1, 1, 1, 1, 1, 8, rng.u64(1..700)][rng.usize(..8)]);
                match frames.allocate(Request::frames(count)) {
                    Ok(address) => runs.push((address, count)),
                    Err(_) if count > 1 => continue,
                    Err(error) => panic!("{error}"),
                }
                mark(runs[runs.len() - 1].0, count, true);
                left -= count;
            }
            // The table changes while the others use it.
            let far = (100 - 4 * round - cpu as u64) * GIB;
            // SAFETY: half a frame adds none.
            unsafe { frames.add(far..far + 2048) }.unwrap();
            frames.reserve(far..far + 2048).unwrap();
            assert_eq!(frames.check(), Ok(()));
            rng.shuffle(&mut runs);
            for (address, count) in runs {
                mark(address, count, false);
                // SAFETY: nothing uses them.
                unsafe { frames.free(address, count) }.unwrap();
            }
        }
    };
    thread::scope(|scope| (0..THREADS).for_each(|cpu| drop(scope.spawn(move || work(cpu)))));
    assert_eq!((frames.stats(), frames.check()), (before, Ok(())));
}
