//! Regions that are far larger than what is touched of them.

use std::ptr;

use runheap::Heap;
use runheap_model::{KIB, MIB, noise};

use crate::fixture::layout;

const GIB: usize = 1 << 30;

/// Zeroed address space, which gets memory only where it is touched.
struct Mapping {
    start: *mut u8,
    len: usize,
}

impl Mapping {
    fn new(len: usize) -> Self {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping disturbs nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, access, flags, -1, 0) };
        assert_ne!(
            start,
            libc::MAP_FAILED,
            "the host would not map {len} bytes"
        );
        // One touch must not count as 2 MiB. This fails only where there are no huge pages.
        #[cfg(target_os = "linux")]
        // SAFETY: the range is the new mapping.
        unsafe {
            libc::madvise(start, len, libc::MADV_NOHUGEPAGE)
        };
        Self {
            start: start.cast(),
            len,
        }
    }

    fn touched_pages(&self) -> usize {
        // SAFETY: the range is the mapping, and the vector has a byte for each of its pages.
        unsafe {
            let page_size = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let mut pages = vec![0u8; self.len.div_ceil(page_size)];
            assert_eq!(
                libc::mincore(self.start.cast(), self.len, pages.as_mut_ptr().cast()),
                0
            );
            pages.iter().filter(|&&page| page & 1 != 0).count()
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: each test drops its heap first.
        unsafe { libc::munmap(self.start.cast(), self.len) };
    }
}

#[test]
fn a_heap_of_64_gib_works_and_touches_little() {
    let mapping = Mapping::new(64 * GIB);
    // SAFETY: the mapping outlives the heap, and each block is freed once.
    unsafe {
        let mut heap = Heap::new(mapping.start, mapping.len);
        assert!((1..=8).contains(&mapping.touched_pages()));
        let largest = heap.stats().largest_free_bytes;
        assert!(largest > 63 * GIB);

        let sizes = [24, 5 * KIB, 5 * GIB, 24, MIB];
        let blocks = sizes.map(|size| heap.allocate(layout(size)).unwrap());
        assert_eq!(heap.check(), Ok(()));
        assert!(heap.used() > 5 * GIB && heap.allocate(layout(60 * GIB)).is_err());
        for (block, size) in blocks.into_iter().zip(sizes) {
            heap.deallocate(block, layout(size));
        }
        heap.purge();
        assert_eq!(
            (heap.stats().largest_free_bytes, heap.check()),
            (largest, Ok(()))
        );
        // The maps of the part that was used are under a hundredth of it.
        assert!(mapping.touched_pages() < 5 * GIB / 100 / (4 * KIB));
    }
}

#[test]
fn a_heap_of_4_kib_that_gets_1_gib_works_as_if_it_had_always_had_it() {
    /// Where each block of a fixed script goes, which shows the bins, the cache and the slabs at work.
    fn placements(grow: unsafe fn(*mut u8) -> Heap) -> Vec<usize> {
        let mapping = Mapping::new(GIB + 4 * KIB);
        let mut rng = fastrand::Rng::with_seed(0);
        let (mut live, mut offsets) = (Vec::new(), Vec::new());
        // SAFETY: the mapping outlives the heap, and each block is freed once.
        unsafe {
            let mut heap = grow(mapping.start);
            for _ in 0..5000 {
                let layout = layout(runheap_model::log_uniform(&mut rng, 256 * KIB));
                let block = heap.allocate(layout).unwrap();
                offsets.push(block.addr().get());
                live.push((block, layout));
                if rng.bool() {
                    let (block, layout) = live.swap_remove(rng.usize(..live.len()));
                    heap.deallocate(block, layout);
                }
            }
            assert_eq!(heap.check(), Ok(()));
            offsets
                .iter()
                .map(|addr| addr - heap.bottom().addr())
                .collect()
        }
    }
    /// Slabs are aligned to 32 KiB, so both heaps must be.
    unsafe fn heap_of(start: *mut u8, len: usize) -> Heap {
        // SAFETY: the caller's mapping has room for the gap and the region.
        unsafe { Heap::new(runheap::align_up(start, 32 * KIB), len) }
    }
    const LEN: usize = GIB - 32 * KIB;
    // SAFETY: both stay inside the mapping.
    let born = placements(|start| unsafe { heap_of(start, 4 * KIB + LEN) });
    // SAFETY: as above.
    let grown = placements(|start| unsafe {
        let mut heap = heap_of(start, 4 * KIB);
        let block = heap.allocate(layout(24)).unwrap();
        heap.deallocate(block, layout(24));
        heap.extend(LEN);
        heap
    });
    assert!(born == grown);
}

#[test]
fn zeroed_blocks_leave_the_unused_pages_of_a_zeroed_region_untouched() {
    let mapping = Mapping::new(64 * MIB);
    let size = 16 * MIB;
    // SAFETY: the mapping is zero and outlives the heap, and each block is used while it is live.
    unsafe {
        let mut heap = Heap::empty();
        heap.add_zeroed_region(mapping.start, mapping.len).unwrap();
        let block = heap.allocate_zeroed(layout(size)).unwrap();
        assert!(mapping.touched_pages() < size / 50 / (4 * KIB));
        assert!(noise::is_zero(block.as_ptr(), size));

        // Once the pages have been used, they are wiped.
        noise::fill(block.as_ptr(), size, 0);
        heap.deallocate(block, layout(size));
        let block = heap.allocate_zeroed(layout(2 * size)).unwrap();
        assert!(noise::is_zero(block.as_ptr(), 2 * size));
    }
}
