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
    use crate::mask::{IF, mask, restore};
    use crate::x86_64::cpu::{self, MAX_CPUS};
    use crate::x86_64::{interrupts, tlb};

    /// Zero, or the holder: its depth in handlers, its CPU's number plus one, and its saved
    /// interrupt flag, from the highest bits down.
    static HOLDER: AtomicUsize = AtomicUsize::new(0);

    const DEPTH_SHIFT: u32 = 8;
    const CPU_BITS: usize = (1 << DEPTH_SHIFT) - 2;
    const _: () = assert!(MAX_CPUS << 1 <= CPU_BITS);

    // SAFETY: `HOLDER` admits one CPU at a time, with an acquire that pairs with the last release.
    // Other code gets onto that CPU only as a handler, which is deeper, and is not let in.
    unsafe impl critical_section::Impl for Section {
        unsafe fn acquire() -> RawRestoreState {
            let was_unmasked = mask() & IF != 0;
            let me = interrupts::depth() << DEPTH_SHIFT | (cpu::current().index() + 1) << 1;
            let holder = HOLDER.load(Relaxed) & !1;
            let outermost = holder & CPU_BITS != me & CPU_BITS;
            // Masking does not hold back an NMI, which could neither wait nor share.
            assert!(
                outermost || holder == me,
                "a handler wants the critical section that it interrupted"
            );
            let claim = me | usize::from(was_unmasked);
            while outermost && HOLDER.compare_exchange(0, claim, Acquire, Relaxed).is_err() {
                tlb::relax();
            }
            outermost
        }

        unsafe fn release(outermost: RawRestoreState) {
            if outermost {
                restore((HOLDER.swap(0, Release) & 1) as u32 * IF);
            }
        }
    }
}
