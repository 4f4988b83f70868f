//! Pools, and collections in pools and heaps.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fmt;
use std::ptr::NonNull;

use runheap::{AllocError, Heap, HeapCell, LockedHeap, Pool, PoolSizes, SiteTable};

const HEADER: usize = 2 * size_of::<usize>();

fn heap(bytes: usize) -> LockedHeap {
    let heap = LockedHeap::empty();
    heap.lock()
        .init_from_slice(Box::leak(Box::new_uninit_slice(bytes)));
    heap
}

fn small(heap: &LockedHeap) -> Pool<'_, LockedHeap> {
    Pool::with_sizes(heap, PoolSizes::new().first_block(100).max_block(8192)).unwrap()
}

fn take<H: GlobalAlloc>(pool: &Pool<'_, H>, size: usize) -> NonNull<u8> {
    let layout = Layout::from_size_align(size, 1).unwrap();
    pool.allocate(layout).unwrap()
}

fn lengths<H: GlobalAlloc>(pool: &Pool<'_, H>) -> Vec<usize> {
    pool.blocks().map(|block| block.len()).collect()
}

#[test]
fn blocks_start_at_512_and_grow_by_half_up_to_the_cap() {
    let heap = heap(1 << 20);
    let pool = small(&heap);
    assert_eq!(pool.alloc_str("hello").unwrap(), "hello");
    assert_eq!(pool.stats().remaining_bytes, 512 - HEADER - 8);
    while pool.stats().blocks < 9 {
        take(&pool, 24);
    }
    let expected = [512, 768, 1152, 1728, 2592, 3888, 5832, 8192, 8192];
    assert_eq!(lengths(&pool), expected);
    assert_eq!(pool.stats().reserved_bytes, expected.iter().sum());
    drop(pool);
    assert_eq!(heap.stats().live_bytes, 0);
}

#[test]
fn an_exact_fit_needs_no_new_block() {
    let heap = heap(1 << 16);
    let pool = small(&heap);
    take(&pool, 512 - HEADER);
    pool.alloc(()).unwrap();
    let empty = pool.allocate(Layout::from_size_align(0, 1 << 20).unwrap());
    assert!(empty.unwrap().addr().get().is_multiple_of(1 << 20));
    assert_eq!((pool.stats().blocks, pool.stats().remaining_bytes), (1, 0));
}

#[test]
fn a_big_request_has_its_own_block_and_no_say_in_growth() {
    let heap = heap(1 << 16);
    let mut pool = small(&heap);
    let big = take(&pool, 5000);
    assert_eq!(pool.stats().remaining_bytes, 512 - HEADER);
    take(&pool, 600);
    assert_eq!(lengths(&pool), [512, 768, 5000 + HEADER]);
    assert_eq!(pool.stats().used_bytes, 5600);
    assert!(pool.contains(big.as_ptr()) && !pool.contains(&heap));
    pool.reset();
    assert_eq!(lengths(&pool), [512, 768]);
    assert!(!pool.contains(big.as_ptr()));
}

#[test]
fn a_loop_of_resets_stops_growing_and_can_shrink() {
    let heap = heap(1 << 20);
    let mut pool = small(&heap);
    let mut calls = Vec::new();
    for _ in 0..20 {
        for size in [3000, 8, 700, 4000, 100, 3999] {
            take(&pool, size);
        }
        pool.reset();
        assert_eq!(pool.stats().used_bytes, 0);
        calls.push(heap.stats().allocations);
    }
    assert_eq!(calls[0], calls[19]);
    pool.reset_and_shrink();
    assert_eq!((lengths(&pool), heap.stats().live_bytes), (vec![512], 512));
}

