//! Ways for a kernel to go wrong. Each is in the machine's own terms, so the compiler keeps it.

use core::arch::asm;
use core::hint::{black_box, spin_loop};

/// These kernels allocate nothing, but other kernels in the package make cargo link `alloc`.
#[global_allocator]
static UNUSED: runheap::LockedHeap = runheap::LockedHeap::empty();

pub(crate) fn hang() {
    loop {
        spin_loop();
    }
}

#[inline(never)]
pub(crate) fn write_to(address: usize) {
    // SAFETY: each caller names an address that cannot be written, so this ends the run.
    unsafe { asm!("mov byte ptr [{}], 0", in(reg) address) };
}

#[inline(never)]
#[expect(unconditional_recursion)]
pub(crate) fn overflow_stack() {
    overflow_stack();
    black_box(());
}

pub(crate) fn triple_fault() {
    let empty_table = [0_u16; 5];
    // SAFETY: with no interrupt table, the exception resets the machine.
    unsafe { asm!("lidt [{}]", "ud2", in(reg) &empty_table, options(noreturn)) }
}
