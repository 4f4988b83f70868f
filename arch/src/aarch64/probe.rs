//! A read that cannot fault, in a kernel of whose page tables and handlers nothing is known.
//!
//! For the one instruction, the CPU has vectors of ours, which return to just past it. The
//! registers that describe the kernel's last exception are put back, so a handler may read too.

use core::arch::asm;

/// The word at `$address` and whether it was read, at the exception level `$el`.
macro_rules! attempt {
    ($el:literal, $address:expr) => {{
        let (word, was_read): (usize, usize);
        asm!(
            "mrs {daif}, daif",
            "msr daifset, #15",
            concat!("mrs {vbar}, vbar_", $el),
            concat!("mrs {elr}, elr_", $el),
            concat!("mrs {spsr}, spsr_", $el),
            concat!("mrs {esr}, esr_", $el),
            concat!("mrs {far}, far_", $el),
            "adrp {next}, 3f",
            "add {next}, {next}, :lo12:3f",
            concat!("msr vbar_", $el, ", {next}"),
            "isb",
            "adr {next}, 2f",
            "mov {was_read}, #0",
            "ldr {word}, [{word}]",
            "mov {was_read}, #1",
            "2:",
            concat!("msr vbar_", $el, ", {vbar}"),
            concat!("msr elr_", $el, ", {elr}"),
            concat!("msr spsr_", $el, ", {spsr}"),
            concat!("msr esr_", $el, ", {esr}"),
            concat!("msr far_", $el, ", {far}"),
            "isb",
            "msr daif, {daif}",
            // All else is masked, which leaves the synchronous entries, one for each stack pointer.
            ".pushsection .text.runheap_probe, \"ax\"",
            ".balign 2048",
            "3:",
            concat!("msr elr_", $el, ", {next}"),
            "eret",
            ".balign 512",
            concat!("msr elr_", $el, ", {next}"),
            "eret",
            ".popsection",
            word = inout(reg) $address => word,
            was_read = out(reg) was_read,
            next = out(reg) _,
            daif = out(reg) _,
            vbar = out(reg) _,
            elr = out(reg) _,
            spsr = out(reg) _,
            esr = out(reg) _,
            far = out(reg) _,
            options(nostack),
        );
        (word, was_read != 0)
    }};
}

/// The word at `address`, if that is aligned and can be read now. It takes no lock, and works in any
/// handler. Rust does not see the access, so the memory may be anyone's.
#[inline(never)]
pub(crate) fn read(address: usize) -> Option<usize> {
    if !address.is_multiple_of(align_of::<usize>()) {
        return None;
    }
    let level: usize;
    // SAFETY: this only copies a register.
    unsafe { asm!("mrs {}, CurrentEL", out(reg) level, options(nomem, nostack)) };
    // SAFETY: each attempt uses the registers of the current level, and leaves them as they were.
    let (word, was_read) = unsafe {
        match level >> 2 {
            1 => attempt!("el1", address),
            2 => attempt!("el2", address),
            _ => attempt!("el3", address),
        }
    };
    was_read.then_some(word)
}
