//! `SmpHeap` over one region: for real threads, and for many CPUs that one thread plays.

use std::{
    alloc::{GlobalAlloc, Layout},
    cell::{Cell, RefCell},
};

use fastrand::Rng;
use runheap::{Cpus, SmpHeap};
use runheap_model::cpus::{MockCpus, as_cpu, takes_a_lock};

use crate::replay::OverRegion;

impl<C: Cpus + Default> OverRegion for SmpHeap<C> {
    unsafe fn over(start: *mut u8, len: usize) -> Option<Self> {
        let heap = Self::new(C::default());
        // SAFETY: the caller gives the region away.
        unsafe { heap.add_region(start, len) }.ok().map(|()| heap)
    }
}

/// Gives each call to one of `N` simulated CPUs, at random.
pub(crate) struct Dealt<const N: usize> {
    heap: SmpHeap<MockCpus>,
    rng: RefCell<Rng>,
    calls: Cell<usize>,
    /// The numbers of the calls that took a lock.
    locked: RefCell<Vec<usize>>,
}

impl<const N: usize> Dealt<N> {
    fn deal<T>(&self, call: impl FnOnce(&SmpHeap<MockCpus>) -> T) -> T {
        let (cpu, mut result) = (self.rng.borrow_mut().usize(..N), None);
        let call = || result = Some(call(&self.heap));
        if as_cpu(cpu, || takes_a_lock(&self.heap, call)) {
            self.locked.borrow_mut().push(self.calls.get());
        }
        self.calls.update(|it| it + 1);
        result.expect("the call was made")
    }

    /// The percentage of the calls so far that took a lock, but for the `first` ones.
    pub(crate) fn locked_percent_after(&self, first: usize) -> f64 {
        let locked = self.locked.borrow();
        let count = locked.len() - locked.partition_point(|&call| call < first);
        100.0 * count as f64 / (self.calls.get() - first) as f64
    }
}

impl<const N: usize> OverRegion for Dealt<N> {
    unsafe fn over(start: *mut u8, len: usize) -> Option<Self> {
        Some(Self {
            // SAFETY: the caller's promise.
            heap: unsafe { SmpHeap::over(start, len) }?,
            rng: Rng::with_seed(1).into(),
            calls: Cell::new(0),
            locked: RefCell::default(),
        })
    }
}

// SAFETY: every call goes to the one heap, unchanged.
unsafe impl<const N: usize> GlobalAlloc for Dealt<N> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        self.deal(|heap| unsafe { heap.alloc(layout) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        self.deal(|heap| unsafe { heap.dealloc(block, layout) });
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        self.deal(|heap| unsafe { heap.realloc(block, layout, new_size) })
    }
}
