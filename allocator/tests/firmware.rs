//! `FirmwareHeap`, and the wrappers that go with it.

#[path = "../../tests/kernels/src/bin/kernel-tests/shadow.rs"]
mod model;

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fastrand::Rng;
use runheap::{Aligned, CHECKED, Cause, Chain, FirmwareHeap, Hooked, RegionError, TryStats};
use runheap_model::LEAST_REGION;
use runheap_model::tags::{layout, region};

const GRANULE: usize = 2 * size_of::<usize>();

fn heap_of(bytes: usize) -> FirmwareHeap {
    let heap = FirmwareHeap::empty();
    heap.init_from_slice(region(bytes));
    heap
}

fn take(heap: &impl GlobalAlloc, size: usize) -> Option<NonNull<u8>> {
    // SAFETY: no test asks for zero bytes.
    NonNull::new(unsafe { heap.alloc(layout(size)) })
}

#[test]
fn heaps_of_every_size_agree_with_the_shadow() {
    let mut memory = Box::new_uninit_slice(4 << 20);
    let (mut allocations, mut failures) = (0, 0);
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let least = 160 << rng.u8(..14);
        let bytes = rng.usize(..64)..rng.usize(least..2 * least) + 64;
        let stats = model::run(&mut memory[bytes], 600, |bound| rng.usize(..bound));
        (allocations, failures) = (allocations + stats.allocations, failures + stats.failures);
    }
    assert!(
        allocations > 20_000 && failures > 5000,
        "{allocations}, {failures}"
    );
}

#[test]
fn a_region_serves_a_block_or_is_said_to_be_too_small() {
    let memory = region(400).as_mut_ptr().cast::<u8>();
    for (skew, len) in (0..16).flat_map(|skew| (GRANULE..300).map(move |len| (skew, len))) {
        let (added, inited, start) = (
            FirmwareHeap::empty(),
            FirmwareHeap::empty(),
            memory.wrapping_add(skew),
        );
        // SAFETY: the memory is ours, and each heap is done with before the next has it.
        let result = unsafe { added.add_region(start, len) };
        // SAFETY: likewise.
        unsafe { inited.init(start.expose_provenance(), len) };
        if result.is_ok() {
            assert_eq!(inited.free(), len);
            assert!(CHECKED || take(&inited, 1).is_some());
        } else {
            assert_eq!(result, Err(RegionError::TooSmall));
            assert!(len < LEAST_REGION, "{len}");
            assert_eq!(
                (inited.free(), inited.stats().free_bytes, take(&inited, 1)),
                (0, 0, None)
            );
            assert!(inited.explain(layout(1)).to_string().contains("too small"));
        }
    }
}

#[test]
fn a_region_that_no_heap_could_take_is_refused_untouched() {
    let heap = FirmwareHeap::empty();
    for (start, len, error) in [
        (4096, 0, RegionError::TooSmall),
        (usize::MAX - 100, 200, RegionError::Wraps),
        (4096, usize::MAX / 2 + 1, RegionError::TooLarge),
    ] {
        assert_eq!(
            // SAFETY: it is refused.
            unsafe { heap.add_region(std::ptr::without_provenance_mut(start), len) },
            Err(error)
        );
    }
}

#[test]
fn a_realloc_to_a_size_that_no_layout_has_fails_and_keeps_the_block() {
    let heap = heap_of(1024);
    let block = take(&heap, 64).unwrap().as_ptr();
    for size in [isize::MAX as usize, usize::MAX - 3, usize::MAX] {
        // SAFETY: the block is live, with this layout, and this heap takes any size.
        assert!(unsafe { heap.realloc(block, layout(64), size) }.is_null());
    }
    assert_eq!(
        (heap.used(), heap.stats().failures, heap.check()),
        (64, 3, Ok(()))
    );
}

