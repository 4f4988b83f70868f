//! Chunks for a WebAssembly module.

use core::arch::wasm32::memory_grow;

use super::{ChunkSource, Grant};
use crate::base::*;

/// Bytes in a page of linear memory.
const WASM_PAGE: usize = 64 << 10;

/// Memory is never given back and growing it is cheap, so no more than this is taken in advance.
const MOST_WANTED: usize = 4 << 20;

/// A source that grows a WebAssembly module's memory. That never shrinks, so the heap keeps and
/// reuses all that it is given.
///
/// `LockedHeap::with_source(WasmMemory::new())` makes a heap for `#[global_allocator]`, of the type
/// `LockedHeap<Spin, NoAdvice, WasmMemory>`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct WasmMemory;

impl WasmMemory {
    /// The source for memory 0. Other code may grow that too.
    pub const fn new() -> Self {
        Self
    }
}

// SAFETY: the pages that `memory.grow` adds are zero, and nobody else is given them. They lie outside
// any of Rust's allocations, so a pointer with exposed provenance reaches all of them.
unsafe impl ChunkSource for WasmMemory {
    fn grow(&self, min_len: usize, wanted_len: usize) -> Option<Grant> {
        let wanted_len = wanted_len.min(MOST_WANTED).max(min_len);
        [wanted_len - wanted_len % min_len.max(1), min_len]
            .into_iter()
            .find_map(|len| {
                let len = len.checked_next_multiple_of(WASM_PAGE)?;
                // A refusal is `usize::MAX`, whose product overflows.
                let start = memory_grow(0, len / WASM_PAGE).checked_mul(WASM_PAGE)?;
                let start = NonNull::new(ptr::with_exposed_provenance_mut(start))?;
                Some(Grant::new(start, len).zeroed().lengthening())
            })
    }

    unsafe fn release(&self, _: NonNull<[u8]>) {}

    fn takes_back(&self) -> bool {
        false
    }

    fn caller(&self) -> usize {
        0
    }

    fn is_reentrant(&self) -> bool {
        true
    }
}
