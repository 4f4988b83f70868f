//! Chunks that come from a source, and go back to it.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::{Cell, OnceCell};
use std::ptr::NonNull;

use runheap::{AllocError, ChunkSource, Grant, LockedHeap, NoAdvice, PurgePolicy, Source, Spin};
use runheap_model::{KIB, MIB, Platform, Shadow, Supplier, Temper, Terms, for_seeds, log_uniform};

use crate::fixture::{aligned, layout};

type Growing<S = Supplier> = LockedHeap<Spin, NoAdvice, S>;

fn growing(terms: Terms) -> (Growing, Supplier) {
    let supplier = Supplier::new(terms, None, 0);
    (Growing::with_source(supplier.clone()), supplier)
}

fn take(heap: &Growing<impl Source>, shadow: &mut Shadow, layout: Layout) {
    // SAFETY: the block is live until `free` removes it.
    unsafe { shadow.insert(heap.allocate(layout).unwrap(), layout) };
}

fn free(heap: &Growing<impl Source>, shadow: &mut Shadow, age: usize) {
    let block = shadow.remove(age).unwrap();
    // SAFETY: the block was live, with this layout.
    unsafe { heap.dealloc(block.start.as_ptr(), block.layout) };
}

#[test]
fn one_call_to_the_source_meets_any_request() {
    for_seeds(200, |rng| {
        let (heap, supplier) = growing(Terms::LEAST);
        let layout = aligned(log_uniform(rng, MIB), 1 << rng.u32(..18));
        take(&heap, &mut Shadow::default(), layout);
        assert_eq!(supplier.trade().requests, 1);
    });
}

/// A table that was cut from the grant would go back, be purged at once, and then be refused.
#[test]
fn the_cache_never_takes_the_room_that_was_granted_for_a_request() {
    for_seeds(40, |rng| {
        let temper = Temper {
            refuse_purge_percent: 0,
            refuse_refault_percent: 100,
            zero_percent: 0,
            protect: false,
        };
        let platform = Platform::new(4 * KIB, temper, 0);
        let supplier = Supplier::new(Terms::LEAST, Some(platform.clone()), rng.u64(..));
        // SAFETY: the supplier has the platform govern its grants.
        let heap = unsafe { LockedHeap::<Spin, _, _>::with_parts(&platform, supplier.clone()) };
        heap.set_purge_policy(PurgePolicy::DEFAULT.floor_bytes(0).dirty_percent(0));
        let (size, by_realloc) = (rng.usize(5 * KIB..12 * KIB), rng.bool());
        for _ in 0..40 {
            let small = heap.allocate(layout(8)).unwrap();
            let before = supplier.trade().requests;
            // SAFETY: the small block is live, with this layout.
            let block = unsafe {
                match by_realloc {
                    true => heap.realloc(small.as_ptr(), layout(8), size),
                    false => heap.alloc(layout(size)),
                }
            };
            let grants = supplier.trade().requests - before;
            assert!(grants <= 1);
            assert!(grants == 0 || !block.is_null());
        }
    });
}

#[test]
fn a_heap_asks_for_more_each_time_and_so_asks_seldom() {
    let (heap, supplier) = growing(Terms {
        generous_percent: 100,
        ..Terms::LEAST
    });
    while heap.stats().live_bytes < 16 * MIB {
        heap.allocate(layout(1000)).unwrap();
    }
    assert!(supplier.trade().requests <= 16);
}

#[test]
fn a_refusal_fails_the_request_and_nothing_else() {
    let (heap, supplier) = growing(Terms {
        budget: 100 * KIB,
        ..Terms::LEAST
    });
    let shadow = &mut Shadow::default();
    take(&heap, shadow, layout(60 * KIB));
    assert_eq!(heap.allocate(layout(60 * KIB)), Err(AllocError::NoRoom));
    assert_eq!((supplier.trade().requests, heap.stats().failures), (2, 1));
    take(&heap, shadow, layout(30 * KIB));
    shadow.assert_intact();
}

