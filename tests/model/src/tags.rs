//! A simulated machine, whose CPU and call stack are whatever the test says.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use runheap::tags::{Context, Cpu, KeyId, Mode, Query, Tag, Tagged, Tags};
use runheap::{CpuSlot, Cpus, LockedHeap, SmpHeap};

/// How many CPUs have a slot.
pub const CPUS: usize = 4;

thread_local! {
    /// This thread's scope word.
    pub static SCOPE: Cell<usize> = const { Cell::new(0) };
    /// The CPU that this thread runs as.
    pub static CPU: Cell<Cpu> = const { Cell::new(Cpu::Exclusive(0)) };
    /// The return addresses that this thread's stack seems to have.
    pub static STACK: Cell<&'static [usize]> = const { Cell::new(&[]) };
    /// The size and key at each address, as this thread's context was told.
    pub static OBSERVED: RefCell<BTreeMap<usize, (usize, KeyId)>> = RefCell::default();
}

/// The context that reads those variables.
pub struct Simulated;

// SAFETY: no method panics.
unsafe impl Context for Simulated {
    fn scope_word() -> usize {
        SCOPE.get()
    }

    fn set_scope_word(word: usize) {
        SCOPE.set(word);
    }

    fn with_cpu<T>(f: impl FnOnce(Cpu) -> T) -> T {
        f(CPU.get())
    }

    fn callers(frames: &mut [usize]) {
        for (frame, call) in frames.iter_mut().zip(STACK.get()) {
            *frame = *call;
        }
    }

    fn allocated(block: NonNull<u8>, size: usize, key: KeyId) {
        OBSERVED.with_borrow_mut(|blocks| blocks.insert(block.addr().get(), (size, key)));
    }

    fn freeing(block: NonNull<u8>, _: usize, _: KeyId) {
        OBSERVED.with_borrow_mut(|blocks| blocks.remove(&block.addr().get()));
    }
}

/// The machine's CPUs, for an `SmpHeap`.
#[derive(Default)]
pub struct Slots([CpuSlot; CPUS]);

// SAFETY: the tests that share a heap give each thread a CPU of its own.
unsafe impl Cpus for Slots {
    fn with_slot<T>(&self, f: impl FnOnce(Option<&CpuSlot>) -> T) -> T {
        f(match CPU.get() {
            Cpu::Exclusive(cpu) => self.0.get(cpu),
            Cpu::Shared(_) => None,
        })
    }
}

/// A tagged heap on this machine.
pub type Rig<H, M> = Tagged<'static, H, Tags<Simulated, M>>;

/// Memory that is never freed.
pub fn region(len: usize) -> &'static mut [MaybeUninit<u8>] {
    Box::leak(Box::new_uninit_slice(len))
}

/// A `LockedHeap` of `len` bytes.
pub fn locked(len: usize) -> LockedHeap {
    let heap = LockedHeap::empty();
    heap.lock().init_from_slice(region(len));
    heap
}

/// An `SmpHeap` of `len` bytes.
pub fn smp(len: usize) -> SmpHeap<Slots> {
    let heap = SmpHeap::new(Slots::default());
    // SAFETY: the region is leaked.
    unsafe { heap.add_region(region(len).as_mut_ptr().cast(), len) }.unwrap();
    heap
}

/// Wraps `heap`, with a table of its own.
pub fn tagged<M: Mode + 'static, H>(heap: H) -> Rig<H, M> {
    Tagged::new(heap, Box::leak(Box::default()))
}

/// A `LockedHeap` of 1 MiB.
pub fn rig<M: Mode + 'static>() -> Rig<LockedHeap, M> {
    tagged(locked(1 << 20))
}

/// A tag that has only an origin.
pub const fn origin(name: &str) -> Tag {
    Tag::new().origin(name)
}

/// `size` bytes, at any alignment.
pub fn layout(size: usize) -> Layout {
    Layout::from_size_align(size, 1).unwrap()
}

/// A live block, which is freed when it is dropped.
pub struct Block<'a> {
    heap: &'a (dyn GlobalAlloc + Sync),
    /// Its first byte.
    pub start: NonNull<u8>,
    /// Its layout now.
    pub layout: Layout,
}

// SAFETY: it owns its bytes, and its heap is `Sync`.
unsafe impl Send for Block<'_> {}

impl<'a> Block<'a> {
    /// A block of `size` bytes, which the heap must have room for.
    pub fn new(heap: &'a (dyn GlobalAlloc + Sync), size: usize) -> Self {
        Self::try_new(heap, layout(size), false).unwrap()
    }

    /// A block, if the heap has room.
    pub fn try_new(
        heap: &'a (dyn GlobalAlloc + Sync),
        layout: Layout,
        zeroed: bool,
    ) -> Option<Self> {
        assert!(layout.size() > 0);
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe {
            match zeroed {
                true => heap.alloc_zeroed(layout),
                false => heap.alloc(layout),
            }
        })?;
        assert!(start.addr().get().is_multiple_of(layout.align()));
        let block = Self {
            heap,
            start,
            layout,
        };
        assert!(!zeroed || block.begins_with(0, layout.size()));
        block.fill();
        Some(block)
    }

    /// Returns whether the heap could.
    pub fn resize(&mut self, size: usize) -> bool {
        let new = Layout::from_size_align(size, self.layout.align()).unwrap();
        // SAFETY: the block is live, and the new size makes a layout.
        let moved = unsafe { self.heap.realloc(self.start.as_ptr(), self.layout, size) };
        let Some(start) = NonNull::new(moved) else {
            return false;
        };
        let kept = size.min(self.layout.size());
        (self.start, self.layout) = (start, new);
        assert!(self.begins_with(0xff, kept));
        self.fill();
        true
    }

    /// Every byte is written, so a trailer that lay within the block would be lost.
    fn fill(&self) {
        // SAFETY: the block is live.
        unsafe { self.start.write_bytes(0xff, self.layout.size()) };
    }

    fn begins_with(&self, byte: u8, len: usize) -> bool {
        // SAFETY: the callers name bytes of the block that have been written.
        let bytes = unsafe { NonNull::slice_from_raw_parts(self.start, len).as_ref() };
        bytes.iter().all(|&other| other == byte)
    }
}

impl Drop for Block<'_> {
    fn drop(&mut self) {
        // SAFETY: the block is live.
        unsafe { self.heap.dealloc(self.start.as_ptr(), self.layout) };
    }
}

/// Each group as `holder/kind=bytes`, with spaces between.
pub fn summary(tags: &Tags<Simulated, impl Mode>, query: Query) -> String {
    let groups = tags.histograms(query).unwrap();
    let words: Vec<_> = groups
        .map(|group| format!("{}/{}={}", group.holder, group.kind, group.bytes))
        .collect();
    words.join(" ")
}
