//! Tells a page-fault handler whether an address was a heap's, without taking a lock.
#![forbid(unsafe_code)]

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU64, AtomicUsize};

use x86_64::VirtAddr;

/// The part of an area that has been mapped at some time.
pub(super) struct Extent {
    start: AtomicU64,
    len: AtomicU64,
}

static EXTENTS: [Extent; 8] = [const {
    Extent {
        start: AtomicU64::new(0),
        len: AtomicU64::new(0),
    }
}; 8];

impl Extent {
    /// An empty extent at `start`, if one is left.
    pub(super) fn claim(start: u64) -> Option<&'static Self> {
        static CLAIMED: AtomicUsize = AtomicUsize::new(0);
        let extent = EXTENTS.get(CLAIMED.fetch_add(1, Relaxed))?;
        extent.start.store(start, Relaxed);
        Some(extent)
    }

    pub(super) fn reach(&self, end: u64) {
        self.len.store(end - self.start.load(Relaxed), Relaxed);
    }
}

/// Whether a fault on a page that is not present, at `address`, is a use after free: a
/// [`PagedMemory`](super::PagedMemory) once mapped that page, so it is now volatile or released.
///
/// It takes no lock, so a page-fault handler may call it. It knows the first eight areas.
pub fn is_use_after_free(address: VirtAddr) -> bool {
    EXTENTS.iter().any(|Extent { start, len }| {
        address.as_u64().wrapping_sub(start.load(Relaxed)) < len.load(Relaxed)
    })
}
