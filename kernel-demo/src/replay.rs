//! Sizes a microcontroller's `LockedHeap`, for `runheap size`. It runs on the Cortex-M3.

#![no_std]
#![no_main]

use core::mem::MaybeUninit;
use core::{ptr, slice};

use runheap::record::replay::{self, Slot, Step, Subject};
use runheap_arch::Boot;
use runheap_guest::records::replay::{Found, STEPS_AT, STEPS_BYTES};
use runheap_guest::{argument, send};

/// Nothing here allocates, but other kernels in the package make cargo link `alloc`.
#[global_allocator]
static UNUSED: runheap::FirmwareHeap = runheap::FirmwareHeap::empty();

runheap_arch::entry!(main);

fn main(mut boot: Boot) {
    let number = |key| argument(key)?.parse::<usize>().ok();
    let numbers = ["steps", "slots", "floor", "align", "skew"].map(number);
    let [
        Some(count),
        Some(slots),
        Some(floor),
        Some(align),
        Some(skew),
    ] = numbers
    else {
        return send(&Found(None));
    };
    let loaded = boot
        .frames
        .take_region(STEPS_BYTES)
        .expect("no RAM for the calls");
    assert!(
        loaded.as_ptr().addr() == STEPS_AT as usize && count <= STEPS_BYTES / size_of::<Step>()
    );
    // SAFETY: QEMU has put the steps there, and any bytes are a step.
    let steps = unsafe { slice::from_raw_parts(loaded.as_ptr().cast::<Step>(), count) };

    let memory = boot.frames.take_region(boot.frames.free_bytes());
    // SAFETY: the new type is as uninitialised as the bytes were.
    let (_, room, _) = unsafe {
        memory
            .expect("it is free")
            .align_to_mut::<MaybeUninit<Slot>>()
    };
    let (table, memory) = room.split_at_mut(slots);
    table.fill(MaybeUninit::new(Slot::default()));
    // SAFETY: each has just been written.
    let slots = unsafe { &mut *(ptr::from_mut(table) as *mut [Slot]) };
    // SAFETY: the new type is as uninitialised as the slots were.
    let (_, memory, _) = unsafe { memory.align_to_mut::<MaybeUninit<u8>>() };

    let start = memory.as_ptr().addr().wrapping_neg() % align + skew;
    let memory = memory.get_mut(start..).unwrap_or_default();
    let sizes = replay::search(floor as u64, 8, memory.len() as u64, |len| {
        let region = &mut memory[..len as usize];
        replay::fits(Subject::Locked, region, slots, &mut |run| _ = run(steps))
    });
    let numbers = sizes.map(|it| [it.step, it.smallest, it.safe, it.largest_tried, it.replays]);
    send(&Found(numbers));
}