#[test]
fn random_requests_are_aligned_apart_and_zeroed_if_asked() {
    let heap = heap(32 << 20);
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let sizes = PoolSizes::new()
            .first_block(rng.usize(..20_000))
            .max_block(rng.usize(..20_000));
        let mut pool = Pool::with_sizes(&heap, sizes).unwrap();
        for round in 0..4 {
            let mut live = Vec::new();
            for fill in 1..=200u8 {
                let (bits, align) = (rng.u32(..15), 1 << rng.u32(..13).saturating_sub(3));
                let layout = Layout::from_size_align(rng.usize(..1 << bits), align).unwrap();
                let start = pool.allocate_zeroed(layout).unwrap().as_ptr();
                assert!(start.addr().is_multiple_of(align));
                assert!(layout.size() == 0 || pool.contains(start));
                // SAFETY: the bytes are new and initialised, and are not used after the reset.
                let bytes = unsafe { std::slice::from_raw_parts_mut(start, layout.size()) };
                assert!(bytes.iter().all(|&byte| byte == 0));
                bytes.fill(fill);
                live.push((bytes, fill));
            }
            assert!(
                live.iter()
                    .all(|(bytes, fill)| bytes.iter().all(|b| b == fill))
            );
            let stats = pool.stats();
            assert!(stats.used_bytes >= live.iter().map(|(bytes, _)| bytes.len()).sum());
            assert!(stats.used_bytes + stats.remaining_bytes <= stats.reserved_bytes);
            match round {
                1 => pool.reset_and_shrink(),
                _ => pool.reset(),
            }
        }
    }
    assert_eq!((heap.stats().live_bytes, heap.check()), (0, Ok(())));
}

#[test]
fn what_cannot_be_met_fails_and_leaves_the_pool_usable() {
    let heap = HeapCell::new(Heap::from_slice(Box::leak(Box::new_uninit_slice(4096))));
    let sizes = PoolSizes::new().first_block(usize::MAX);
    assert_eq!(
        Pool::with_sizes(&heap, sizes).err(),
        Some(AllocError::NoRoom)
    );
    let sizes = PoolSizes::new().first_block(0).max_block(usize::MAX);
    let pool = Pool::with_sizes(&heap, sizes).unwrap();
    let top = isize::MAX as usize;
    for (size, align) in [(top, 1), (top - 15, 16), (top / 2, 8), (1, top / 2 + 1)] {
        let layout = Layout::from_size_align(size, align).unwrap();
        assert_eq!(pool.allocate(layout), Err(AllocError::NoRoom));
    }
    assert!(pool.alloc_slice_with(usize::MAX, |_| 0u64).is_err());
    assert!(pool.alloc_fmt(format_args!("{:5000}", 1)).is_err());
    drop(pool);

    let pool = Pool::with_sizes(&heap, sizes).unwrap();
    while pool.alloc([7u8; 64]).is_ok() {}
    assert!(pool.stats().used_bytes > 3000);
}

#[test]
fn a_format_runs_once_and_may_use_the_pool() {
    struct Busy<'a>(&'a Pool<'a, System>, Cell<u32>);
    impl fmt::Display for Busy<'_> {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            self.1.set(self.1.get() + 1);
            (0..5000).try_for_each(|n| f.write_str(self.0.alloc_fmt(format_args!("{n}é"))?))
        }
    }
    let pool = Pool::new(&System).unwrap();
    assert_eq!(
        pool.alloc_fmt(format_args!("{}{:03}", "a", 7)).unwrap(),
        "a007"
    );
    assert_eq!(pool.stats().used_bytes, 8);

    let busy = Busy(&pool, Cell::new(0));
    let expected: String = (0..5000).map(|n| format!("{n}é")).collect();
    assert_eq!(*pool.alloc_fmt(format_args!("{busy}")).unwrap(), expected);
    assert_eq!(busy.1.get(), 1);
    assert!(pool.stats().used_bytes < 5000 * 8 + 4 * expected.len());
}

#[test]
fn a_slice_may_be_made_from_the_same_pool() {
    let pool = Pool::new(&System).unwrap();
    let row = |len| pool.alloc_slice(&[len as u16; 300][..len]).unwrap();
    let rows = pool.alloc_slice_with(300, row).unwrap();
    assert!((0..300).all(|len| *rows[len] == *vec![len as u16; len]));
}

