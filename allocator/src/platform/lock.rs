//! The lock around what CPUs share. Unlike `spin`'s, it lets the platform act while it waits.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::cpus::Cpus;
use super::sync::{AtomicBool, UnsafeCell, spin_loop};

/// Spins between two calls of [`Cpus::relax`]: about as long as the lock is usually held.
const SPINS: usize = 32;

/// It has its cache lines to itself, and those that are fetched along with them.
#[repr(C, align(128))]
pub(crate) struct Lock<T> {
    held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: the value is used only by the one CPU that set `held`.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self {
            held: AtomicBool::new(false),
            value: UnsafeCell::new(value),
        }
    }

    /// Runs `f` on the value. It must be called inside [`Cpus::with_slot`], or it may deadlock.
    #[inline]
    pub(crate) fn with<R>(&self, cpus: &impl Cpus, f: impl FnOnce(&mut T) -> R) -> R {
        self.with_news(cpus, |value, _| f(value))
    }

    /// The same, and tells `f` whether it had to wait.
    #[inline]
    pub(crate) fn with_news<R>(&self, cpus: &impl Cpus, f: impl FnOnce(&mut T, bool) -> R) -> R {
        let has_waited = self.acquire(cpus);
        // SAFETY: the lock was just acquired.
        unsafe { self.use_and_release(|value| f(value, has_waited)) }
    }

    /// Runs `f` on the value, unless the lock is held.
    pub(crate) fn try_with<R>(&self, f: impl FnOnce(&mut T) -> R) -> Option<R> {
        // SAFETY: the lock was just acquired.
        (!self.held.swap(true, Acquire)).then(|| unsafe { self.use_and_release(f) })
    }

    /// Returns whether it had to wait.
    #[inline]
    pub(crate) fn acquire(&self, cpus: &impl Cpus) -> bool {
        let mut has_waited = false;
        while self.held.swap(true, Acquire) {
            self.wait(cpus);
            has_waited = true;
        }
        has_waited
    }

    #[cold]
    fn wait(&self, cpus: &impl Cpus) {
        loop {
            for _ in 0..SPINS {
                spin_loop();
                if !self.held.load(Relaxed) {
                    return;
                }
            }
            cpus.relax();
        }
    }

    /// # Safety
    /// The caller must hold the lock.
    #[inline]
    pub(crate) unsafe fn use_and_release<R>(&self, f: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the holder of the lock has the value to itself.
        let result = self.value.with_mut(|value| f(unsafe { &mut *value }));
        self.held.store(false, Release);
        result
    }
}