#[test]
fn hundreds_of_regions_are_used_in_the_order_that_they_came() {
    let heap = FirmwareHeap::empty();
    let regions = Vec::from_iter((0..300).map(|_| region(600).as_mut_ptr().cast::<u8>()));
    // SAFETY: each is the heap's alone, for good.
    regions
        .iter()
        .for_each(|&start| unsafe { heap.add_region(start, 600) }.unwrap());
    let blocks = Vec::from_iter(std::iter::from_fn(|| take(&heap, 256)));
    assert_eq!(blocks.len(), regions.len());
    for (block, region) in blocks.into_iter().zip(regions) {
        assert!(CHECKED || block.addr().get().wrapping_sub(region.addr()) < 600);
        // SAFETY: the block is live, with this layout.
        unsafe { heap.dealloc(block.as_ptr(), layout(256)) };
    }
    assert_eq!((heap.used(), heap.check()), (0, Ok(())));
}

#[test]
#[cfg(not(feature = "checked"))]
fn the_audit_finds_any_change_to_the_words_of_a_free_run() {
    for (size, words) in [(GRANULE, &[0, 1][..]), (4 * GRANULE, &[0, 1, 2, 7])] {
        let heap = heap_of(2048);
        let blocks = [(); 5].map(|()| take(&heap, size).unwrap());
        // SAFETY: the blocks are live, with this layout.
        [1, 3]
            .into_iter()
            .for_each(|it| unsafe { heap.dealloc(blocks[it].as_ptr(), layout(size)) });
        for (block, &word) in [1, 3]
            .into_iter()
            .flat_map(|it| words.iter().map(move |word| (it, word)))
        {
            for bit in 0..usize::BITS {
                // SAFETY: the word lies in the heap's region, and is put right before it is used.
                let flip =
                    || unsafe { *blocks[block].cast::<usize>().add(word).as_ptr() ^= 1 << bit };
                flip();
                assert_eq!(heap.check().map_err(|it| it.invariant), Err("Linked"));
                flip();
            }
        }
        assert_eq!(heap.check(), Ok(()));
    }
}

#[test]
fn no_two_aligned_blocks_share_a_line_with_each_other_or_a_plain_block() {
    let heap = heap_of(1 << 16);
    let (dma, mut lines) = (Aligned::<_, 64>::new(&heap), Vec::new());
    let mut blocks = Vec::new();
    for size in 1..100 {
        let plain = take(&heap, 8).unwrap().addr().get();
        // SAFETY: the block is live, with this layout.
        let block =
            unsafe { dma.realloc(take(&dma, size).unwrap().as_ptr(), layout(size), 2 * size) };
        assert!(block.addr().is_multiple_of(64));
        lines.push((plain / 64, 0));
        lines.extend((block.addr() / 64..=(block.addr() + 2 * size - 1) / 64).map(|it| (it, size)));
        blocks.push((block, 2 * size));
    }
    lines.sort_unstable();
    assert!(
        lines
            .windows(2)
            .all(|it| it[0].0 != it[1].0 || it[0].1 == it[1].1)
    );
    // SAFETY: each is live, with that size.
    blocks
        .into_iter()
        .for_each(|(block, size)| unsafe { dma.dealloc(block, layout(size)) });
    assert_eq!(
        (heap.used(), take(&dma, isize::MAX as usize - 8)),
        (99 * GRANULE, None)
    );
}

#[test]
fn a_chain_fills_its_first_heap_first_and_sends_large_blocks_to_the_second() {
    let (first, second) = (heap_of(4096), heap_of(1 << 16));
    let chain = Chain::new(&first, &second).large_from(1024);
    let small = Vec::from_iter((0..100).map(|_| take(&chain, 96).unwrap()));
    let in_first = small.iter().take_while(|&&it| first.owns(it)).count();
    assert!(in_first > 20 && small[in_first..].iter().all(|&it| second.owns(it)));
    // SAFETY: each block is used within its size, and with its layout.
    unsafe {
        small[1..]
            .iter()
            .for_each(|it| chain.dealloc(it.as_ptr(), layout(96)));
        small[0].write_bytes(7, 96);
        let grown = NonNull::new(chain.realloc(small[0].as_ptr(), layout(96), 1024)).unwrap();
        assert_eq!(
            (first.used(), second.used(), grown.add(95).read()),
            (0, 1024, 7)
        );
        assert!(
            chain
                .realloc(grown.as_ptr(), layout(1024), 1 << 16)
                .is_null()
        );
        while take(&second, 512).is_some() {}
        // With the second full, a large block comes back.
        let back = NonNull::new(chain.realloc(grown.as_ptr(), layout(1024), 2048)).unwrap();
        assert_eq!((first.used(), back.add(95).read()), (2048, 7));
    }
    let fresh = [heap_of(3000), heap_of(6000)];
    assert_eq!(
        Chain::new(&fresh[0], &fresh[1]).explain(layout(7000)).cause,
        Cause::Full
    );
    assert_eq!(
        chain.try_stats().unwrap().live_bytes,
        first.used() + second.used()
    );
}

