//! Scripts recorded from real programs, by way of this process's global allocator.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    collections::HashMap,
    mem::ManuallyDrop,
    sync::LazyLock,
};

use runheap_workloads::Workload;

use crate::script::Script;

/// Each workload's name and heap calls.
pub(crate) static ALL: LazyLock<Vec<(&str, Script)>> = LazyLock::new(|| {
    let workloads = runheap_workloads::ALL.iter();
    workloads.map(|it| (it.name, record(it))).collect()
});

#[derive(Default)]
struct Recording {
    script: Script,
    slots: HashMap<*mut u8, u32>,
}

impl Recording {
    fn forget(&mut self, block: *mut u8) -> u32 {
        let slot = self.slots.remove(&block);
        slot.expect("a workload frees only its own blocks")
    }
}

thread_local! {
    // With nothing to drop, first use registers no destructor, which could allocate.
    static RECORDING: Cell<Option<ManuallyDrop<Box<Recording>>>> = const { Cell::new(None) };
}

/// The recording is out of its cell meanwhile, so its own allocations stay off the record.
fn note(event: impl FnOnce(&mut Recording)) {
    if let Some(mut recording) = RECORDING.take() {
        event(&mut recording);
        RECORDING.set(Some(recording));
    }
}

fn record(workload: &Workload) -> Script {
    RECORDING.set(Some(ManuallyDrop::new(Box::default())));
    let answer = (workload.run)();
    let recording = RECORDING.take().expect("`note` puts the recording back");
    assert_eq!(answer, workload.expected, "{} went wrong", workload.name);
    ManuallyDrop::into_inner(recording).script
}

pub(crate) struct Recorder;

// On Linux, `global` installs it.
#[cfg(not(target_os = "linux"))]
#[global_allocator]
static RECORDER: Recorder = Recorder;

// SAFETY: every call goes to `System` unchanged. `note` does not unwind, since the workloads free
// only what they allocate, and ask for nothing too large for a script.
unsafe impl GlobalAlloc for Recorder {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps this same method's contract.
        let block = unsafe { System.alloc(layout) };
        note(|recording| {
            let slot = recording.script.allocate(layout);
            recording.slots.insert(block, slot);
        });
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        note(|recording| {
            let slot = recording.forget(block);
            recording.script.deallocate(slot);
        });
        // SAFETY: the caller keeps this same method's contract, and the block is `System`'s.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller keeps this same method's contract, and the block is `System`'s.
        let moved = unsafe { System.realloc(block, layout, new_size) };
        note(|recording| {
            let slot = recording.forget(block);
            recording.script.reallocate(slot, new_size);
            recording.slots.insert(moved, slot);
        });
        moved
    }
}
