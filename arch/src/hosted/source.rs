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
