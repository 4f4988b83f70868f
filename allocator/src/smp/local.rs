//! What one CPU keeps to itself.

use core::ptr::NonNull;

use crate::cache::Cache;
use crate::class::SizeClass;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    /// The CPU has not needed a shared heap yet.
    New,
    /// It counts as a user of the shared heap with this index.
    Seated(u8),
    /// It has gone offline, and caches nothing.
    Offline,
}

pub(super) struct Local {
    pub(super) cache: Cache,
    /// The heap's count of calls to drain, when this CPU last answered one.
    pub(super) drains: usize,
    /// Allocations that no shared heap has been told of yet.
    pub(super) allocations: u64,
    pub(super) status: Status,
    /// The shared heap that it allocates from.
    pub(super) home: u8,
    /// The shared heap that it last freed to, which is the first guess for the next time.
    pub(super) owner: u8,
    /// Whether it has allocated since the last step of decay, as far as the shared heaps know.
    pub(super) active: bool,
}

impl Local {
    pub(super) const NEW: Self = Self {
        cache: Cache::NONE,
        drains: 0,
        allocations: 0,
        status: Status::New,
        home: 0,
        owner: 0,
        active: false,
    };

    /// Stands in for the slot of a CPU that has none.
    pub(super) const OFFLINE: Self = Self {
        status: Status::Offline,
        ..Self::NEW
    };

    /// The latest cached block of `class`, if it has the alignment.
    ///
    /// # Safety
    /// The cache must serve the class.
    #[inline]
    pub(super) unsafe fn pop(&mut self, class: SizeClass, align: usize) -> Option<NonNull<u8>> {
        // SAFETY: the caller's promise.
        let block = unsafe { self.cache.pop(class, align) }?;
        self.allocations = self.allocations.wrapping_add(1);
        Some(block)
    }

    /// The class of a block of `size`, if the cache serves it.
    #[inline]
    pub(super) fn class_of(&self, size: usize) -> Option<SizeClass> {
        SizeClass::of(size).filter(|class| self.cache.serves(*class))
    }
}
