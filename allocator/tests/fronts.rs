//! What every front end has in common, and the edges of its promises.

use std::alloc::GlobalAlloc;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use lock_api::{GuardNoSend, RawMutex};
use runheap::tags::ByOwner;
use runheap::{Heap, HeapCell, Inspect, LockedHeap, PageState, Scale, TryStats};
use runheap_model::tags::{layout, locked, region, smp, tagged};

const BYTES: usize = 1 << 20;

/// Asserts that all of a heap's reports agree about one block of `size`, at `addr`.
fn assert_reports(heap: &(impl Inspect + TryStats), addr: usize, size: usize) {
    let (stats, tried) = (heap.stats(), heap.try_stats().unwrap());
    assert_eq!((stats.live_blocks, heap.check()), (1, Ok(())));
    assert!((size..size + 64).contains(&stats.live_bytes));
    assert!(tried.total_bytes == stats.total_bytes && tried.live_bytes >= stats.live_bytes);
    let chunks: Vec<_> = heap.chunks(Scale::RUNS).collect();
    let total: usize = chunks.iter().map(|chunk| chunk.total_bytes).sum();
    assert_eq!((chunks.len(), total), (stats.regions, stats.total_bytes));
    let holder = heap.page_map().filter(|it| it.start <= addr).last();
    assert_eq!(holder.unwrap().state, PageState::Blocks);
}

/// Runs `$test` with `$heap` as each front end in turn.
macro_rules! on_each_front {
    (|$heap:ident| $test:expr) => {{
        on_each_front!(HeapCell::new(Heap::from_slice(region(BYTES))), $heap, $test);
        on_each_front!(locked(BYTES), $heap, $test);
        on_each_front!(smp(BYTES), $heap, $test);
        on_each_front!(tagged::<ByOwner, _>(smp(BYTES)), $heap, $test);
        #[cfg(feature = "critical-section")]
        {
            let firmware = runheap::FirmwareHeap::empty();
            firmware.init_from_slice(region(BYTES));
            on_each_front!(firmware, $heap, $test);
            runheap::static_heap!(static FIXED: [u8; BYTES]);
            let $heap = &FIXED;
            $test;
        }
    }};
    ($front:expr, $heap:ident, $test:expr) => {{
        let $heap = &$front;
        $test;
    }};
}

macro_rules! assert_reports_and_sums {
    ($heap:expr) => {{
        let size = 100_000;
        // SAFETY: the size is not zero.
        let block = NonNull::new(unsafe { $heap.alloc(layout(size)) }).unwrap();
        assert_reports($heap, block.addr().get(), size);
        let stats = $heap.stats();
        assert_eq!($heap.used(), stats.live_bytes);
        let guards = stats.total_bytes - stats.live_bytes - $heap.free();
        assert!(if runheap::CHECKED {
            (40..128).contains(&guards)
        } else {
            guards == 0
        });
        assert!($heap.owns(block) && !$heap.owns(NonNull::from(&size).cast()));
    }};
}

#[test]
fn every_front_end_gives_the_same_reports() {
    on_each_front!(|heap| assert_reports_and_sums!(heap));
    #[cfg(unix)]
    assert_reports_and_sums!(&runheap_arch::hosted::HostedHeap::new());
    let mut heap = Heap::from_slice(region(BYTES));
    let block = heap.allocate(layout(100_000)).unwrap();
    assert_reports(&heap, block.addr().get(), 100_000);
}

#[test]
fn a_cell_that_is_borrowed_has_no_statistics_to_give() {
    let cell = HeapCell::new(Heap::empty());
    let _borrowed = cell.borrow_mut();
    assert_eq!(cell.try_stats(), None);
}

