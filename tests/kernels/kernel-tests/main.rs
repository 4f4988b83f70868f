//! The tests that `runheap test` runs. Each gets a machine of its own.

#![no_std]
#![no_main]

extern crate alloc;

mod heap;
#[cfg(target_arch = "x86_64")]
mod paging;
#[cfg(target_arch = "x86_64")]
mod pc;

use runheap::LockedHeap;
use runheap_arch::Boot;
use spin::Mutex;

const HEAP_BYTES: usize = 32 << 20;

#[global_allocator]
static HEAP: LockedHeap = LockedHeap::empty();
static BOOT: Mutex<Option<Boot>> = Mutex::new(None);

runheap_arch::entry!(main);

fn main(mut boot: Boot) {
    let region = boot.frames.take_region(HEAP_BYTES);
    HEAP.lock()
        .init_from_slice(region.expect("no RAM for the heap"));
    *BOOT.lock() = Some(boot);
    runheap_guest::run_tests()
}

/// The rest of the machine, for the one test that runs on it.
fn take_boot() -> Boot {
    BOOT.lock().take().expect("a test takes it once")
}
