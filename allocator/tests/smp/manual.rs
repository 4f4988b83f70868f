//! The code that docs/smp.md shows for a kernel with its own SMP code, on a stand-in for one.

use std::alloc::Layout;

use runheap::{CpuSlot, Cpus, SmpHeap};
use spinning_top::Spinlock;

use crate::blocks::{Block, swap_blocks};
use crate::machine::{MIB, as_cpu, current as cpu_number};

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

struct LockedCpus([Spinlock<CpuSlot>; 8]);

// SAFETY: the slots belong to this value, and each is behind its lock.
unsafe impl Cpus for LockedCpus {
    fn with_slot<T>(&self, f: impl FnOnce(Option<&CpuSlot>) -> T) -> T {
        without_interrupts(|| {
            let slot = cpu_number()
                .and_then(|cpu| self.0.get(cpu))
                .map(Spinlock::lock);
            f(slot.as_deref())
        })
    }

    fn for_each_slot(&self, f: &(dyn Fn(&CpuSlot) + Sync)) {
        without_interrupts(|| {
            self.0
                .iter()
                .flat_map(Spinlock::try_lock)
                .for_each(|it| f(&it))
        });
    }
}

#[test]
fn a_lock_with_each_slot_lets_the_heap_take_idle_caches() {
    let (heap, region) = (
        SmpHeap::new(LockedCpus(Default::default())),
        Vec::leak(vec![0; MIB]),
    );
    // SAFETY: the region is the heap's alone, for good.
    unsafe { heap.add_region(region.as_mut_ptr(), region.len()) }.unwrap();
    for cpu in 0..8 {
        as_cpu(cpu, || {
            drop(Vec::from_iter(
                (16..1000).map(|size| Block::new(&heap, size)),
            ))
        });
    }
    // The marks take up to a sixty-fourth.
    const MOST: usize = MIB / 64 * if runheap::HARDENED { 62 } else { 63 };
    assert!(runheap::CHECKED || heap.stats().largest_free_bytes < MOST);
    heap.allocate(Layout::new::<[u8; MOST]>()).unwrap();
}
