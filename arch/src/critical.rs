//! The board's implementation of the `critical-section` crate.

use critical_section::RawRestoreState;

struct Section;

critical_section::set_impl!(Section);

#[cfg(not(target_arch = "x86_64"))]
// SAFETY: there is *One CPU*, so nothing but an exception runs while interrupts are masked.
unsafe impl critical_section::Impl for Section {
    #[inline]
    unsafe fn acquire() -> RawRestoreState {
        <crate::firmware::This as crate::firmware::Board>::mask()
    }

    #[inline]
    unsafe fn release(was_unmasked: RawRestoreState) {
        if was_unmasked {
            // SAFETY: sections nest, so this was the outermost.
            unsafe { <crate::firmware::This as crate::firmware::Board>::unmask() };
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod several_cpus {
    use core::sync::atomic::AtomicUsize;
    use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

    use super::{RawRestoreState, Section};
    use crate::mask::{mask, restore};
    use crate::x86_64::{cpu, tlb};

    /// Zero, or twice the holder's number plus two. The lowest bit is its saved interrupt flag.
    static HOLDER: AtomicUsize = AtomicUsize::new(0);

    // SAFETY: `HOLDER` admits one CPU at a time, with an acquire that pairs with the last release,
    // and masked interrupts keep all other code off that CPU.
    unsafe impl critical_section::Impl for Section {
        unsafe fn acquire() -> RawRestoreState {
            let was_unmasked = mask();
            let me = (cpu::current().index() + 1) << 1;
            let outermost = HOLDER.load(Relaxed) & !1 != me;
            let claim = me | usize::from(was_unmasked);
            while outermost && HOLDER.compare_exchange(0, claim, Acquire, Relaxed).is_err() {
                tlb::relax();
            }
            outermost
        }

        unsafe fn release(outermost: RawRestoreState) {
            if outermost {
                restore(HOLDER.swap(0, Release) & 1 != 0);
            }
        }
    }
}
