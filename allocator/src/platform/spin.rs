//! The default lock.

#[cfg(target_has_atomic = "8")]
use lock_api::{GuardSend, RawMutex};

#[cfg(target_has_atomic = "8")]
type Raw = spin::mutex::SpinMutex<()>;
#[cfg(not(target_has_atomic = "8"))]
type Raw = core::convert::Infallible;

/// A plain spin lock, which leaves interrupts as they are: a handler that uses the heap while its
/// own CPU holds the lock spins for ever.
///
/// It needs compare-and-swap. On a target with none, give
/// [`LockedHeap`](crate::LockedHeap) another lock.
#[derive(Debug)]
pub struct Spin(#[allow(dead_code, reason = "unused without compare-and-swap")] Raw);

// SAFETY: every call goes to `spin`'s mutex, which excludes all other holders.
#[cfg(target_has_atomic = "8")]
unsafe impl RawMutex for Spin {
    #[allow(
        clippy::declare_interior_mutable_const,
        reason = "this is how lock_api makes a lock"
    )]
    const INIT: Self = Self(Raw::INIT);
    type GuardMarker = GuardSend;

    #[inline]
    fn lock(&self) {
        RawMutex::lock(&self.0);
    }

    #[inline]
    fn try_lock(&self) -> bool {
        RawMutex::try_lock(&self.0)
    }

    #[inline]
    unsafe fn unlock(&self) {
        // SAFETY: the caller holds the lock.
        unsafe { RawMutex::unlock(&self.0) }
    }

    #[inline]
    fn is_locked(&self) -> bool {
        RawMutex::is_locked(&self.0)
    }
}
