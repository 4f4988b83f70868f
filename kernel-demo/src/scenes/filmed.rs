//! Takes snapshots of the kernel's heap while a program runs on it.

use core::alloc::{GlobalAlloc, Layout};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use runheap_arch::send_heap_map;
use runheap_demo::switch;
use runheap_workloads::{ALL, Workload};

use crate::HEAP;

const CALLS_PER_SNAPSHOT: usize = 5000;

static CAMERA: Camera = Camera {
    calls: AtomicUsize::new(0),
    workload: AtomicUsize::new(0),
};

/// Runs one of [`ALL`], and returns its answer.
pub(super) fn run(workload: &Workload) -> u64 {
    let index = ALL.iter().position(|other| other.name == workload.name);
    CAMERA
        .workload
        .store(index.expect("no such workload"), Relaxed);
    // SAFETY: the other CPUs are idle, and a workload frees its own blocks and no others.
    let answer = unsafe { switch::divert(&CAMERA, workload.run) };
    CAMERA.shoot();
    answer
}

/// The kernel's heap, with its calls counted.
struct Camera {
    calls: AtomicUsize,
    workload: AtomicUsize,
}

impl Camera {
    fn shoot(&self) {
        let label = ALL[self.workload.load(Relaxed)].name;
        send_heap_map("The kernel's heap", label, HEAP.page_map());
    }

    fn count(&self) {
        if self
            .calls
            .fetch_add(1, Relaxed)
            .is_multiple_of(CALLS_PER_SNAPSHOT)
        {
            self.shoot();
        }
    }
}

// SAFETY: each call goes to the kernel's heap as it came, and a snapshot allocates nothing.
unsafe impl GlobalAlloc for Camera {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.count();
        // SAFETY: the caller's contract.
        unsafe { HEAP.alloc(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        self.count();
        // SAFETY: the caller's contract.
        unsafe { HEAP.realloc(block, layout, new_size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.count();
        // SAFETY: the caller's contract.
        unsafe { HEAP.dealloc(block, layout) }
    }
}
