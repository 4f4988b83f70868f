//! A lock that is all but free for its owner, and costs anyone else a system call.
//!
//! This is Dekker's exclusion: each side raises its own flag, and then looks at the other's. That
//! needs a full fence between the two steps, on both sides. The owner's is only the compiler's, and
//! the visitor makes up for it with a *barrier*, which has every running thread execute a real one.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
#[cfg(not(all(test, loom)))]
use core::sync::atomic::{AtomicBool, compiler_fence};

// To loom, a barrier is a fence in the visitor, and one where the owner has the compiler's.
#[cfg(all(test, loom))]
use loom::sync::atomic::{AtomicBool, fence as compiler_fence};

/// It has one owner, and one visitor at a time.
#[derive(Default)]
pub(super) struct Gate {
    is_inside: AtomicBool,
    is_claimed: AtomicBool,
}

impl Gate {
    /// The owner's way in, which is shut while there is a claim.
    #[inline(always)]
    pub(super) fn enter(&self) -> bool {
        self.is_inside.store(true, Relaxed);
        compiler_fence(SeqCst);
        let is_claimed = self.is_claimed.load(Acquire);
        is_claimed.then(|| self.leave());
        !is_claimed
    }

    #[inline(always)]
    pub(super) fn leave(&self) {
        self.is_inside.store(false, Release);
    }

    pub(super) fn claim(&self) {
        self.is_claimed.store(true, Relaxed);
    }

    /// Once this is false, after a claim and then a barrier, the visitor has *won* the gate.
    pub(super) fn is_inside(&self) -> bool {
        self.is_inside.load(Acquire)
    }

    pub(super) fn is_claimed(&self) -> bool {
        self.is_claimed.load(Relaxed)
    }

    pub(super) fn unclaim(&self) {
        self.is_claimed.store(false, Release);
    }
}
