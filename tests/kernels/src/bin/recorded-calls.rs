//! Seeded calls on a recorded heap of a given size. It passes if none is refused.
//!
//! Its arguments are `heap=firmware|locked bytes=N live=N seed=N`, where `live` is about how many bytes
//! the blocks come to, and `skew=N` and `hang`, which are optional.

#![no_std]
#![no_main]

use core::alloc::{GlobalAlloc, Layout};
use core::ptr;

use runheap::FirmwareHeap;
use runheap::record::Recorder;
use runheap_arch::{Boot, ToRunner};
use runheap_guest::argument;

const SLOTS: usize = 48;
const CALLS: usize = 1500;
/// `LockedHeap` places slabs at multiples of this. A Cortex-M0 has no room for that, and no need.
const ALIGN: usize = if cfg!(target_has_atomic = "ptr") {
    32 << 10
} else {
    64
};

/// This kernel allocates nothing, but other kernels in the package make cargo link `alloc`.
#[global_allocator]
static UNUSED: FirmwareHeap = FirmwareHeap::empty();

runheap_arch::entry!(main);

fn number(key: &str) -> usize {
    argument(key).map_or(0, |text| text.parse().unwrap())
}

fn main(mut boot: Boot) {
    let (bytes, skew) = (number("bytes"), number("skew"));
    let region = boot.frames.take_region(bytes + skew + ALIGN).unwrap();
    let start = region.as_ptr().addr().wrapping_neg() % ALIGN + skew;
    let region = &mut region[start..][..bytes];
    let start = region.as_ptr().addr();
    let has_met_all = match argument("heap") {
        #[cfg(target_has_atomic = "ptr")]
        Some("locked") => {
            let heap = runheap::LockedHeap::empty();
            heap.lock().init_from_slice(region);
            churn(heap, start, bytes)
        }
        _ => {
            let heap = FirmwareHeap::empty();
            heap.init_from_slice(region);
            churn(heap, start, bytes)
        }
    };
    if argument("hang").is_some() {
        defmt::info!("hanging");
        loop {
            core::hint::spin_loop();
        }
    }
    runheap_guest::exit(has_met_all);
}

fn churn(heap: impl GlobalAlloc, start: usize, bytes: usize) -> bool {
    let heap = Recorder::new(heap, ToRunner);
    heap.region(start, bytes);
    let mut random = fastrand::Rng::with_seed(number("seed") as u64);
    let longest = (8 * number("live") / SLOTS) as u32;
    let mut blocks = [(ptr::null_mut::<u8>(), Layout::new::<u8>()); SLOTS];
    (0..CALLS).all(|_| {
        let (block, layout) = &mut blocks[random.u32(..SLOTS as u32) as usize];
        let size = 1 + (random.u32(..longest) >> random.u32(..6)) as usize;
        let align = [1, 4, 8, 8, 8, 8, 16, 64][random.u32(..8) as usize];
        let old = *layout;
        let align = if block.is_null() { align } else { old.align() };
        *layout = Layout::from_size_align(size, align).unwrap();
        // SAFETY: no size is zero, and a block that is not null is live, with the layout `old`.
        *block = unsafe {
            match (block.is_null(), random.u32(..3)) {
                (true, 0) => heap.alloc_zeroed(*layout),
                (true, _) => heap.alloc(*layout),
                (false, 0) => heap.realloc(*block, old, size),
                (false, _) => {
                    heap.dealloc(core::mem::replace(block, ptr::null_mut()), old);
                    return true;
                }
            }
        };
        !block.is_null()
    })
}
