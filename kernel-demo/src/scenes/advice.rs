//! Idle pages go back to the kernel and to the host, and a cache gives way under pressure.
//!
//! The scene borrows the page tables and some frames for a heap of its own. `docs/advice.md` shows
//! the same parts as a kernel's global allocator.

use alloc::vec::Vec;
use core::alloc::{GlobalAlloc, Layout};
use core::iter;
use core::ptr::NonNull;

use defmt::Display2Format;
use runheap::{LockedHeap, Spin};
use runheap_arch::paging::{Balloon, PagedMemory};
use runheap_arch::x86_64::wait_for_runner;
use runheap_arch::{Boot, Frames, send_heap_map};
use runheap_guest::records::SCENES_ARGUMENT;
use runheap_guest::records::advice::{Cache, Checkpoint, Pages};
use runheap_guest::{argument, send};
use x86_64::VirtAddr;
use x86_64::structures::paging::{
    FrameAllocator, FrameDeallocator, OffsetPageTable, PhysFrame, Size4KiB, Translate,
};

const MIB: usize = 1 << 20;
const PAGE_BYTES: usize = 4096;
const FILL_BYTES: usize = 128 * MIB;
const BLOCK_WORDS: usize = 8192;
const BLOCK: Layout = Layout::new::<[u64; BLOCK_WORDS]>();
const AREA: VirtAddr = VirtAddr::new(0x4000_0000_0000);

type Memory<'a> = PagedMemory<OffsetPageTable<'a>, Ration<'a>>;
type Heap<'a> = LockedHeap<Spin, &'a Memory<'a>>;

pub(super) fn run(boot: &mut Boot) {
    let fill_bytes = FILL_BYTES.min(boot.frames.free_bytes() / 2 / MIB * MIB);
    if fill_bytes < 4 * MIB {
        defmt::warn!("too little RAM is left for this scene");
        send(&Pages::default());
        return send(&Cache::default());
    }
    let mut balloon = find_balloon(boot);

    let region_bytes = fill_bytes + fill_bytes / 32;
    let frames = Ration {
        frames: &mut boot.frames,
        // With some to spare for page tables.
        left: (region_bytes + MIB) / PAGE_BYTES,
    };
    let (memory, window) = (Memory::new(), boot.page_table.phys_offset());
    let heap = Heap::with_advice(&memory);
    // SAFETY: these are the active tables, with their own window. Only this scene uses the area,
    // and only on this CPU. The region is new, and the heap's advice governs it.
    unsafe {
        let mapper = OffsetPageTable::new(boot.page_table.level_4_table_mut(), window);
        memory.init(mapper, frames, AREA, 1 << 30);
        let region = memory.map_region(region_bytes).expect("no frames");
        heap.add_region(region.as_ptr().cast(), region.len())
            .expect("the region is not usable");
    }

    send(&give_back(&heap, &memory, balloon.as_mut(), fill_bytes));
    send(&squeeze_cache(&heap, fill_bytes));
    heap.check().expect("the heap is damaged");
    heap.purge();
    memory.reclaim(usize::MAX);
}

fn find_balloon(boot: &mut Boot) -> Option<Balloon> {
    let ring = boot.frames.take_region(Balloon::RING_BYTES)?;
    let start = VirtAddr::from_ptr(ring.as_ptr());
    let address = boot.page_table.translate_addr(start)?;
    // SAFETY: a region is contiguous, and nothing else in this kernel uses PCI.
    unsafe { Balloon::find(ring, address) }
        .inspect_err(|error| {
            defmt::warn!("{}, so the host keeps its memory", Display2Format(error))
        })
        .ok()
}

fn give_back(
    heap: &Heap<'_>,
    mut memory: &Memory<'_>,
    balloon: Option<&mut Balloon>,
    bytes: usize,
) -> Pages {
    let blocks = Blocks::fill(heap, bytes);
    snapshot(heap, "filled");
    checkpoint(Checkpoint::Filled);

    drop(blocks);
    snapshot(heap, "freed");
    heap.purge();
    snapshot(heap, "purged");
    let volatile_pages = heap.stats().pages.volatile_pages;
    let reported = balloon.map(|balloon| memory.report_to(balloon));
    checkpoint(Checkpoint::Purged);

    // The kernel wants more frames than are free, so volatile pages lose theirs.
    let wanted = bytes / 2 / PAGE_BYTES;
    let frames: Vec<_> = iter::from_fn(|| memory.allocate_frame())
        .take(wanted)
        .collect();
    assert_eq!(frames.len(), wanted, "the frames did not come back");
    let reclaimed = volatile_pages - memory.reclaimable_frames();
    for frame in frames {
        // SAFETY: it was just allocated, and never used.
        unsafe { memory.deallocate_frame(frame) };
    }

    let _blocks = Blocks::fill(heap, bytes);
    snapshot(heap, "refilled");
    checkpoint(Checkpoint::Reused);
    let pages = heap.stats().pages;
    Pages {
        freed_bytes: bytes as u64,
        volatile_bytes: (volatile_pages * PAGE_BYTES) as u64,
        reported_bytes: reported.map(|bytes| bytes as u64),
        reclaimed_bytes: (reclaimed * PAGE_BYTES) as u64,
        refaulted_bytes: pages.refaulted_pages * PAGE_BYTES as u64,
        advice_calls: pages.advice_calls,
    }
}

