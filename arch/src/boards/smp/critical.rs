//! The implementation, for any number of CPUs, of the `critical-section` crate.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use critical_section::RawRestoreState;

use super::cpu::{self, MAX_CPUS};
use super::{Machine, This, handling};
use crate::isa::mask::{IF, mask, restore};

struct Section;

critical_section::set_impl!(Section);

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
        let me = handling::depth() << DEPTH_SHIFT | (cpu::current().index() + 1) << 1;
        let holder = HOLDER.load(Relaxed) & !1;
        let outermost = holder & CPU_BITS != me & CPU_BITS;
        // Masking does not hold back an NMI, which could neither wait nor share.
        assert!(
            outermost || holder == me,
            "a handler wants the critical section that it interrupted"
        );
        let claim = me | usize::from(was_unmasked);
        while outermost && HOLDER.compare_exchange(0, claim, Acquire, Relaxed).is_err() {
            This::relax();
        }
        outermost
    }

    unsafe fn release(outermost: RawRestoreState) {
        if outermost {
            restore((HOLDER.swap(0, Release) & 1) as u32 * IF);
        }
    }
}
