//! Huge blocks over `Mmap` cost memory only where they are written, and grow with no copy.

use std::alloc::{GlobalAlloc, Layout};

use runheap::{LockedHeap, Spin};
use runheap_arch::hosted::{Madvise, Mmap};

use crate::process::{alone, resident_bytes, status_bytes};
use crate::{HEAP, KIB, MIB};

const GIB: usize = 1 << 30;

fn bytes(len: usize) -> Layout {
    Layout::from_size_align(len, 16).unwrap()
}

/// Runs `test` on a heap with no advice, on one with advice, and on the global one.
fn for_each_heap(test: impl Fn(&dyn GlobalAlloc)) {
    alone(|| {
        // One touch must not count as 2 MiB.
        // SAFETY: the call changes only a setting of this process.
        unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, 1usize, 0usize, 0usize, 0usize) };
        test(&LockedHeap::<Spin, _, _>::with_source(Mmap::new()));
        // SAFETY: `Mmap` grants the private pages that the advice is for.
        test(&unsafe { LockedHeap::<Spin, _, _>::with_parts(Madvise, Mmap::new()) });
        test(&HEAP);
    });
}

#[test]
fn a_huge_zeroed_block_that_is_never_touched_costs_no_memory() {
    for_each_heap(|heap| {
        let (resident, mapped) = (resident_bytes(), status_bytes("VmSize:"));
        // SAFETY: the layout is not empty.
        let block = unsafe { heap.alloc_zeroed(bytes(2 * GIB)) };
        assert!(!block.is_null());
        let live = resident_bytes().saturating_sub(resident);
        // SAFETY: the block is live, with this layout.
        unsafe { heap.dealloc(block, bytes(2 * GIB)) };
        let freed = resident_bytes().saturating_sub(resident);
        println!("{live} bytes resident, and {freed} once it is freed");
        // Its maps alone would be 16 MiB.
        assert!(live.max(freed) < 128 * KIB, "{live}, then {freed}");
        assert!(status_bytes("VmSize:") < mapped + GIB);
    });
}

#[test]
fn a_huge_block_grows_with_no_copy() {
    for_each_heap(|heap| {
        // No free run of the global heap fits this, so it too has a chunk of its own.
        let (resident, mut size) = (resident_bytes(), 512 * MIB);
        // SAFETY: the layout is not empty.
        let mut block = unsafe { heap.alloc(bytes(size)) };
        assert!(!block.is_null());
        let marks = [0, size / 2, size - 1];
        for mark in marks {
            // SAFETY: the byte lies in the block.
            unsafe { block.add(mark).write(0xa5) };
        }
        while size < 2 * GIB {
            // SAFETY: the block is live, with this layout.
            block = unsafe { heap.realloc(block, bytes(size), size + MIB) };
            assert!(!block.is_null());
            size += MIB;
        }
        // A copy would have made each of its pages resident.
        let grown = resident_bytes().saturating_sub(resident);
        println!("{grown} bytes resident");
        assert!(grown < 512 * KIB, "{grown}");
        for mark in marks {
            // SAFETY: the byte lies in the block, and was written.
            assert_eq!(unsafe { block.add(mark).read() }, 0xa5);
        }
        // SAFETY: the block is live, with this layout.
        unsafe { heap.dealloc(block, bytes(size)) };
    });
}