#[test]
fn empty_chunks_go_back_less_one_spare() {
    let (heap, supplier) = growing(Terms::LEAST);
    let shadow = &mut Shadow::default();
    (0..10).for_each(|_| take(&heap, shadow, layout(100 * KIB)));
    for live in (0..10).rev() {
        free(&heap, shadow, 3);
        assert_eq!(supplier.trade().held_chunks, live + 1);
    }
    for _ in 0..100 {
        take(&heap, shadow, layout(100 * KIB));
        free(&heap, shadow, 0);
    }
    let trade = supplier.trade();
    assert_eq!(trade.requests, 10);
    assert_eq!(
        (heap.purge(), supplier.trade().held_chunks),
        (trade.held_bytes, 0)
    );
}

#[test]
fn chunks_that_held_small_blocks_go_back_when_the_heap_is_idle() {
    let (heap, supplier) = growing(Terms {
        generous_percent: 100,
        ..Terms::LEAST
    });
    let (shadow, mut rng) = (&mut Shadow::default(), fastrand::Rng::with_seed(0));
    (0..20_000).for_each(|_| take(&heap, shadow, layout(rng.usize(1..1000))));
    (0..20_000).for_each(|_| free(&heap, shadow, rng.usize(..)));
    (0..4).for_each(|_| _ = heap.decay());
    assert_eq!(supplier.trade().held_chunks, 1);
}

#[test]
fn one_block_can_span_grants_that_lengthen() {
    let (heap, supplier) = growing(Terms {
        lengthen_percent: 100,
        ..Terms::LEAST
    });
    let shadow = &mut Shadow::default();
    (0..10).for_each(|_| take(&heap, shadow, layout(100 * KIB)));
    (0..10).for_each(|_| free(&heap, shadow, 0));
    let requests = supplier.trade().requests;
    take(&heap, shadow, layout(1000 * KIB));
    assert_eq!(
        (supplier.trade().requests, heap.stats().source_chunks),
        (requests, 1)
    );
}

const TWELVE_MIB: Terms = Terms {
    budget: 12 * MIB,
    ..Terms::LEAST
};

fn advised(terms: Terms) -> LockedHeap<Spin, Platform, Supplier> {
    let platform = Platform::new(4 * KIB, Temper::default(), 0);
    // SAFETY: the source puts each grant under this advice.
    unsafe { LockedHeap::with_parts(platform.clone(), Supplier::new(terms, Some(platform), 0)) }
}

#[test]
fn a_spare_chunk_with_no_dirty_page_makes_way_for_a_larger_one() {
    let heap = advised(TWELVE_MIB);
    let block = heap.allocate(layout(7 * MIB)).unwrap();
    // SAFETY: the block is live, with this layout.
    unsafe { heap.dealloc(block.as_ptr(), layout(7 * MIB)) };
    assert_eq!(heap.stats().pages.dirty_pages, 0);
    assert!(heap.allocate(layout(9 * MIB)).is_ok());
}

#[test]
fn buffers_make_way_for_a_block_that_is_larger_than_the_heap() {
    let (heap, _) = growing(TWELVE_MIB);
    let mut buffer = heap.purgeable(7 * MIB).unwrap();
    drop(buffer.pin().unwrap());
    assert!(heap.allocate(layout(isize::MAX as usize)).is_err());
    assert!(buffer.pin_if_survived().is_some());
    assert!(heap.allocate(layout(9 * MIB)).is_ok());
}

#[test]
fn the_source_is_asked_again_when_a_buffer_leaves_nothing_idle_to_give_back() {
    let heap = advised(TWELVE_MIB);
    heap.allocate(layout(4 * MIB)).unwrap();
    let mut buffer = heap.purgeable(4 * MIB).unwrap();
    drop(buffer.pin().unwrap());
    assert!(heap.allocate(layout(6 * MIB)).is_ok());
}

#[test]
fn allocate_resident_never_grows() {
    let (heap, supplier) = growing(Terms::LEAST);
    assert_eq!(heap.allocate_resident(layout(1)), Err(AllocError::NoRoom));
    assert_eq!(supplier.trade().requests, 0);
}

