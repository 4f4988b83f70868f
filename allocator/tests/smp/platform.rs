//! A source and page advice, shared by all CPUs.

use std::alloc::{self, Layout};
use std::collections::{BTreeMap, BTreeSet};
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use runheap::{ChunkSource, Contents, Grant, PageAdvice, Refused, SmpHeap};

use crate::blocks::swap_blocks;
use crate::machine::{MockCpus, current, is_masked};

const PAGE: usize = 4096;
const POISON: [u8; PAGE] = [0xa5; PAGE];

/// Grants from the host's heap. It overwrites volatile pages, and checks that they stay so.
pub(crate) struct Platform {
    most_bytes: usize,
    pub(crate) is_plentiful: bool,
    pub(crate) requests: AtomicUsize,
    grants: Mutex<BTreeMap<usize, usize>>,
    volatile: Mutex<BTreeSet<usize>>,
}

impl Platform {
    pub(crate) fn new(most_bytes: usize) -> Self {
        Self {
            most_bytes,
            is_plentiful: false,
            requests: AtomicUsize::new(0),
            grants: Mutex::default(),
            volatile: Mutex::default(),
        }
    }

    pub(crate) fn granted_bytes(&self) -> usize {
        self.grants.lock().unwrap().values().sum()
    }
}

fn layout(len: usize) -> Layout {
    Layout::from_size_align(len, PAGE).unwrap()
}

fn pages(bytes: NonNull<[u8]>) -> impl Iterator<Item = *mut [u8; PAGE]> {
    let first = bytes.cast::<[u8; PAGE]>().as_ptr();
    (0..bytes.len() / PAGE).map(move |index| first.wrapping_add(index))
}

// SAFETY: each grant is a new allocation. An assertion fails only if the heap breaks the contract.
unsafe impl ChunkSource for Platform {
    fn grow(&self, min_len: usize, wanted_len: usize) -> Option<Grant> {
        assert!(!is_masked(), "the source was called inside with_slot");
        self.requests.fetch_add(1, Relaxed);
        let mut grants = self.grants.lock().unwrap();
        let room = self.most_bytes - grants.values().sum::<usize>();
        let lens = [wanted_len.max(min_len), min_len].map(|len| len.next_multiple_of(PAGE));
        let len = lens.into_iter().find(|&len| len <= room)?;
        // SAFETY: the length is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout(len)) })?;
        grants.insert(start.addr().get(), len);
        Some(Grant::new(start, len))
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>) {
        assert!(!is_masked(), "the source was called inside with_slot");
        let len = self.grants.lock().unwrap().remove(&chunk.addr().get());
        assert_eq!(len, Some(chunk.len()));
        let mut volatile = self.volatile.lock().unwrap();
        pages(chunk).for_each(|page| _ = volatile.remove(&page.addr()));
        // SAFETY: `grow` allocated it with this layout.
        unsafe { alloc::dealloc(chunk.as_ptr().cast(), layout(chunk.len())) };
    }

    fn is_plentiful(&self) -> bool {
        self.is_plentiful
    }

    fn caller(&self) -> usize {
        current().unwrap_or(usize::MAX)
    }
}

// SAFETY: only volatile pages lose their contents, and they come back zero.
unsafe impl PageAdvice for Platform {
    fn page_size(&self) -> usize {
        PAGE
    }

    unsafe fn make_volatile(&self, bytes: NonNull<[u8]>) -> Result<(), Refused> {
        for page in pages(bytes) {
            assert!(self.volatile.lock().unwrap().insert(page.addr()));
            // SAFETY: the caller gives up the page.
            unsafe { page.write(POISON) };
        }
        Ok(())
    }

    unsafe fn make_non_volatile(&self, bytes: NonNull<[u8]>) -> Result<Contents, Refused> {
        for page in pages(bytes) {
            assert!(self.volatile.lock().unwrap().remove(&page.addr()));
            // SAFETY: the page is ours until this returns.
            let contents = unsafe { page.replace([0; PAGE]) };
            assert!(contents == POISON, "a volatile page was written");
        }
        Ok(Contents::Zero)
    }
}

#[test]
fn a_heap_grows_for_many_cpus_and_gives_every_chunk_back() {
    let platform = Platform::new(usize::MAX);
    let heap = SmpHeap::with_source(MockCpus::with_calls(), &platform);
    assert_eq!(swap_blocks(&heap, 10, 5000, |_, _| ()), 0);
    heap.check().unwrap();
    assert_eq!(heap.stats().total_bytes, platform.granted_bytes());
    heap.purge();
    assert_eq!((platform.granted_bytes(), heap.stats().total_bytes), (0, 0));
}

#[test]
fn no_cpu_touches_a_page_that_another_has_made_volatile() {
    let platform = Platform::new(usize::MAX);
    // SAFETY: the source puts each grant under this advice.
    let heap =
        unsafe { SmpHeap::with_parts(MockCpus::with_calls().and_drain(), &platform, &platform) };
    let failures = swap_blocks(&heap, 4, 5000, |cpu, step| match (cpu, step % 200) {
        (0, 0) => _ = heap.purge(),
        (_, 100) => _ = heap.decay(),
        _ => {}
    });
    heap.check().unwrap();
    let pages = heap.stats().pages;
    assert_eq!(
        (failures, pages.volatile_pages),
        (0, platform.volatile.lock().unwrap().len())
    );
    assert!(pages.purged_pages > 0 && pages.refaulted_pages > 0);
    heap.purge();
    assert_eq!(platform.granted_bytes(), 0);
}
