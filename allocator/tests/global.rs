//! Real programs, with a heap that takes advice as the process's global allocator.
//!
//! There is one test, since a second would run beside it on the same heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::NonNull;

use runheap::{ChunkSource, Contents, Grant, LockedHeap, PageAdvice, Refused, Spin};

const PAGE: usize = 4096;

#[global_allocator]
static HEAP: LockedHeap<Spin, Host, Host> =
    // SAFETY: `Host` advises on the pages that it grants.
    unsafe { LockedHeap::with_parts(Host, Host) };

/// Gives chunks of 64 MiB from the system's allocator, and wipes the pages that it is given.
struct Host;

impl Host {
    const CHUNK: Layout = Layout::new::<[u8; 64 << 20]>();
}

// SAFETY: only volatile pages lose their contents, and they become zero.
unsafe impl PageAdvice for Host {
    fn page_size(&self) -> usize {
        PAGE
    }

    unsafe fn make_volatile(&self, pages: NonNull<[u8]>) -> Result<(), Refused> {
        // SAFETY: the heap has given the pages up.
        unsafe { pages.cast::<u8>().write_bytes(0, pages.len()) };
        Ok(())
    }

    unsafe fn make_non_volatile(&self, _: NonNull<[u8]>) -> Result<Contents, Refused> {
        Ok(Contents::Zero)
    }
}

// SAFETY: each grant is a block of the system's allocator, until it is released.
unsafe impl ChunkSource for Host {
    fn grow(&self, min_len: usize, _: usize) -> Option<Grant> {
        let len = Some(Self::CHUNK.size()).filter(|&len| len >= min_len)?;
        // SAFETY: the size is not zero.
        Some(Grant::new(
            NonNull::new(unsafe { System.alloc(Self::CHUNK) })?,
            len,
        ))
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>) {
        // SAFETY: `grow` allocated it.
        unsafe { System.dealloc(chunk.as_ptr().cast(), Self::CHUNK) }
    }

    /// The one chunk that the test needs comes before there is a second thread.
    fn caller(&self) -> usize {
        0
    }
}

#[test]
fn warm_workloads_make_no_advice_call_and_their_pages_go_back_when_idle() {
    let calls = [(); 5].map(|()| {
        for workload in runheap_workloads::ALL {
            assert_eq!((workload.run)(), workload.expected, "{}", workload.name);
        }
        HEAP.stats().pages.advice_calls
    });
    assert_eq!(calls[2], calls[4], "{calls:?}");

    let returned: usize = (0..4).map(|_| HEAP.decay()).sum();
    assert!(returned >= 1 << 20, "{returned}");
    assert_eq!((HEAP.stats().pages.dirty_pages, HEAP.check()), (0, Ok(())));
}