/// Fills three quarters of the heap with a cache, and then asks for half of the heap.
fn squeeze_cache(heap: &Heap<'_>, bytes: usize) -> Cache {
    let buffer_bytes = bytes / 32;
    let new = |_| heap.purgeable(buffer_bytes).expect("no room for a record");
    let mut buffers: Vec<_> = (0..24).map(new).collect();
    for (buffer, mark) in buffers.iter_mut().zip(1..) {
        buffer.pin().expect("no room for a buffer").fill(mark);
    }
    // Using the first few again makes them the newest.
    for buffer in &mut buffers[..6] {
        assert!(buffer.pin_if_survived().is_some(), "taken with no need");
    }

    snapshot(heap, "cache");
    let pressure = Blocks::fill(heap, bytes / 2);
    snapshot(heap, "pressure");
    let mut survived: Vec<bool> = (buffers.iter_mut().zip(1..))
        .map(|(buffer, mark)| {
            let kept = buffer.pin_if_survived();
            let intact = kept.map(|bytes| bytes.iter().step_by(512).all(|&byte| byte == mark));
            assert_ne!(intact, Some(false), "a buffer that survived has changed");
            intact.is_some()
        })
        .collect();
    drop(pressure);
    snapshot(heap, "survivors");
    survived.rotate_left(6);
    Cache {
        buffers: buffers.len() as u64,
        buffer_bytes: buffer_bytes as u64,
        pressure_bytes: bytes as u64 / 2,
        survivors: survived.iter().filter(|&&kept| kept).count() as u64,
        oldest_went_first: survived.is_sorted(),
    }
}

fn snapshot(heap: &Heap<'_>, label: &str) {
    send_heap_map("A heap with page advice", label, heap.page_map());
}

fn checkpoint(checkpoint: Checkpoint) {
    send(&checkpoint);
    // The runner always gives this argument. Without a runner, nothing would answer.
    if argument(SCENES_ARGUMENT).is_some() {
        wait_for_runner();
    }
}

/// Blocks that are each filled with their number, and checked as they are freed.
struct Blocks<'a, 'm>(&'a Heap<'m>, Vec<NonNull<[u64; BLOCK_WORDS]>>);

impl<'a, 'm> Blocks<'a, 'm> {
    fn fill(heap: &'a Heap<'m>, bytes: usize) -> Self {
        let filled = |number| {
            let block = heap.allocate(BLOCK).expect("the heap is full").cast();
            // SAFETY: the block is new, and laid out for this array.
            unsafe { block.write([number; BLOCK_WORDS]) };
            block
        };
        let count = (bytes / BLOCK.size()) as u64;
        Self(heap, (1..=count).map(filled).collect())
    }
}

impl Drop for Blocks<'_, '_> {
    fn drop(&mut self) {
        for (block, number) in self.1.iter().zip(1..) {
            // SAFETY: `fill` allocated the block with this layout, and wrote all of it.
            unsafe {
                let mut words = block.as_ref().iter().step_by(64);
                assert!(words.all(|&word| word == number), "a live block changed");
                self.0.dealloc(block.as_ptr().cast(), BLOCK);
            }
        }
    }
}

/// The machine's frames, but only so many, so that they run out whatever its size.
struct Ration<'a> {
    frames: &'a mut Frames,
    left: usize,
}

// SAFETY: each frame comes straight from `Frames`.
unsafe impl FrameAllocator<Size4KiB> for Ration<'_> {
    fn allocate_frame(&mut self) -> Option<PhysFrame> {
        self.left = self.left.checked_sub(1)?;
        self.frames.allocate_frame()
    }
}

impl FrameDeallocator<Size4KiB> for Ration<'_> {
    unsafe fn deallocate_frame(&mut self, frame: PhysFrame) {
        self.left += 1;
        // SAFETY: the caller's promise.
        unsafe { self.frames.deallocate_frame(frame) };
    }
}
