//! Mock CPUs. A thread runs *as* a CPU, and a mutex for each stands in for masking its interrupts.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ops::Deref;
use std::sync::Mutex;
use std::thread;

use runheap::{CpuSlot, Cpus, SmpHeap};

pub(crate) const MIB: usize = 1 << 20;
const CPUS: usize = 16;

thread_local! {
    static CURRENT: Cell<Option<usize>> = const { Cell::new(None) };
    static MASKED: Cell<bool> = const { Cell::new(false) };
}

pub(crate) struct MockCpus {
    slots: [Mutex<CpuSlot>; CPUS],
    /// Without it, the heap counts other CPUs' caches as live, which is how tests measure them.
    reaches_all: bool,
}

impl MockCpus {
    pub(crate) fn with_calls() -> Self {
        Self {
            slots: Default::default(),
            reaches_all: true,
        }
    }

    pub(crate) fn without_calls() -> Self {
        Self {
            reaches_all: false,
            ..Self::with_calls()
        }
    }
}

// SAFETY: the slots belong to this value, and each is behind a mutex. An assertion here fails only
// if the heap breaks its side of the contract.
unsafe impl Cpus for MockCpus {
    fn with_slot<T>(&self, f: impl FnOnce(Option<&CpuSlot>) -> T) -> T {
        assert!(!MASKED.replace(true), "with_slot was re-entered");
        let slot = CURRENT.get().map(|cpu| self.slots[cpu].lock().unwrap());
        let result = f(slot.as_deref());
        MASKED.set(false);
        result
    }

    fn on_each_cpu(&self, f: &(dyn Fn() + Sync)) {
        assert!(!is_masked(), "on_each_cpu was called inside with_slot");
        if self.reaches_all {
            (0..CPUS).for_each(|cpu| as_cpu(cpu, f));
        } else {
            f();
        }
    }

    fn relax(&self) {
        assert!(is_masked(), "a lock was taken outside with_slot");
        thread::yield_now();
    }
}

pub(crate) fn is_masked() -> bool {
    MASKED.get()
}

pub(crate) fn current() -> Option<usize> {
    CURRENT.get()
}

/// Runs `work` on this thread, as `cpu`. Outside such a call, a thread has no slot.
pub(crate) fn as_cpu<T>(cpu: usize, work: impl FnOnce() -> T) -> T {
    let before = CURRENT.replace(Some(cpu));
    let result = work();
    CURRENT.set(before);
    result
}

/// Runs `work` on so many CPUs at once.
pub(crate) fn in_parallel(cpus: usize, work: impl Fn(usize) + Sync) {
    thread::scope(|scope| {
        for cpu in 0..cpus {
            let work = &work;
            scope.spawn(move || as_cpu(cpu, || work(cpu)));
        }
    });
}

/// A heap, and the memory of its regions.
pub(crate) struct Machine {
    heap: SmpHeap<MockCpus>,
    regions: Vec<(usize, Layout)>,
}

impl Machine {
    pub(crate) fn new(cpus: MockCpus, region_bytes: &[usize]) -> Self {
        let heap = SmpHeap::new(cpus);
        let add = |&bytes| {
            let layout = Layout::from_size_align(bytes, 4096).unwrap();
            // SAFETY: the memory is new, and is freed only with the heap.
            unsafe {
                let start = alloc::alloc(layout);
                heap.add_region(start, bytes).unwrap();
                (start.expose_provenance(), layout)
            }
        };
        let regions = region_bytes.iter().map(add).collect();
        Self { heap, regions }
    }
}

impl Deref for Machine {
    type Target = SmpHeap<MockCpus>;

    fn deref(&self) -> &Self::Target {
        &self.heap
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        for &(start, layout) in &self.regions {
            // SAFETY: `new` allocated it with this layout.
            unsafe { alloc::dealloc(std::ptr::with_exposed_provenance_mut(start), layout) };
        }
    }
}