/// Only an interpreter that tracks provenance can tell a fault here from none. What any build shows
/// is that the bytes past the caller's are the ones that are handed out and copied.
#[test]
fn a_block_may_come_back_by_a_pointer_that_is_good_for_its_own_bytes_only() {
    fn test(heap: &impl GlobalAlloc) {
        // SAFETY: each block is used within its size, and is freed once with its layout.
        unsafe {
            let narrow = |block: *mut u8| -> *mut u8 { &mut *block };
            let first = heap.alloc(layout(1));
            first.write(7);
            let grown = heap.realloc(narrow(first), layout(1), 12);
            grown.add(1).write_bytes(8, 11);
            let moved = heap.realloc(grown, layout(12), 5000);
            assert_eq!((moved.read(), moved.add(11).read()), (7, 8));
            heap.dealloc(narrow(heap.realloc(moved, layout(5000), 1)), layout(1));
            let again = heap.alloc_zeroed(layout(12));
            assert_eq!(again.cast::<[u8; 12]>().read(), [0; 12]);
            heap.dealloc(again, layout(12));
        }
    }
    on_each_front!(|heap| {
        test(heap);
        assert_eq!((heap.used(), heap.check()), (0, Ok(())))
    });
}

#[test]
fn a_block_of_a_replaced_heap_does_not_wrap_the_count_of_bytes() {
    if runheap::CHECKED {
        // There it is a misuse, which `tests/checked.rs` covers.
        return;
    }
    // These go to the runs, to the cache, and to a cache that has slabs behind it.
    for (bytes, size) in [(4096, 100), (BYTES, 50_000), (BYTES, 100), (16 << 20, 100)] {
        let heap = locked(bytes);
        let stale = heap.allocate(layout(size)).unwrap();
        *heap.lock() = Heap::from_slice(region(bytes));
        let own = heap.allocate(layout(16)).unwrap();
        // SAFETY: both blocks are live, and neither heap lies in a block of the other.
        unsafe { heap.dealloc(stale.as_ptr(), layout(size)) };
        let stats = heap.lock().stats();
        assert!(
            stats.live_bytes <= 16 && stats.live_blocks <= 1,
            "{stats:?}"
        );
        heap.purge();
        let stats = heap.lock().stats();
        assert_eq!((stats.live_bytes, stats.live_blocks), (16, 1));
        assert!(heap.lock().owns(own));
        assert_eq!(heap.check(), Ok(()));
    }
}

thread_local! {
    /// How many more times a [`Fickle`] lock is taken or released before that panics, once.
    static PATIENCE: Cell<Option<usize>> = const { Cell::new(None) };
}

/// A lock for one thread, that panics when it is told to.
struct Fickle(Cell<bool>);

impl Fickle {
    fn step() {
        let left = PATIENCE.get();
        PATIENCE.set(left.and_then(|left| left.checked_sub(1)));
        if left == Some(0) {
            panic::resume_unwind(Box::new("the lock gave up"));
        }
    }
}

// SAFETY: it is not `Sync`, and a second holder is turned away.
unsafe impl RawMutex for Fickle {
    #[allow(clippy::declare_interior_mutable_const, reason = "lock_api's way")]
    const INIT: Self = Self(Cell::new(false));
    type GuardMarker = GuardNoSend;

    fn lock(&self) {
        Self::step();
        assert!(self.try_lock());
    }

    fn try_lock(&self) -> bool {
        !self.0.replace(true)
    }

    unsafe fn unlock(&self) {
        self.0.set(false);
        Self::step();
    }
}

#[test]
fn a_lock_that_panics_at_any_point_leaves_no_call_of_the_hook_in_progress() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let heap = LockedHeap::<Fickle>::with_lock();
    heap.set_pressure_hook(Some(|_| CALLS.fetch_add(1, Relaxed) == usize::MAX));
    for patience in 0.. {
        PATIENCE.set(Some(patience));
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| heap.allocate(layout(8))));
        PATIENCE.set(None);
        // An entry that was left behind would be a dead frame, and would turn this call away.
        let before = CALLS.load(Relaxed);
        assert!(heap.allocate(layout(8)).is_err());
        assert_eq!(CALLS.load(Relaxed), before + 1, "after {patience} steps");
        if outcome.is_ok() {
            return assert!(patience > 8);
        }
    }
}
