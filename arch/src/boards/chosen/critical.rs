//! The board's implementation of the `critical-section` crate.

use critical_section::RawRestoreState;

use super::This;
use crate::boards::firmware::Board;

struct Section;

critical_section::set_impl!(Section);

// SAFETY: there is *One CPU*, so nothing but an exception runs while interrupts are masked.
unsafe impl critical_section::Impl for Section {
    #[inline]
    unsafe fn acquire() -> RawRestoreState {
        This::mask()
    }

    #[inline]
    unsafe fn release(was_unmasked: RawRestoreState) {
        if was_unmasked {
            // SAFETY: sections nest, so this was the outermost.
            unsafe { This::unmask() };
        }
    }
}
