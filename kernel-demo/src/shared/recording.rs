//! A data logger with two faults, on a heap whose every call goes to the runner.

use core::alloc::GlobalAlloc;
use core::mem;

use allocator_api2::vec::Vec;
use runheap::record::Recorder;
use runheap_arch::{Boot, ToRunnerWithSites};

#[cfg(target_pointer_width = "32")]
type Heap = runheap::FirmwareHeap;
#[cfg(target_pointer_width = "64")]
type Heap = runheap::LockedHeap;

const PAGE: usize = 4096;
const HEAP_BYTES: usize = 3072;
const ROUNDS: usize = 24;
const UPDATE_BYTES: usize = 1536;

/// The argument `heap=BYTES` gives the heap another size.
pub fn run(boot: &mut Boot) {
    let bytes = runheap_guest::argument("heap").map_or(Ok(HEAP_BYTES), str::parse);
    let bytes = bytes.expect("`heap` is no number");
    let region = boot.frames.take_region(bytes.next_multiple_of(PAGE));
    let region = &mut region.expect("no RAM for the heap")[..bytes];

    let heap = Recorder::new(Heap::empty(), ToRunnerWithSites);
    heap.region(region.as_ptr().addr(), bytes);
    #[cfg(target_pointer_width = "32")]
    heap.init_from_slice(region);
    #[cfg(target_pointer_width = "64")]
    heap.lock().init_from_slice(region);

    heap.mark("booted");
    let is_logged = log(&heap).is_some();
    heap.mark("logged");
    // Most of the heap is free, but the leaked blocks have cut it into pieces.
    let has_room = is_logged && buffer(&heap, UPDATE_BYTES).is_some();
    defmt::info!("is there room for the update? {}", has_room);
}

/// Keeps a batch of readings, and then sends and frees them all.
#[inline(never)]
fn log<H: GlobalAlloc>(heap: &Recorder<H, ToRunnerWithSites>) -> Option<()> {
    let mut batch = [const { None }; ROUNDS];
    for (round, place) in batch.iter_mut().enumerate() {
        let mut reading = Vec::<u8, _>::new_in(heap);
        reading.try_reserve_exact(48 + round % 4 * 16).ok()?;
        *place = Some(reading);
        if round % 4 == 3 {
            let mut receipt = Vec::<u8, _>::new_in(heap);
            receipt.try_reserve_exact(40).ok()?; // This is the leak.
            mem::forget(receipt);
        }
    }
    Some(())
}

#[inline(never)]
fn buffer<H: GlobalAlloc>(heap: &Recorder<H, ToRunnerWithSites>, bytes: usize) -> Option<()> {
    Vec::<u8, _>::new_in(heap).try_reserve_exact(bytes).ok()
}
