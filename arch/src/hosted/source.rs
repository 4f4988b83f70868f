//! Chunks for a Unix process.

use core::ptr::NonNull;

use runheap::{ChunkSource, Grant};

use super::os;

/// A source that maps each chunk with `mmap`. A page gets its memory when it is first touched, so
/// a large chunk costs only addresses. On Linux, a block that has a chunk of its own grows by
/// `mremap`, with no copy.
///
/// ```
/// use runheap::{LockedHeap, Spin};
/// use runheap_arch::hosted::{Madvise, Mmap};
///
/// #[global_allocator]
/// static HEAP: LockedHeap<Spin, Madvise, Mmap> =
///     // SAFETY: `Mmap` grants the private pages that the advice is for.
///     unsafe { LockedHeap::with_parts(Madvise, Mmap::new().min_grant_bytes(64 << 20)) };
///
/// let greeting = String::from("hello");
/// assert!(HEAP.stats().total_bytes > 63 << 20);
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Mmap {
    min_grant: usize,
}

impl Mmap {
    /// A source that grants what the heap would like.
    pub const fn new() -> Self {
        Self { min_grant: 0 }
    }

    /// Grants at least `bytes` at a time. When addresses are short, it falls back to what the heap
    /// would like, and then to what it needs.
    #[must_use]
    pub const fn min_grant_bytes(mut self, bytes: usize) -> Self {
        self.min_grant = bytes;
        self
    }
}

// SAFETY: each grant is a new private anonymous mapping, which is zero, and stays until released.
// `mremap` keeps the contents, and moves whole pages.
unsafe impl ChunkSource for Mmap {
    fn grow(&self, min_len: usize, wanted_len: usize) -> Option<Grant> {
        let wanted_len = wanted_len.max(min_len);
        let lens = [wanted_len.max(self.min_grant), wanted_len, min_len];
        lens.into_iter().find_map(|len| {
            let len = len.checked_next_multiple_of(os::page_size())?;
            Some(Grant::new(os::map(len)?, len).zeroed())
        })
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>) {
        // SAFETY: no grant lengthens another, so this is one whole mapping, and it is done with.
        unsafe { os::unmap(chunk) }
    }

    #[cfg(target_os = "linux")]
    unsafe fn resize(&self, chunk: NonNull<[u8]>, min_len: usize) -> Option<NonNull<[u8]>> {
        // SAFETY: the caller's promise makes it one whole mapping.
        unsafe { os::remap(chunk, min_len.checked_next_multiple_of(os::page_size())?) }
    }

    fn caller(&self) -> usize {
        // SAFETY: it has no precondition, and does not allocate.
        unsafe { libc::pthread_self() as usize }
    }
}

/// [`Mmap`], for the process's own heap.
pub(super) struct Addresses;

/// The least and the most to map at once, but for a block that needs more. Few chunks are quick to
/// search, and a page costs nothing until it is touched. But `mlockall` touches them all, and
/// `RLIMIT_DATA` counts them, so the heap starts small, and triples.
const GRANTS: (usize, usize) = match usize::BITS {
    64.. => (16 << 20, 256 << 20),
    _ => (8 << 20, 8 << 20),
};

// SAFETY: `Mmap` does the work, and has no state.
unsafe impl ChunkSource for Addresses {
    fn grow(&self, min_len: usize, wanted_len: usize) -> Option<Grant> {
        let ample = wanted_len.saturating_mul(if wanted_len > min_len { 4 } else { 1 });
        (Mmap::new().min_grant_bytes(ample.clamp(GRANTS.0, GRANTS.1))).grow(min_len, wanted_len)
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>) {
        // SAFETY: the caller's promise.
        unsafe { Mmap::new().release(chunk) }
    }

    unsafe fn resize(&self, chunk: NonNull<[u8]>, min_len: usize) -> Option<NonNull<[u8]>> {
        // SAFETY: the caller's promise.
        unsafe { Mmap::new().resize(chunk, min_len) }
    }

    fn caller(&self) -> usize {
        Mmap::new().caller()
    }

    fn is_plentiful(&self) -> bool {
        true
    }
}
