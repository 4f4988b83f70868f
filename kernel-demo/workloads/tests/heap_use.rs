//! Runs each workload on an allocator that counts.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

#[derive(Clone, Copy, Debug)]
struct Use {
    calls: usize,
    live_bytes: isize,
    peak_bytes: isize,
}

const UNUSED: Use = Use {
    calls: 0,
    live_bytes: 0,
    peak_bytes: 0,
};

thread_local!(static USE: Cell<Use> = const { Cell::new(UNUSED) });

fn count(bytes: isize) {
    let before = USE.get();
    let live_bytes = before.live_bytes + bytes;
    USE.set(Use {
        calls: before.calls + 1,
        live_bytes,
        peak_bytes: before.peak_bytes.max(live_bytes),
    });
}

struct Counting;

// SAFETY: every call goes to `System` unchanged, and counting does not allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller keeps this same method's contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller keeps this same method's contract, and the block is `System`'s.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size as isize - layout.size() as isize);
        // SAFETY: the caller keeps this same method's contract, and the block is `System`'s.
        unsafe { System.realloc(block, layout, size) }
    }
}

#[global_allocator]
static HEAP: Counting = Counting;

#[test]
fn each_workload_gives_its_answer_within_its_budget_and_frees_everything() {
    for workload in runheap_workloads::ALL {
        USE.set(UNUSED);
        let answer = (workload.run)();
        let used = USE.get();
        println!("{}: {used:?}", workload.name);
        assert_eq!(answer, workload.expected);
        assert_eq!(used.live_bytes, 0);
        assert!((50_000..=200_000).contains(&used.calls));
        assert!((1 << 19..=4 << 20).contains(&used.peak_bytes));
    }
}
