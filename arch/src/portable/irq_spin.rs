//! A lock that interrupt handlers may take.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32};

use lock_api::{GuardNoSend, RawMutex};

use crate::isa::mask::{mask, restore};

/// A spin lock that masks interrupts while it is held, and then leaves them as it found them. As
/// `LockedHeap<IrqSpin>`, it makes a heap that interrupt handlers may use.
///
/// Release nested locks in the reverse order of taking them, or interrupts come back too early. An
/// NMI is not masked, so its handler may only *try* to lock.
///
/// A CPU that waits has its interrupts as it had them before. On a PC with the feature `boot` it
/// also answers TLB shootdowns, so the holder may send one.
///
/// It is for ring 0, for EL1 and above, and for RISC-V's machine and supervisor modes.
#[derive(Debug)]
pub struct IrqSpin {
    held: AtomicBool,
    /// The holder's flags from before it masked. Only the holder uses them.
    flags: AtomicU32,
}

impl IrqSpin {
    #[cold]
    fn wait_and_lock(&self) {
        while self.held.load(Relaxed) || !self.try_lock() {
            #[cfg(all(feature = "boot", target_os = "none", target_arch = "x86_64"))]
            crate::isa::__runheap_relax();
            #[cfg(not(all(feature = "boot", target_os = "none", target_arch = "x86_64")))]
            core::hint::spin_loop();
        }
    }
}

// SAFETY: only the CPU that changes `held` from false to true gets the lock, with an acquire that
// pairs with the last holder's release. The guard stays on the CPU whose flag was saved.
unsafe impl RawMutex for IrqSpin {
    const INIT: Self = Self {
        held: AtomicBool::new(false),
        flags: AtomicU32::new(0),
    };

    type GuardMarker = GuardNoSend;

    #[inline]
    fn lock(&self) {
        if !self.try_lock() {
            self.wait_and_lock();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        let flags = mask();
        if self.held.swap(true, Acquire) {
            restore(flags);
            return false;
        }
        self.flags.store(flags, Relaxed);
        true
    }

    #[inline]
    unsafe fn unlock(&self) {
        let flags = self.flags.load(Relaxed);
        self.held.store(false, Release);
        restore(flags);
    }

    #[inline]
    fn is_locked(&self) -> bool {
        self.held.load(Relaxed)
    }
}
