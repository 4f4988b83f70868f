//! A file here is a kernel of its own. Each test gets a fresh machine.

#![no_std]
#![no_main]

extern crate alloc;

use alloc::vec::Vec;

use runheap_guest::test;

#[global_allocator]
static HEAP: runheap::LockedHeap = runheap::LockedHeap::empty();

runheap_arch::entry!(main);

fn main(mut boot: runheap_arch::Boot) {
    let region = boot.frames.take_region(4096).expect("no RAM for the heap");
    HEAP.lock().init_from_slice(region);
    runheap_guest::run_tests()
}

#[test]
fn a_request_beyond_the_heap_is_refused() {
    assert!(Vec::<u8>::new().try_reserve(8192).is_err());
}
