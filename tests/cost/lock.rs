//! The critical section. It is `cortex-m`'s for one core, unless the variable `MEASURED_LOCK` is
//! `none`, which leaves it out, or `timed`.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use cortex_m::peripheral::SYST;

const MODE: &[u8] = match option_env!("MEASURED_LOCK") {
    Some(mode) => mode.as_bytes(),
    None => b"",
};
const IS_NONE: bool = matches!(MODE, b"none");
pub(crate) const IS_TIMED: bool = matches!(MODE, b"timed");

static STARTED: AtomicU32 = AtomicU32::new(0);

/// SysTick's counts in the longest timed section, since this was last cleared.
pub(crate) static LONGEST: AtomicU32 = AtomicU32::new(0);

/// Makes a call that keeps every register, so that the code around it is compiled as it is without.
macro_rules! if_timed {
    ($function:ident) => {
        if IS_TIMED {
            // SAFETY: all that the function may change is saved, but the flags.
            unsafe {
                core::arch::asm!(
                    "push {{r0-r3}}", "mov r0, lr", "mov r1, r12", "push {{r0, r1}}",
                    "bl {}",
                    "pop {{r0, r1}}", "mov lr, r0", "mov r12, r1", "pop {{r0-r3}}",
                    sym $function,
                );
            }
        }
    };
}

struct Masked;

critical_section::set_impl!(Masked);

// SAFETY: there is one CPU, and these programs have no handlers.
unsafe impl critical_section::Impl for Masked {
    unsafe fn acquire() -> bool {
        if IS_NONE {
            return false;
        }
        let was_unmasked = cortex_m::register::primask::read().is_active();
        cortex_m::interrupt::disable();
        if_timed!(start);
        was_unmasked
    }

    unsafe fn release(was_unmasked: bool) {
        if was_unmasked && !IS_NONE {
            if_timed!(stop);
            // SAFETY: sections nest, so this was the outermost.
            unsafe { cortex_m::interrupt::enable() };
        }
    }
}

extern "C" fn start() {
    STARTED.store(SYST::get_current(), Relaxed);
}

extern "C" fn stop() {
    let now = SYST::get_current();
    let ticks = STARTED.load(Relaxed).wrapping_sub(now) & 0xff_ffff;
    LONGEST.store(LONGEST.load(Relaxed).max(ticks), Relaxed);
}
