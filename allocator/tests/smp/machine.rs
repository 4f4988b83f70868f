//! A heap over regions, for simulated CPUs.

use std::alloc::{self, Layout};
use std::ops::Deref;

use runheap::SmpHeap;
pub(crate) use runheap_model::cpus::{MockCpus, as_cpu, current, in_parallel, is_masked};
pub(crate) use runheap_model::{KIB, MIB};

/// The numbers of CPUs that a claim about any number is tried with.
pub(crate) const CPU_COUNTS: [usize; 4] = [2, 8, 64, 256];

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
