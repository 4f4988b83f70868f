//! What one CPU keeps to itself.

use core::cell::UnsafeCell;

use crate::base::*;
use crate::memory::Cache;
use crate::platform::{CpuSlot, SlotRoom};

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
    /// What it has paid the budget for that.
    pub(super) cost: usize,
    /// The heap's count of calls to drain, when this CPU last answered one.
    pub(super) drains: usize,
    /// Allocations that no shared heap has been told of yet.
    pub(super) allocations: u64,
    /// The times that it has wanted more of the budget, and not had it.
    pub(super) denials: u32,
    /// It rises when the CPU has to wait for its home, and falls when it does not.
    pub(super) crowding: u16,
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
        cost: 0,
        drains: 0,
        allocations: 0,
        denials: 0,
        crowding: 0,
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

    /// The shared heap that grows for it.
    pub(super) fn seat(&self) -> u8 {
        match self.status {
            Status::Seated(seat) => seat,
            Status::New | Status::Offline => 0,
        }
    }

    /// Takes out its cache, which the budget goes on counting until it is freed.
    pub(super) fn give_up_cache(&mut self) -> Cache {
        self.cost = 0;
        mem::replace(&mut self.cache, Cache::NONE)
    }

    /// What `slot` holds.
    ///
    /// # Safety
    /// The caller must have the slot to itself for as long as it uses the result.
    #[inline(always)]
    #[allow(clippy::mut_from_ref, reason = "the slot is a cell")]
    pub(super) unsafe fn of(slot: &CpuSlot) -> &mut Self {
        // SAFETY: `CpuSlot::new` put a `Local` there, and the caller's promise.
        unsafe { &mut *slot.0.get().cast() }
    }
}

impl CpuSlot {
    /// A slot that holds nothing.
    pub const fn new() -> Self {
        const { assert!(align_of::<Local>() <= align_of::<SlotRoom>()) };
        // SAFETY: the room may hold any bytes, and this compiles only if they are as many.
        let room = unsafe { mem::transmute::<Local, SlotRoom>(Local::NEW) };
        Self(UnsafeCell::new(room))
    }
}

impl Default for CpuSlot {
    fn default() -> Self {
        Self::new()
    }
}