#[test]
fn thousands_of_chunks_come_and_go() {
    let (heap, supplier) = growing(Terms {
        budget: 128 * MIB,
        ..Terms::LEAST
    });
    let (shadow, mut rng) = (&mut Shadow::default(), fastrand::Rng::with_seed(0));
    (0..3000).for_each(|_| take(&heap, shadow, layout(17 * KIB)));
    assert_eq!((heap.stats().source_chunks, heap.check()), (3000, Ok(())));
    for _ in 0..3000 {
        (0..2).for_each(|_| free(&heap, shadow, rng.usize(..)));
        (0..2).for_each(|_| take(&heap, shadow, layout(17 * KIB)));
    }
    assert_eq!(heap.check(), Ok(()));
    (0..3000).for_each(|_| free(&heap, shadow, rng.usize(..)));
    assert_eq!((supplier.trade().held_chunks, heap.check()), (1, Ok(())));
}

/// A source that uses its own heap in both directions, as one that maps pages does.
struct Mapper {
    supplier: Supplier,
    heap: OnceCell<&'static Growing<&'static Mapper>>,
    /// The bytes that each nested request asks for.
    table: usize,
    reserve: usize,
    inside: Cell<bool>,
    /// Nested requests that were served, and that were refused.
    outcomes: Cell<(usize, usize)>,
}

impl Mapper {
    fn with_heap(table: usize, reserve: usize) -> (&'static Self, &'static Growing<&'static Self>) {
        let mapper: &Self = Box::leak(Box::new(Self {
            supplier: Supplier::new(Terms::LEAST, None, 0),
            heap: OnceCell::new(),
            table,
            reserve,
            inside: Cell::new(false),
            outcomes: Cell::new((0, 0)),
        }));
        let heap = Box::leak(Box::new(Growing::with_source(mapper)));
        (mapper, mapper.heap.get_or_init(|| heap))
    }

    fn use_heap(&self) -> bool {
        assert!(
            !self.inside.replace(true),
            "the heap called its source from inside its source"
        );
        let heap = self.heap.get().unwrap();
        let table = heap.allocate(layout(self.table));
        if let Ok(table) = table {
            // SAFETY: the block is live, with this layout.
            unsafe { heap.dealloc(table.as_ptr(), layout(self.table)) };
        }
        self.inside.set(false);
        table.is_ok()
    }
}

// SAFETY: the grants are the supplier's.
unsafe impl ChunkSource for Mapper {
    fn grow(&self, min_len: usize, wanted_len: usize) -> Option<Grant> {
        let (served, refused) = self.outcomes.get();
        self.outcomes.set(if self.use_heap() {
            (served + 1, refused)
        } else {
            (served, refused + 1)
        });
        self.supplier.grow(min_len, wanted_len)
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>) {
        self.use_heap();
        // SAFETY: the caller's promise.
        unsafe { self.supplier.release(chunk) }
    }

    fn caller(&self) -> usize {
        0
    }

    fn reserve_bytes(&self) -> usize {
        self.reserve
    }
}

/// Grows a full heap 20 times over a `Mapper`, then empties it. Returns what became of the nested
/// requests.
fn nested_outcomes(rng: &mut fastrand::Rng, with_reserve: bool) -> (usize, usize) {
    let table = 1 + log_uniform(rng, 256 * KIB);
    let (mapper, heap) = Mapper::with_heap(table, if with_reserve { table } else { 0 });
    let shadow = &mut Shadow::default();
    while mapper.supplier.trade().requests < 20 {
        let size = log_uniform(rng, MIB);
        take(heap, shadow, aligned(size, 1 << rng.u32(..13)));
        // This leaves no byte free, in a run, a slab or the cache.
        heap.purge();
        loop {
            let layout = layout(heap.stats().largest_free_bytes);
            let Ok(block) = heap.allocate_resident(layout) else {
                break;
            };
            // SAFETY: the block is live until `free` removes it.
            unsafe { shadow.insert(block, layout) };
        }
    }
    (0..shadow.len()).for_each(|_| free(heap, shadow, 0));
    // A request that is nested in the first purge can leave a cache behind.
    (0..2).for_each(|_| _ = heap.purge());
    assert_eq!(heap.check(), Ok(()));
    assert_eq!(heap.stats().source_chunks, usize::from(with_reserve));
    mapper.outcomes.get()
}

