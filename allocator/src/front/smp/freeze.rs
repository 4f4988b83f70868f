//! Holding the whole heap still while its address space is copied.

use super::{Common, SmpHeap};
use crate::front::shared::Callouts;
use crate::memory::Advice;
use crate::platform::{Cpus, Source};

impl<C: Cpus, A: Advice + Send, S: Source + Sync> SmpHeap<C, A, S> {
    /// Takes every lock, so that the heap is whole in a copy of the address space, as `fork` makes.
    /// Until [`thaw`](Self::thaw), any request that misses its cache waits, on this CPU too: so keep
    /// this CPU's interrupt handlers out of the heap meanwhile.
    pub fn freeze(&self) {
        self.common.acquire(&self.cpus);
        for shard in &self.shards {
            shard.acquire(&self.cpus);
        }
    }

    /// Ends a [`freeze`](Self::freeze).
    ///
    /// # Safety
    /// The caller must have frozen the heap.
    pub unsafe fn thaw(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.thaw_after(|_| ()) }
    }

    /// Ends a [`freeze`](Self::freeze) after which the other CPUs are gone, as in the child of a
    /// `fork`. What they had cached is leaked, unless [`Cpus::for_each_slot`] still shows it.
    ///
    /// # Safety
    /// As for [`thaw`](Self::thaw). No other CPU that has used the heap may run again, and this one
    /// must not be inside the heap's source or hook. `for_each_slot`, which this calls, must never
    /// show the slot of a CPU that was inside `with_slot` at the freeze.
    pub unsafe fn thaw_alone(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.thaw_after(|common| common.state.callouts = Callouts::new()) };
        self.write_off_lost_caches();
    }

    /// # Safety
    /// As for [`thaw`](Self::thaw).
    unsafe fn thaw_after(&self, f: impl FnOnce(&mut Common)) {
        // SAFETY: `freeze` took every lock.
        unsafe {
            self.shards
                .iter()
                .for_each(|shard| shard.use_and_release(|_| ()));
            self.common.use_and_release(f);
        }
    }
}