#[test]
fn a_chain_frees_no_block_that_both_its_heaps_have_the_memory_of() {
    let (outer, inner) = (heap_of(4096), FirmwareHeap::empty());
    // SAFETY: the block is the inner heap's for good.
    unsafe { inner.add_region(take(&outer, 2048).unwrap().as_ptr(), 2048) }.unwrap();
    let chain = Chain::new(&outer, &inner).large_from(1);
    // SAFETY: the block is live, with this layout.
    unsafe { chain.dealloc(take(&chain, 64).unwrap().as_ptr(), layout(64)) };
    assert_eq!(
        (outer.used(), inner.used(), outer.check()),
        (2048, 64, Ok(()))
    );
}

#[test]
fn a_hook_is_called_while_it_frees_and_not_by_its_own_requests() {
    runheap::static_heap!(static INNER: [u8; 4096]);
    static HEAP: Hooked<runheap::StaticHeap<4096>> = Hooked::new(&INNER).with_hook(hook);
    static BLOCKS: Mutex<Vec<usize>> = Mutex::new(Vec::new());
    static CALLS: AtomicUsize = AtomicUsize::new(0);

    fn hook(request: Layout) -> bool {
        CALLS.fetch_add(1, Relaxed);
        assert_eq!(take(&HEAP, 5000), None);
        let block = BLOCKS
            .lock()
            .unwrap()
            .pop()
            .map(std::ptr::with_exposed_provenance_mut);
        // SAFETY: each of those is live, with this layout.
        block.inspect(|&block| unsafe { HEAP.dealloc(block, layout(800)) });
        block.is_some() || request.size() == 9999
    }

    assert_eq!(HEAP.last_failure(), None);
    (BLOCKS.lock().unwrap())
        .extend((0..4).map(|_| take(&HEAP, 800).unwrap().as_ptr().expose_provenance()));
    assert!(take(&HEAP, 1600).is_some());
    assert_eq!(CALLS.swap(0, Relaxed), 2);
    assert_eq!((take(&HEAP, 9999), CALLS.swap(0, Relaxed)), (None, 8));
    assert_eq!((take(&HEAP, 2000), CALLS.load(Relaxed)), (None, 1));
    let report = HEAP.last_failure().unwrap();
    assert_eq!(
        (report.request, report.cause),
        (layout(2000), Cause::Fragmented)
    );
    assert!(report.to_string().starts_with("no memory for 2000 bytes"));
}

#[test]
#[cfg(feature = "allocator-api2-03")]
fn esp_allocs_version_of_the_allocator_trait_is_implemented() {
    let heap = heap_of(4096);
    let dma = Aligned::<_, 32>::new(&heap);
    let mut numbers = allocator_api2_03::vec::Vec::new_in(&dma);
    numbers.extend(0..100_u8);
    let boxed = allocator_api2_03::boxed::Box::new_in(7_u8, &heap);
    assert_eq!((heap.used(), *boxed), (128 + GRANULE, numbers[7]));
}

#[test]
fn of_two_threads_that_add_the_same_memory_at_once_one_is_refused() {
    let (start, barrier) = (
        region(1 << 20).as_mut_ptr().expose_provenance(),
        std::sync::Barrier::new(2),
    );
    for _ in 0..200 {
        let heap = FirmwareHeap::empty();
        let add = || {
            barrier.wait();
            // SAFETY: the memory is ours, and the last heap is no longer used.
            unsafe { heap.add_region(std::ptr::with_exposed_provenance_mut(start), 1 << 20) }
        };
        let results = std::thread::scope(|scope| {
            let other = scope.spawn(add);
            [add(), other.join().unwrap()]
        });
        assert!(results.contains(&Ok(())) && results.contains(&Err(RegionError::Overlaps)));
    }
}
