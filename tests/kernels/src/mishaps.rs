//! Ways for a kernel to go wrong. Each is in the machine's own terms, so the compiler keeps it.

use core::arch::asm;
use core::hint::{black_box, spin_loop};

/// Never returns.
pub fn hang() {
    loop {
        spin_loop();
    }
}

/// Faults, by a write to an address that can't be written.
#[inline(never)]
pub fn write_to(address: usize) {
    // SAFETY: each caller names an address that cannot be written, so this ends the run.
    unsafe { asm!("mov byte ptr [{}], 0", in(reg) address) };
}

/// Calls itself until the stack runs out.
#[inline(never)]
#[expect(unconditional_recursion)]
pub fn overflow_stack() {
    overflow_stack();
    black_box(());
}

/// Resets the machine.
pub fn triple_fault() {
    let empty_table = [0_u16; 5];
    // SAFETY: with no interrupt table, the exception resets the machine.
    unsafe { asm!("lidt [{}]", "ud2", in(reg) &empty_table, options(noreturn)) }
}
