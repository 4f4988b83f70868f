//! A value that is locked by critical sections.
//!
//! It is no lock for `LockedHeap`, because critical sections must end in the reverse order of their
//! starts, and safe code can drop a mutex's guards in any order.
//!
//! # Invariants
//! - **Exclusive**: the value is used only in a critical section, and while `busy` is set, which turns
//!   away the handlers that no critical section holds back.

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, compiler_fence};

/// `extra` is the owner's, and is here to use what would be padding.
pub(super) struct Masked<T> {
    busy: AtomicBool,
    pub(super) extra: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: by *Exclusive* the value has one user at a time.
unsafe impl<T: Send> Sync for Masked<T> {}

/// Holding one proves that its owner set `busy`, in a critical section that outlives it.
struct Held<'a>(&'a AtomicBool);

impl Drop for Held<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        self.0.store(false, Relaxed);
    }
}

impl<T> Masked<T> {
    pub(super) const fn new(value: T) -> Self {
        Self {
            busy: AtomicBool::new(false),
            extra: AtomicBool::new(false),
            value: UnsafeCell::new(value),
        }
    }

    /// Runs `f` on the value, unless the caller has interrupted another call.
    #[inline(always)]
    pub(super) fn with<R>(&self, f: impl FnOnce(&mut T) -> R) -> Option<R> {
        critical_section::with(
            #[inline(always)]
            |_| {
                if self.busy.load(Relaxed) {
                    return None;
                }
                // A handler that comes in before this store has finished by then.
                self.busy.store(true, Relaxed);
                let _held = Held(&self.busy);
                compiler_fence(SeqCst);
                // SAFETY: the value is ours by *Exclusive*, until `_held` is dropped.
                Some(f(unsafe { &mut *self.value.get() }))
            },
        )
    }
}
