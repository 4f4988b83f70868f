//! Blocks that check their own contents, and a workload in which CPUs pass them around.

use std::alloc::{GlobalAlloc, Layout};
use std::slice;
use std::sync::Mutex;

use fastrand::Rng;

use crate::machine::in_parallel;

type AnyHeap<'a> = &'a (dyn GlobalAlloc + Sync);

/// A live block, every byte of which is `byte`.
pub(crate) struct Block<'a> {
    heap: AnyHeap<'a>,
    start: *mut u8,
    layout: Layout,
    byte: u8,
}

// SAFETY: the block is this value's alone, and any CPU may free it.
unsafe impl Send for Block<'_> {}

impl<'a> Block<'a> {
    pub(crate) fn new(heap: AnyHeap<'a>, size: usize) -> Option<Self> {
        Self::with(
            heap,
            Layout::from_size_align(size, 8).unwrap(),
            false,
            size as u8 | 1,
        )
    }

    pub(crate) fn with(heap: AnyHeap<'a>, layout: Layout, zeroed: bool, byte: u8) -> Option<Self> {
        // SAFETY: no test asks for zero bytes.
        let start = unsafe {
            if zeroed {
                heap.alloc_zeroed(layout)
            } else {
                heap.alloc(layout)
            }
        };
        if start.is_null() {
            return None;
        }
        let mut block = Self {
            heap,
            start,
            layout,
            byte: 0,
        };
        block.assert_intact(if zeroed { layout.size() } else { 0 });
        block.fill(byte);
        Some(block)
    }

    fn fill(&mut self, byte: u8) {
        // SAFETY: the block is live, and this long.
        unsafe { self.start.write_bytes(byte, self.layout.size()) };
        self.byte = byte;
    }

    fn assert_intact(&self, len: usize) {
        assert!(
            self.start.addr().is_multiple_of(self.layout.align()),
            "{:?}",
            self.layout
        );
        // SAFETY: the block is live, and so many of its bytes have been written.
        let bytes = unsafe { slice::from_raw_parts(self.start, len) };
        // Two slices compare quickly even without optimisation.
        let intact = len == 0 || bytes[0] == self.byte && bytes[1..] == bytes[..len - 1];
        assert!(intact, "{:?} at {:p} was damaged", self.layout, self.start);
    }

    /// Returns whether there was room.
    pub(crate) fn resize(&mut self, size: usize) -> bool {
        // SAFETY: the block is live, with this layout.
        let start = unsafe { self.heap.realloc(self.start, self.layout, size) };
        if start.is_null() {
            return false;
        }
        let kept = size.min(self.layout.size());
        self.start = start;
        self.layout = Layout::from_size_align(size, self.layout.align()).unwrap();
        self.assert_intact(kept);
        self.fill(self.byte.wrapping_add(1));
        true
    }
}

impl Drop for Block<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.assert_intact(self.layout.size());
            // SAFETY: the block is live, with this layout.
            unsafe { self.heap.dealloc(self.start, self.layout) };
        }
    }
}

/// Each CPU replaces or resizes blocks on one shelf, at every alignment and at sizes up to 128 KiB.
/// `between` gets the CPU and the step. Returns how many requests failed.
pub(crate) fn swap_blocks(
    heap: AnyHeap<'_>,
    cpus: usize,
    steps: usize,
    between: impl Fn(usize, usize) + Sync,
) -> usize {
    let shelf: Vec<Mutex<Option<Block<'_>>>> = (0..512).map(|_| Mutex::new(None)).collect();
    let failures = Mutex::new(0);
    in_parallel(cpus, |cpu| {
        let mut random = Rng::with_seed(cpu as u64);
        for step in 0..steps {
            let bits = if random.u8(..4) == 0 { 17 } else { 9 };
            let most = 1 << random.u32(3..=bits);
            let size = random.usize(1..=most);
            let align = 1
                << if random.u8(..8) == 0 {
                    random.u32(..=13)
                } else {
                    3
                };
            let mut place = shelf[random.usize(..shelf.len())].lock().unwrap();
            let was_met = match &mut *place {
                Some(block) if random.u8(..3) == 0 => block.resize(size),
                place => {
                    let layout = Layout::from_size_align(size, align).unwrap();
                    *place = Block::with(heap, layout, random.bool(), random.u8(1..));
                    place.is_some()
                }
            };
            drop(place);
            if !was_met {
                *failures.lock().unwrap() += 1;
            }
            between(cpu, step);
        }
    });
    failures.into_inner().unwrap()
}