#[test]
fn a_source_that_allocates_from_a_full_heap_is_refused_without_recursion() {
    for_seeds(10, |rng| assert_eq!(nested_outcomes(rng, false), (0, 20)));
}

#[test]
fn a_source_that_allocates_is_served_from_its_reserve_once_the_heap_has_grown() {
    for_seeds(40, |rng| assert_eq!(nested_outcomes(rng, true), (19, 1)));
}

/// A source that asks its heap for one granule, from what is at hand.
struct Frugal {
    supplier: Supplier,
    heap: OnceCell<&'static Growing<&'static Frugal>>,
    was_served: Cell<bool>,
}

// SAFETY: the grants are the supplier's.
unsafe impl ChunkSource for Frugal {
    fn grow(&self, min_len: usize, wanted_len: usize) -> Option<Grant> {
        self.was_served
            .set(self.heap.get()?.allocate_resident(layout(1)).is_ok());
        self.supplier.grow(min_len, wanted_len)
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>) {
        // SAFETY: the caller's promise.
        unsafe { self.supplier.release(chunk) }
    }

    fn caller(&self) -> usize {
        0
    }

    fn reserve_bytes(&self) -> usize {
        256
    }
}

#[test]
fn a_small_reserve_serves_a_resident_request_of_another_size() {
    let terms = Terms {
        generous_percent: 100,
        ..Terms::LEAST
    };
    let supplier = Supplier::new(terms, None, 0);
    let source: &Frugal = Box::leak(Box::new(Frugal {
        supplier,
        heap: OnceCell::new(),
        was_served: Cell::new(false),
    }));
    let heap = Box::leak(Box::new(Growing::with_source(source)));
    let heap = source.heap.get_or_init(|| heap);
    heap.allocate(layout(100 * KIB)).unwrap();
    heap.allocate(layout(64)).unwrap();
    while heap.allocate_resident(layout(1)).is_ok() {}
    heap.allocate(layout(100 * KIB)).unwrap();
    assert!(source.was_served.get());
}

#[test]
fn a_grant_that_is_too_short_to_use_goes_back() {
    struct Miser(Supplier);

    // SAFETY: the grants are the supplier's, and go back to it.
    unsafe impl ChunkSource for Miser {
        fn grow(&self, _: usize, _: usize) -> Option<Grant> {
            self.0.grow(8, 8)
        }

        unsafe fn release(&self, chunk: NonNull<[u8]>) {
            // SAFETY: the caller's promise.
            unsafe { self.0.release(chunk) }
        }

        fn caller(&self) -> usize {
            0
        }
    }

    let supplier = Supplier::new(Terms::LEAST, None, 0);
    let heap = Growing::with_source(Miser(supplier.clone()));
    assert_eq!(heap.allocate(layout(100)), Err(AllocError::NoRoom));
    let trade = supplier.trade();
    assert_eq!((trade.released_bytes, trade.held_chunks), (8, 0));
}

/// Counts how often the heap asks who calls, which it does on each way in.
struct Watched(Supplier, Cell<usize>);

// SAFETY: every grant is the supplier's.
unsafe impl ChunkSource for Watched {
    fn grow(&self, min_len: usize, wanted_len: usize) -> Option<Grant> {
        self.0.grow(min_len, wanted_len)
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>) {
        // SAFETY: the caller's promise.
        unsafe { self.0.release(chunk) }
    }

    fn caller(&self) -> usize {
        self.1.set(self.1.get() + 1);
        0
    }
}

#[test]
fn the_source_is_not_entered_when_nothing_is_to_go_back() {
    let source = Watched(Supplier::new(Terms::LEAST, None, 0), Cell::new(0));
    let heap = Growing::with_source(&source);
    heap.allocate(layout(100)).unwrap();
    heap.decay();
    heap.purge();
    assert_eq!(source.1.get(), 1);
}