#[test]
fn a_trace_has_bytes_by_line_and_says_what_did_not_fit() {
    let pool = Pool::new(&System).unwrap().traced(SiteTable::<2>::new());
    let line = line!();
    for _ in 0..10 {
        pool.alloc(0u32).unwrap();
        pool.alloc_str("seventeen letters").unwrap();
        pool.alloc([0u8; 40]).unwrap();
    }
    let sites = pool.trace().sites();
    let rows: Vec<_> = sites
        .map(|row| (row.site.line() - line, row.requests, row.bytes))
        .collect();
    assert_eq!(rows, [(3, 10, 240), (2, 10, 80)]);
    assert_eq!(pool.trace().unattributed_bytes(), 400);
}

#[test]
#[cfg(feature = "checked")]
fn a_reset_poisons_every_block_that_it_keeps() {
    let mut pool = Pool::new(&System).unwrap();
    let places = [(); 4].map(|()| std::ptr::from_mut(pool.alloc([0u8; 3000]).unwrap()));
    pool.reset();
    for place in places {
        // SAFETY: the pool still has these blocks, and nothing else uses them.
        assert_eq!(unsafe { *place }, [0x2a; 3000]);
    }
}

#[cfg(feature = "allocator-api2")]
mod collections {
    use allocator_api2::alloc::Allocator;
    use allocator_api2::{boxed::Box, vec::Vec};

    use super::*;

    fn exercise(allocator: impl Allocator + Copy) {
        let (mut up, mut other) = (Vec::new_in(allocator), Vec::new_in(allocator));
        for n in 0..5000u32 {
            up.push(n);
            other.push(Box::new_in(n as u8, allocator));
        }
        up.truncate(10);
        up.shrink_to_fit();
        assert!(up.iter().copied().eq(0..10));
        assert!(other.iter().zip(0..).all(|(byte, n)| **byte == n as u8));

        let mut old = Layout::new::<()>();
        let mut block = allocator.allocate(old).unwrap().cast::<u8>();
        for (size, align) in [(9, 1), (40, 256), (9000, 8), (24, 4096), (0, 2)] {
            let new = Layout::from_size_align(size, align).unwrap();
            // SAFETY: the block is live, of layout `old`, and each byte is written before it is read.
            unsafe {
                block.write_bytes(7, old.size());
                let resized = match size > old.size() {
                    true => allocator.grow_zeroed(block, old, new),
                    false => allocator.shrink(block, old, new),
                };
                let bytes = resized.unwrap().as_ref();
                assert!(bytes.as_ptr().addr().is_multiple_of(align));
                assert!((0..size).all(|at| bytes[at] == if at < old.size() { 7 } else { 0 }));
                (block, old) = (resized.unwrap().cast(), new);
            }
        }
    }

    #[test]
    fn vec_and_box_work_in_pools_and_heaps() {
        let heap = heap(4 << 20);
        exercise(&heap);
        exercise(runheap::HeapRef(&heap));
        exercise(&small(&heap));
        assert_eq!((heap.stats().live_bytes, heap.check()), (0, Ok(())));
        let cell = HeapCell::new(std::mem::take(&mut *heap.lock()));
        exercise(&cell);
        assert_eq!(cell.into_inner().used(), 0);
    }

    #[test]
    fn the_latest_vec_grows_in_place_is_traced_to_its_line_and_gives_its_bytes_back() {
        let pool = Pool::new(&System).unwrap().traced(SiteTable::<4>::new());
        let (mut bytes, line) = (Vec::new_in(pool.here()), line!());
        (0..4096).for_each(|n| bytes.push(n as u8));
        assert_eq!(pool.stats().used_bytes, 4096);
        let row = pool.trace().sites().next().unwrap();
        assert_eq!((row.site.line(), row.bytes), (line, 4096));
        drop(bytes);
        assert_eq!(pool.stats().used_bytes, 0);
    }
}

#[test]
#[cfg(feature = "allocator-api2-02")]
fn a_hashbrown_map_can_live_in_a_pool() {
    let pool = Pool::new(&System).unwrap();
    let mut squares = hashbrown::HashMap::new_in(&pool);
    squares.extend((0..1000u32).map(|n| (n, n * n)));
    assert_eq!(squares[&31], 961);
    assert!(pool.contains(&squares[&31]));
}
