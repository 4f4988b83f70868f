//! The panic handler.

use core::arch::asm;
use core::panic::PanicInfo;

use spin::mutex::SpinMutex;

use super::backtrace;

static HOOK: SpinMutex<Option<fn()>> = SpinMutex::new(None);

/// Has the panic handler call `hook` before it reports, in place of any earlier one. It is called
/// once, so a panic within it is reported as any other.
pub fn on_panic(hook: fn()) {
    *HOOK.lock() = Some(hook);
}

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    if let Some(hook) = HOOK.try_lock().and_then(|mut hook| hook.take()) {
        hook();
    }
    let rbp;
    // SAFETY: this only copies a register.
    unsafe { asm!("mov {}, rbp", out(reg) rbp, options(nomem, nostack, preserves_flags)) };
    runheap_guest::report_panic(info, backtrace::callers(rbp))
}
