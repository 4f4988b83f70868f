//! The tests that `runheap test` runs. Each gets a machine of its own.

#![no_std]
#![no_main]

extern crate alloc;

mod firmware;
mod heap;
mod malloc;
mod model;
#[cfg(target_arch = "x86_64")]
mod paging;
#[cfg(target_arch = "x86_64")]
mod pc;
mod shadow;

use runheap_arch::Boot;
use runheap_test_kernels::machine::{self, take_boot};

const HEAP_BYTES: usize = match (cfg!(target_has_atomic = "ptr"), usize::BITS) {
    (false, _) => 4 << 10,
    (true, 32) => 4 << 20,
    (true, _) => 32 << 20,
};

#[cfg(target_has_atomic = "ptr")]
type Global = runheap::LockedHeap;
#[cfg(not(target_has_atomic = "ptr"))]
type Global = runheap::FirmwareHeap;

#[global_allocator]
static HEAP: Global = Global::empty();

runheap_arch::entry!(main);

fn main(mut boot: Boot) {
    let region = boot.frames.take_region(HEAP_BYTES);
    let region = region.expect("no RAM for the heap");
    #[cfg(target_has_atomic = "ptr")]
    HEAP.lock().init_from_slice(region);
    #[cfg(not(target_has_atomic = "ptr"))]
    HEAP.init_from_slice(region);
    machine::run_tests(boot)
}

#[runheap_guest::test]
#[should_panic(expected = "the hook heard of the first")]
fn the_panic_hook_is_told_of_the_panic_and_may_panic_itself() {
    runheap_arch::set_panic_hook(|info| panic!("the hook heard of {}", info.message()));
    panic!("the first");
}
