//! What the shared heaps come to, in figures that any CPU can read with no lock. They order nothing.
#![forbid(unsafe_code)]

use core::sync::atomic::Ordering::Relaxed;

use crate::base::*;
use crate::heap::Arena;
use crate::memory::{Advice, Spare};
use crate::platform::AtomicUsize;

/// It has its cache lines to itself, apart from what the fast path reads.
#[repr(align(128))]
pub(super) struct Totals {
    pub(super) size: AtomicUsize,
    /// The bytes that are live or in CPUs' caches, or a little more.
    pub(super) live: AtomicUsize,
    /// The most that `live` has been.
    pub(super) peak: AtomicUsize,
    /// What the CPUs' caches have taken from their budget.
    pub(super) spent: AtomicUsize,
    /// The shared heaps that have an empty chunk.
    pub(super) spares: AtomicUsize,
    /// Steps of decay since that has changed.
    pub(super) spare_age: AtomicUsize,
}

/// One shared heap's part of the totals.
pub(super) struct Posted {
    size: usize,
    /// While its live bytes stay in here, the totals go on counting the end, and are not written.
    live: Range<usize>,
    pub(super) has_spare: bool,
}

impl Posted {
    pub(super) const NOTHING: Self = Self {
        size: 0,
        live: 0..0,
        has_spare: false,
    };
}

impl Totals {
    pub(super) const fn new() -> Self {
        Self {
            size: AtomicUsize::new(0),
            live: AtomicUsize::new(0),
            peak: AtomicUsize::new(0),
            spent: AtomicUsize::new(0),
            spares: AtomicUsize::new(0),
            spare_age: AtomicUsize::new(0),
        }
    }

    /// Takes in what has changed in `arena` since it `posted`.
    #[inline]
    pub(super) fn post(&self, posted: &mut Posted, arena: &Arena<impl Advice>) {
        let (size, live) = (arena.engine.size(), arena.used());
        let has_spare = arena.engine.has_empty_chunk(Spare::Release);
        let is_near = posted.live.start <= live && live <= posted.live.end;
        if !is_near || size != posted.size || has_spare != posted.has_spare {
            self.post_anew(posted, size, live, has_spare);
        }
    }

    #[inline(never)]
    fn post_anew(&self, posted: &mut Posted, size: usize, live: usize, has_spare: bool) {
        let margin = live / 64 + (size / 256).min(32 << 10);
        let live = live.saturating_sub(margin)..live.saturating_add(margin);
        let new = Posted {
            size,
            live,
            has_spare,
        };
        let old = mem::replace(posted, new);
        let sum = shift(&self.live, old.live.end, posted.live.end);
        if sum > self.peak.load(Relaxed) {
            self.peak.fetch_max(sum, Relaxed);
        }
        if size != old.size {
            shift(&self.size, old.size, size);
        }
        if has_spare != old.has_spare {
            shift(&self.spares, old.has_spare.into(), has_spare.into());
            self.spare_age.store(0, Relaxed);
        }
    }
}

/// Changes one part of `total` from `old` to `new`, and returns what it then comes to.
fn shift(total: &AtomicUsize, old: usize, new: usize) -> usize {
    let change = new.wrapping_sub(old);
    total.fetch_add(change, Relaxed).wrapping_add(change)
}
