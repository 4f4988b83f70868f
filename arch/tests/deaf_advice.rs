//! `Madvise` where `MADV_DONTNEED` succeeds and does nothing, as under some versions of qemu-user.
//! That system is simulated: this program has a `madvise` of its own.
#![cfg(target_os = "linux")]

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use runheap_arch::hosted::HostedHeap;

#[global_allocator]
static HEAP: HostedHeap = HostedHeap::new();

static CALLS: AtomicUsize = AtomicUsize::new(0);

#[unsafe(no_mangle)]
extern "C" fn madvise(_: *mut c_void, _: usize, _: c_int) -> c_int {
    CALLS.fetch_add(1, Relaxed);
    0
}

#[test]
fn a_zeroed_block_on_purged_pages_is_zero_and_the_advice_is_tried_once() {
    const LEN: usize = 4 << 20;
    for _ in 0..3 {
        drop(black_box(vec![1_u8; LEN]));
        HEAP.purge();
        assert!(black_box(vec![0_u8; LEN]).iter().all(|&byte| byte == 0));
    }
    assert!(HEAP.stats().pages.refaulted_pages > 0);
    assert_eq!(CALLS.load(Relaxed), 1);
}
