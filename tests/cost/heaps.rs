//! The allocators behind one trait, each set up as its documentation advises.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::NonNull;

use rlsf::{Tlsf, int::BinInteger};
use talc::source::Manual;

pub(crate) type Block = NonNull<u8>;
pub(crate) type LinkedList = linked_list_allocator::Heap;
pub(crate) type Talc = talc::TalcCell<Manual>;
/// rlsf leaves the size of its table to the user. This one serves blocks of up to 64 KiB.
#[allow(dead_code, reason = "only an image has it")]
pub(crate) type Rlsf64Kib = Tlsf<'static, u16, u16, 12, 16>;

/// The methods have the contracts of `runheap::Heap`'s, and no size is zero.
pub(crate) trait Subject {
    #[allow(dead_code, reason = "an image's heap is a constant")]
    fn empty() -> Self;
    unsafe fn give(&mut self, start: *mut u8, len: usize);
    fn take(&mut self, layout: Layout) -> Option<Block>;
    unsafe fn free(&mut self, block: Block, layout: Layout);
    unsafe fn resize(&mut self, block: Block, old: Layout, new: Layout) -> Option<Block>;
}

impl Subject for runheap::Heap {
    fn empty() -> Self {
        Self::empty()
    }

    unsafe fn give(&mut self, start: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        let _ = unsafe { self.add_region(start, len) };
    }

    fn take(&mut self, layout: Layout) -> Option<Block> {
        self.allocate(layout).ok()
    }

    unsafe fn free(&mut self, block: Block, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.deallocate(block, layout) }
    }

    unsafe fn resize(&mut self, block: Block, old: Layout, new: Layout) -> Option<Block> {
        // SAFETY: the caller's promise.
        unsafe { self.reallocate(block, old, new.size()) }.ok()
    }
}

impl Subject for LinkedList {
    fn empty() -> Self {
        Self::empty()
    }

    unsafe fn give(&mut self, start: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.init(start, len) }
    }

    fn take(&mut self, layout: Layout) -> Option<Block> {
        self.allocate_first_fit(layout).ok()
    }

    unsafe fn free(&mut self, block: Block, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.deallocate(block, layout) }
    }

    /// It has none of its own, so this is what `GlobalAlloc` provides.
    unsafe fn resize(&mut self, block: Block, old: Layout, new: Layout) -> Option<Block> {
        let moved = self.take(new)?;
        // SAFETY: the caller's promise. The new block is apart, and holds what is kept.
        unsafe {
            block.copy_to_nonoverlapping(moved, old.size().min(new.size()));
            self.deallocate(block, old);
        }
        Some(moved)
    }
}

impl Subject for Talc {
    fn empty() -> Self {
        Self::new(Manual)
    }

    unsafe fn give(&mut self, start: *mut u8, len: usize) {
        // SAFETY: the caller's promise, and `Manual` allows claims.
        unsafe { self.claim(start, len) };
    }

    fn take(&mut self, layout: Layout) -> Option<Block> {
        // SAFETY: the size is not zero.
        NonNull::new(unsafe { self.alloc(layout) })
    }

    unsafe fn free(&mut self, block: Block, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.dealloc(block.as_ptr(), layout) }
    }

    unsafe fn resize(&mut self, block: Block, old: Layout, new: Layout) -> Option<Block> {
        // SAFETY: the caller's promise.
        NonNull::new(unsafe { self.realloc(block.as_ptr(), old, new.size()) })
    }
}

impl<F: BinInteger, S: BinInteger, const FIRST: usize, const SECOND: usize> Subject
    for Tlsf<'static, F, S, FIRST, SECOND>
{
    fn empty() -> Self {
        Self::new()
    }

    unsafe fn give(&mut self, start: *mut u8, len: usize) {
        // SAFETY: the caller's promise, and no region is at null.
        unsafe {
            let start = NonNull::new_unchecked(start);
            self.insert_free_block_ptr(NonNull::slice_from_raw_parts(start, len));
        }
    }

    fn take(&mut self, layout: Layout) -> Option<Block> {
        self.allocate(layout)
    }

    unsafe fn free(&mut self, block: Block, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.deallocate(block, layout.align()) }
    }

    unsafe fn resize(&mut self, block: Block, _: Layout, new: Layout) -> Option<Block> {
        // SAFETY: the caller's promise, and the alignment is kept.
        unsafe { self.reallocate(block, new) }
    }
}

/// The heaps that have embedded-alloc's methods, and so a critical section.
macro_rules! locked {
    ($($heap:ty),*) => {$(
        impl Subject for $heap {
            fn empty() -> Self {
                Self::empty()
            }

            unsafe fn give(&mut self, start: *mut u8, len: usize) {
                // SAFETY: the caller's promise.
                unsafe { self.init(start.expose_provenance(), len) }
            }

            #[inline(always)]
            fn take(&mut self, layout: Layout) -> Option<Block> {
                // SAFETY: the size is not zero.
                NonNull::new(unsafe { self.alloc(layout) })
            }

            #[inline(always)]
            unsafe fn free(&mut self, block: Block, layout: Layout) {
                // SAFETY: the caller's promise.
                unsafe { self.dealloc(block.as_ptr(), layout) }
            }

            #[inline(always)]
            unsafe fn resize(&mut self, block: Block, old: Layout, new: Layout) -> Option<Block> {
                // SAFETY: the caller's promise.
                NonNull::new(unsafe { self.realloc(block.as_ptr(), old, new.size()) })
            }
        }
    )*};
}

locked!(
    runheap::FirmwareHeap,
    embedded_alloc::TlsfHeap,
    embedded_alloc::LlffHeap
);

/// talc links `alloc`, which wants a global allocator. Nothing calls it.
struct Refuse;

#[global_allocator]
static REFUSE: Refuse = Refuse;

// SAFETY: it hands out no blocks.
unsafe impl GlobalAlloc for Refuse {
    unsafe fn alloc(&self, _: Layout) -> *mut u8 {
        core::ptr::null_mut()
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}
