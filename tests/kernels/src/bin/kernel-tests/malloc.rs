//! The `malloc` family, called as C calls it: by its symbols.

use core::ffi::{c_int, c_void};
use core::hint::black_box;
use core::{ptr, slice};

use runheap_guest::test;

use crate::heap::assert_empty_and_sound;
use crate::{HEAP, HEAP_BYTES};

type Pointer = *mut c_void;

unsafe extern "C" {
    fn malloc(size: usize) -> Pointer;
    fn calloc(count: usize, size: usize) -> Pointer;
    fn realloc(bytes: Pointer, size: usize) -> Pointer;
    fn reallocarray(bytes: Pointer, count: usize, size: usize) -> Pointer;
    fn free(bytes: Pointer);
    fn aligned_alloc(align: usize, size: usize) -> Pointer;
    fn memalign(align: usize, size: usize) -> Pointer;
    fn posix_memalign(out: *mut Pointer, align: usize, size: usize) -> c_int;
    fn malloc_usable_size(bytes: Pointer) -> usize;
    fn _malloc_r(context: Pointer, size: usize) -> Pointer;
    fn _calloc_r(context: Pointer, count: usize, size: usize) -> Pointer;
    fn _memalign_r(context: Pointer, align: usize, size: usize) -> Pointer;
    fn _realloc_r(context: Pointer, bytes: Pointer, size: usize) -> Pointer;
    fn _free_r(context: Pointer, bytes: Pointer);
    fn _malloc_usable_size_r(context: Pointer, bytes: Pointer) -> usize;
}

/// Hides the arguments and the result, or the compiler would answer from what it knows of C.
macro_rules! c {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: each test passes only null, or a block that is live.
        unsafe { black_box($function($(black_box($argument)),*)) }
    };
}

const NULL: Pointer = ptr::null_mut();

/// Checks that the block's first `kept` bytes are `old`, and then fills all of it with `new`.
fn refill(block: Pointer, kept: usize, old: u8, new: u8) {
    assert!(!block.is_null());
    let len = c!(malloc_usable_size(block));
    // SAFETY: the block is live and that long, and its first `kept` bytes have been written.
    unsafe {
        let bytes = slice::from_raw_parts(block.cast::<u8>(), kept);
        assert!(bytes.iter().all(|&byte| byte == old));
        block.cast::<u8>().write_bytes(new, len);
    }
}

#[test]
fn blocks_come_from_the_global_heap_aligned_for_any_type() {
    let blocks = [0, 0, 1, 7, 100, 500].map(|size| (c!(malloc(size)), size));
    assert_eq!(HEAP.stats().live_blocks, 6);
    for (block, size) in blocks {
        assert_eq!(block.addr() % align_of::<u128>(), 0);
        assert!(c!(malloc_usable_size(block)) >= size);
        refill(block, 0, 0, 0xff);
    }
    blocks.into_iter().for_each(|(block, _)| c!(free(block)));
    c!(free(NULL));
    assert_eq!(c!(malloc_usable_size(NULL)), 0);
    assert_empty_and_sound();
}

#[test]
fn calloc_wipes_a_block_that_was_used() {
    for _ in 0..2 {
        let block = c!(calloc(25, 8));
        refill(block, 200, 0, 0xa5);
        c!(free(block));
    }
}

#[test]
fn realloc_keeps_the_bytes_and_the_alignment() {
    for (mut block, align) in [(c!(realloc(NULL, 10)), 8), (c!(memalign(128, 10)), 128)] {
        refill(block, 0, 0, 3);
        let mut len = 10;
        for size in [40, 600, 20, 0, 90] {
            let fence = c!(malloc(1));
            block = c!(reallocarray(block, size / 10, 10));
            refill(block, len.min(size), 3, 3);
            assert_eq!(block.addr() % align, 0);
            len = size;
            c!(free(fence));
        }
        c!(free(block));
    }
    assert_empty_and_sound();
}

#[test]
fn a_size_that_cannot_be_met_gives_null_and_leaves_the_block() {
    let block = c!(malloc(16));
    refill(block, 0, 0, 5);
    for size in [HEAP_BYTES, isize::MAX as usize, usize::MAX - 7, usize::MAX] {
        assert_eq!([c!(malloc(size)), c!(realloc(block, size))], [NULL; 2]);
    }
    // The product wraps round to 2.
    let half = usize::MAX / 2 + 2;
    assert_eq!(c!(calloc(half, 2)), NULL);
    assert_eq!(c!(reallocarray(block, half, 2)), NULL);
    refill(block, 16, 5, 5);
    c!(free(block));
    assert_empty_and_sound();
}

#[test]
fn an_alignment_is_met_or_refused() {
    let mut block = NULL;
    let out = &raw mut block;
    for align in [0, 3, 24, 1 << (usize::BITS - 1)] {
        assert_eq!(c!(aligned_alloc(align, 8)), NULL);
    }
    for (align, size, error) in [(2, 8, 22), (24, 8, 22), (64, HEAP_BYTES, 12)] {
        assert_eq!((c!(posix_memalign(out, align, size)), block), (error, NULL));
    }
    assert_eq!(c!(posix_memalign(out, 512, 8)), 0);
    assert!(!block.is_null() && block.addr().is_multiple_of(512));
    c!(free(block));
    assert_empty_and_sound();
}

#[test]
fn newlib_shares_the_blocks_of_the_plain_functions() {
    let block = c!(_calloc_r(NULL, 3, 4));
    let block = c!(_realloc_r(NULL, block, 50));
    assert_eq!(c!(_malloc_usable_size_r(NULL, block)), 50);
    refill(block, 12, 0, 1);
    c!(free(block));
    let block = c!(_malloc_r(NULL, 9));
    c!(free(block));
    let block = c!(_memalign_r(NULL, 256, 9));
    assert_eq!(block.addr() % 256, 0);
    c!(_free_r(NULL, block));
    assert_empty_and_sound();
}
