//! The code that docs/smp.md shows for a kernel with its own SMP code, on a stand-in for one.

use runheap::{CpuSlot, Cpus, SmpHeap};

use crate::blocks::swap_blocks;
use crate::machine::{MIB, current as cpu_number};

/// A thread has no interrupts.
fn without_interrupts<T>(f: impl FnOnce() -> T) -> T {
    f()
}

struct MyCpus([CpuSlot; 8]);

// SAFETY: the slots belong to this value. With interrupts masked the task stays on its CPU, and
// only an NMI or a fault can come between, whose handlers use only the `nowait` calls.
unsafe impl Cpus for MyCpus {
    fn with_slot<T>(&self, f: impl FnOnce(Option<&CpuSlot>) -> T) -> T {
        without_interrupts(|| f(cpu_number().and_then(|cpu| self.0.get(cpu))))
    }
}

static HEAP: SmpHeap<MyCpus> = SmpHeap::new(MyCpus([const { CpuSlot::new() }; 8]));

#[test]
fn one_method_is_enough_even_for_more_cpus_than_slots() {
    let region = Vec::leak(vec![0_u8; 16 * MIB]);
    // SAFETY: the region is the heap's alone, for good.
    unsafe { HEAP.add_region(region.as_mut_ptr(), region.len()) }.unwrap();
    assert_eq!(swap_blocks(&HEAP, 10, 1000, |_, _| ()), 0);
    HEAP.check().unwrap();
}
