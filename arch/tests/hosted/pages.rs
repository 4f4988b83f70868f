//! The advice and the source, against the real system, in heaps other than the global one.

use std::alloc::{GlobalAlloc, Layout};
use std::os::unix::process::ExitStatusExt;
use std::{slice, thread};

use runheap::{ChunkSource, LockedHeap, PageAdvice, PurgePolicy, Spin};
use runheap_arch::hosted::{Madvise, Mmap, Mprotect};

use crate::MIB;
use crate::process::{alone, in_child, limit, resident_bytes, status_bytes};

fn heap<A: PageAdvice>(advice: A, min_grant: usize) -> LockedHeap<Spin, A, Mmap> {
    // SAFETY: `Mmap` grants the private pages that the advice is for.
    let heap = unsafe { LockedHeap::with_parts(advice, Mmap::new().min_grant_bytes(min_grant)) };
    heap.set_purge_policy(PurgePolicy::MANUAL);
    // This block keeps the chunk, so that only advice can give memory back.
    heap.allocate(bytes(64)).unwrap();
    heap
}

fn bytes(len: usize) -> Layout {
    Layout::from_size_align(len, 16).unwrap()
}

/// Fills a new block of `len` bytes, calls `while_live`, and frees it.
fn fill_and_free(heap: &impl GlobalAlloc, len: usize, while_live: impl FnOnce()) -> *mut u8 {
    // SAFETY: the block is used within its length, and freed once.
    unsafe {
        let block = heap.alloc(bytes(len));
        assert!(!block.is_null());
        block.write_bytes(0xff, len);
        while_live();
        heap.dealloc(block, bytes(len));
        block
    }
}

fn purged_pages_leave_and_come_back_zero(advice: impl PageAdvice) {
    let (heap, len) = (heap(advice, 64 * MIB), 32 * MIB);
    let mut before = 0;
    fill_and_free(&heap, len, || before = resident_bytes());
    assert!(heap.purge() > len - MIB);
    let left = before - resident_bytes();
    assert!(left > len / 100 * 95, "only {left} bytes left");

    // SAFETY: the layout is not empty.
    let block = unsafe { heap.alloc_zeroed(bytes(len)) };
    assert!(!block.is_null() && heap.stats().pages.refaulted_pages > 0);
    assert!(resident_bytes() < before - len / 2, "zeroed twice");
    // SAFETY: the block is live and initialised.
    let block = unsafe { slice::from_raw_parts(block, len) };
    assert!(block.chunks(4096).all(|page| page == [0; 4096]));
    heap.check().unwrap();
}

#[test]
fn purged_pages_leave_the_resident_size_and_come_back_zero() {
    alone(|| purged_pages_leave_and_come_back_zero(Madvise));
}

#[test]
fn they_do_in_strict_mode_too() {
    alone(|| purged_pages_leave_and_come_back_zero(Mprotect));
}

#[test]
fn strict_mode_faults_on_a_use_after_free() {
    let output = in_child(|| {
        limit(libc::RLIMIT_CORE, 0);
        let heap = heap(Mprotect, 64 * MIB);
        let block = fill_and_free(&heap, MIB, || ());
        heap.purge();
        println!("about to touch");
        // SAFETY: the page allows no access, so this ends the child before it reads anything.
        unsafe { block.add(MIB / 2).read_volatile() };
    });
    assert!(String::from_utf8_lossy(&output.stdout).contains("about to touch"));
    assert_eq!(output.status.signal(), Some(libc::SIGSEGV));
}

#[test]
fn a_grant_costs_no_memory_until_it_is_used_and_an_empty_one_is_unmapped() {
    alone(|| {
        let (resident, mapped) = (resident_bytes(), status_bytes("VmSize:"));
        let source = Mmap::new().min_grant_bytes(256 * MIB);
        // SAFETY: `Mmap` grants the private pages that the advice is for.
        let heap = unsafe { LockedHeap::<Spin, _, _>::with_parts(Madvise, source) };
        fill_and_free(&heap, 64, || ());
        assert!(status_bytes("VmSize:") >= mapped + 256 * MIB);
        assert!(resident_bytes() < resident + 16 * MIB);
        heap.purge();
        assert!(status_bytes("VmSize:") < mapped + 16 * MIB);
    });
}

#[test]
fn grants_shrink_when_addresses_are_short_and_then_fail_cleanly() {
    alone(|| {
        limit(libc::RLIMIT_AS, status_bytes("VmSize:") + 32 * MIB);
        let heap = heap(Madvise, 64 * MIB);
        let count = (0..64).take_while(|_| heap.allocate(bytes(MIB)).is_ok());
        let count = count.count();
        assert!((28..32).contains(&count), "{count}");
        heap.check().unwrap();
    });
}

#[test]
fn a_length_that_overflows_is_refused() {
    assert!(Mmap::new().grow(usize::MAX, usize::MAX).is_none());
}

#[test]
fn threads_are_different_callers() {
    let other = thread::spawn(|| Mmap::new().caller()).join().unwrap();
    assert_ne!(Mmap::new().caller(), other);
}
