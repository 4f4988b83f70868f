//! One `LockedHeap`, and many threads.

use std::alloc::GlobalAlloc;
use std::ptr::NonNull;
use std::sync::Barrier;
use std::thread;

use fastrand::Rng;
use runheap::{ChunkSource, Grant, LockedHeap, PurgePolicy, Spin};
use runheap_model::{
    KIB, MIB, Platform, Region, Shadow, Supplier, Temper, Terms, log_uniform, noise,
};

use crate::fixture::{aligned, layout};

const THREADS: usize = 4;

fn on_threads(work: impl Fn(&mut Rng) + Sync) {
    let (work, start) = (&work, &Barrier::new(THREADS));
    thread::scope(|scope| {
        for seed in 0..THREADS as u64 {
            scope.spawn(move || {
                start.wait();
                work(&mut Rng::with_seed(seed));
            });
        }
    });
}

/// Makes every call of `GlobalAlloc`, none of which may fail, and frees all at the end.
fn churn(heap: &impl GlobalAlloc, rng: &mut Rng, steps: usize) {
    let mut shadow = Shadow::default();
    for step in 0.. {
        let size = 1 + log_uniform(rng, 64 * KIB);
        let keep = step < steps && (shadow.len() < 100 || rng.bool());
        // SAFETY: sizes are not zero, and the shadow holds the live blocks with their layouts.
        unsafe {
            if keep && rng.bool() {
                let (layout, zeroed) = (aligned(size, 1 << rng.u32(..8)), rng.bool());
                let block = if zeroed {
                    heap.alloc_zeroed(layout)
                } else {
                    heap.alloc(layout)
                };
                let block = NonNull::new(block).unwrap();
                assert!(!zeroed || noise::is_zero(block.as_ptr(), size));
                shadow.insert(block, layout);
            } else if let Some(old) = shadow.remove(rng.usize(..)) {
                if keep {
                    let block =
                        NonNull::new(heap.realloc(old.start.as_ptr(), old.layout, size)).unwrap();
                    old.assert_contents_at(block, size.min(old.layout.size()));
                    shadow.insert(block, aligned(size, old.layout.align()));
                } else {
                    heap.dealloc(old.start.as_ptr(), old.layout);
                }
            } else if step >= steps {
                return;
            }
        }
    }
}

#[test]
fn threads_share_a_locked_heap() {
    let region = Region::new(0, 16 * MIB, 0);
    // SAFETY: the region outlives the heap.
    let heap = unsafe { LockedHeap::new(region.start(), region.len()) };
    on_threads(|rng| churn(&heap, rng, 10_000));
    let stats = heap.stats();
    assert_eq!(
        (stats.live_bytes, stats.live_blocks, heap.check()),
        (0, 0, Ok(()))
    );
}

#[test]
fn threads_grow_purge_and_shrink_a_heap_at_once() {
    let platform = Platform::new(
        4 * KIB,
        Temper {
            zero_percent: 50,
            ..Temper::default()
        },
        0,
    );
    let terms = Terms {
        generous_percent: 10,
        ..Terms::LEAST
    };
    let supplier = Supplier::new(terms, Some(platform.clone()), 0);
    // SAFETY: the source puts each grant under this advice.
    let heap = unsafe { LockedHeap::<Spin, _, _>::with_parts(platform, supplier.clone()) };
    heap.set_purge_policy(PurgePolicy::DEFAULT.floor_bytes(0));
    on_threads(|rng| {
        for _ in 0..8 {
            churn(&heap, rng, 300);
            heap.purge();
            assert_eq!(heap.check(), Ok(()));
        }
    });
    heap.purge();
    assert_eq!(
        (heap.stats().total_bytes, supplier.trade().held_bytes),
        (0, 0)
    );
}

#[test]
fn threads_that_are_all_inside_the_source_are_all_served() {
    /// Gives nothing until every thread has asked.
    struct Rendezvous(Barrier, Supplier);
    // SAFETY: the grants are the supplier's.
    unsafe impl ChunkSource for Rendezvous {
        fn grow(&self, min_len: usize, wanted_len: usize) -> Option<Grant> {
            self.0.wait();
            self.1.grow(min_len, wanted_len)
        }
        unsafe fn release(&self, chunk: NonNull<[u8]>) {
            // SAFETY: the caller's promise.
            unsafe { self.1.release(chunk) }
        }
        fn caller(&self) -> usize {
            self.1.caller()
        }
    }
    let source = Rendezvous(Barrier::new(THREADS), Supplier::new(Terms::LEAST, None, 0));
    let heap = LockedHeap::<Spin, _, _>::with_source(source);
    on_threads(|_| assert!(heap.allocate(layout(100 * KIB)).is_ok()));
    assert_eq!(
        (heap.stats().source_chunks, heap.check()),
        (THREADS, Ok(()))
    );
}

#[test]
fn threads_take_each_others_buffers_only_while_those_are_unpinned() {
    let region = Region::new(0, 256 * KIB, 0);
    // SAFETY: the region outlives the heap.
    let heap = unsafe { LockedHeap::new(region.start(), region.len()) };
    on_threads(|rng| {
        let mut buffers: Vec<_> = (0..100)
            .map(|_| (heap.purgeable(4 * KIB).unwrap(), 0))
            .collect();
        for _ in 0..3000 {
            let (buffer, byte) = &mut buffers[rng.usize(..100)];
            let mut bytes = buffer.pin().unwrap();
            assert!(*bytes == [if bytes.survived() { *byte } else { 0 }; 4 * KIB]);
            *byte = rng.u8(1..);
            bytes.fill(*byte);
        }
    });
    assert_eq!((heap.stats().live_bytes, heap.check()), (0, Ok(())));
}
