//! The machine's physical frames: singly, as a large frame, for DMA, and under a heap that grows.

use alloc::vec::Vec;
use core::alloc::{GlobalAlloc, Layout};
use core::ops::Range;
use core::{iter, mem};

use runheap::frames::{FRAME_BYTES, Request, SharedFrames};
use runheap::{LockedHeap, NoAdvice};
use runheap_arch::{Boot, IrqSpin};
use runheap_guest::records::frames::Step;
use runheap_guest::send;

const RING: Request = Request::bytes(48 << 10).aligned(64 << 10).below(1 << 32);
const BLOCK: Layout = Layout::new::<[u8; 50_000]>();
const MOST_BLOCKS: u64 = 400;

type Frames = SharedFrames<'static, IrqSpin>;

pub(super) fn run(boot: &mut Boot) {
    let frames = Frames::new(|| 0);
    frames
        .init(mem::take(&mut *boot.frames))
        .expect("it is new");
    step(&frames, "start", None);
    fill(&frames);
    for (name, request) in [("2 MiB frame", Request::LARGE), ("DMA ring", RING)] {
        let address = frames.allocate(request).ok();
        step(&frames, name, address);
        // SAFETY: nothing has used them.
        let freed = address.map(|address| unsafe { frames.free(address, request.count()) });
        freed.transpose().expect("they were allocated");
    }
    grow_heap(&frames);
    step(&frames, "end", None);
    *boot.frames = frames.into_inner();
}

fn step(frames: &Frames, name: &str, address: Option<u64>) {
    frames.check().expect("the map of frames is damaged");
    let stats = frames.stats();
    send(&Step {
        name,
        address,
        free_frames: stats.free_frames,
        free_large_frames: stats.free_large_frames,
    });
}

/// Takes every frame, one by one, and frees each. They come from the top down, so a few ranges can
/// remember them all.
fn fill(frames: &Frames) {
    let mut taken: Vec<Range<u64>> = Vec::new();
    while let Ok(address) = frames.allocate(Request::FRAME) {
        match taken.last_mut() {
            Some(last) if last.start == address + FRAME_BYTES => last.start = address,
            _ => taken.push(address..address + FRAME_BYTES),
        }
    }
    step(frames, "all taken", None);
    for address in taken
        .into_iter()
        .flat_map(|it| it.step_by(FRAME_BYTES as usize))
    {
        // SAFETY: nothing has used it.
        unsafe { frames.free(address, 1) }.expect("it was allocated");
    }
    step(frames, "all freed", None);
}

fn grow_heap(frames: &Frames) {
    let heap = LockedHeap::<IrqSpin, NoAdvice, _>::with_source(frames);
    let count = MOST_BLOCKS.min(frames.stats().free_frames * FRAME_BYTES / 4 / BLOCK.size() as u64);
    let blocks = iter::repeat_with(|| heap.allocate(BLOCK).expect("the heap did not grow"));
    let blocks: Vec<_> = blocks.take(count as usize).collect();
    step(frames, "heap grown", None);
    for block in blocks {
        // SAFETY: it is a live block of that heap and layout.
        unsafe {
            block.write_bytes(0xa5, BLOCK.size());
            heap.dealloc(block.as_ptr(), BLOCK);
        }
    }
    heap.check().expect("the heap is damaged");
    heap.purge();
}
