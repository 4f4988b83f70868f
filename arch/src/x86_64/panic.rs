//! The panic handler.

use core::arch::asm;
use core::panic::PanicInfo;

use super::backtrace;

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    let rbp;
    // SAFETY: this only copies a register.
    unsafe { asm!("mov {}, rbp", out(reg) rbp, options(nomem, nostack, preserves_flags)) };
    runheap_guest::report_panic(info, backtrace::callers(rbp))
}
