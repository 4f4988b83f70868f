//! A number that any CPU or handler may change.
#![forbid(unsafe_code)]

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Debug)]
pub(super) struct Count(AtomicUsize);

impl Count {
    pub(super) const fn new(value: usize) -> Self {
        Self(AtomicUsize::new(value))
    }

    #[inline]
    pub(super) fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    #[inline]
    pub(super) fn set(&self, value: usize) {
        self.0.store(value, Relaxed);
    }

    /// As `fetch_update`.
    #[inline]
    pub(super) fn update(&self, f: impl Fn(usize) -> Option<usize>) -> Result<usize, usize> {
        #[cfg(target_has_atomic = "ptr")]
        return self.0.fetch_update(Relaxed, Relaxed, f);
        #[cfg(not(target_has_atomic = "ptr"))]
        critical_section::with(|_| {
            let old = self.get();
            f(old).map(|new| self.set(new)).map(|()| old).ok_or(old)
        })
    }

    /// Returns the new value, which wraps.
    #[inline]
    pub(super) fn add(&self, amount: usize) -> usize {
        let (Ok(old) | Err(old)) = self.update(|old| Some(old.wrapping_add(amount)));
        old.wrapping_add(amount)
    }
}
