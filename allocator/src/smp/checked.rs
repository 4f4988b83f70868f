//! An `SmpHeap` under the feature `checked`. No CPU has a cache, so each call takes a lock.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::{Cpus, SmpHeap};
use crate::advice::Advice;
use crate::checked::{self, Front, HEADER_BYTES, Locks, Misuse};
use crate::error::AllocError;
use crate::heap::Heap;
use crate::source::Source;

impl<C: Cpus, A: Advice + Send, S: Source + Sync> Front for &SmpHeap<C, A, S> {
    type Advice = A;

    fn obtain(&mut self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
        self.with_local(|local| self.catch_up(local));
        Locks(*self).obtain(layout).inspect(|_| self.count_one())
    }

    fn with_owner<T>(
        &mut self,
        block: NonNull<u8>,
        f: impl FnMut(&mut Heap<A>) -> Option<T>,
    ) -> Option<T> {
        self.with_local(|local| self.catch_up(local));
        Locks(*self).with_owner(block, f)
    }
}

impl<C: Cpus, A: Advice + Send, S: Source + Sync> SmpHeap<C, A, S> {
    fn count_one(&self) {
        self.with_local(|local| {
            local.allocations += 1;
            self.report(local);
        });
    }

    pub(super) fn allocate_resident_checked(
        &self,
        layout: Layout,
    ) -> Result<NonNull<u8>, AllocError> {
        checked::allocate_resident(self, layout).inspect(|_| self.count_one())
    }

    /// Vets and frees the block now if its heap is not locked. Otherwise it has to be taken on trust
    /// until it is really freed, and waits by its header, so that its fence stays whole.
    ///
    /// # Safety
    /// As for [`deallocate_nowait`](Self::deallocate_nowait).
    pub(super) unsafe fn deallocate_nowait_checked(&self, block: NonNull<u8>, layout: Layout) {
        let mut was_busy = false;
        let owner_said = self.cpus.with_slot(|_| {
            self.shards.iter().find_map(|shard| {
                let said = shard.try_with(|shard| {
                    let heap = &mut shard.heap;
                    heap.owns(block).then(|| {
                        if let Some(guarded) = heap.live_block(block, layout) {
                            heap.hold(guarded);
                        }
                        heap.take_misuse()
                    })
                });
                was_busy |= said.is_none();
                said.flatten()
            })
        });
        match owner_said {
            Some(misuse) => checked::report(misuse),
            // SAFETY: by the caller's promise a header precedes the block, and a node changes
            // nothing that its seal covers.
            None if was_busy => unsafe {
                self.deferred.push(block.sub(HEADER_BYTES), layout.size());
            },
            None => checked::report(Some(Misuse::foreign(block))),
        }
    }
}
