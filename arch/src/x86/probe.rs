//! A read that cannot fault, in a kernel of whose page tables and handlers nothing is known.
//!
//! For the one instruction, the CPU has a table of gates of ours. Each leads back to the reader,
//! which drops the exception's frame and loads the kernel's table again. That path has no `iretq`,
//! so NMIs that were blocked stay blocked.

use core::arch::{asm, naked_asm};

use super::mask::{mask, restore};

const PAGE_BYTES: usize = 4096;
const NMI: usize = 2;
const PAGE_FAULT: usize = 14;
const MACHINE_CHECK: usize = 18;
/// Any later vector is past the table's limit, and becomes a general protection fault.
const GATES: usize = MACHINE_CHECK + 1;
/// In place of a vector: there was no exception.
const WAS_READ: usize = 0;

/// The word at `address`, if that is aligned and can be read now. It takes no lock, and works in any
/// handler in ring 0. Rust does not see the access, so the memory may be anyone's.
#[inline]
pub(crate) fn read(address: usize) -> Option<usize> {
    if !address.is_multiple_of(align_of::<usize>()) {
        return None;
    }
    let on_the_stack = 0_u8;
    if address / PAGE_BYTES != (&raw const on_the_stack).addr() / PAGE_BYTES {
        return read_with_own_gates(address);
    }
    let word;
    // SAFETY: the word is in the same page as a local variable.
    unsafe { asm!("mov {}, [{}]", out(reg) word, in(reg) address, options(readonly, nostack)) };
    Some(word)
}

fn read_with_own_gates(address: usize) -> Option<usize> {
    let mut gates = [gate(land::<PAGE_FAULT>); GATES];
    gates[NMI] = gate(land::<NMI>);
    gates[MACHINE_CHECK] = gate(land::<MACHINE_CHECK>);
    let table = Table {
        limit: size_of_val(&gates) as u16 - 1,
        base: gates.as_ptr(),
    };

    let flags = mask();
    let word = loop {
        // SAFETY: interrupts are masked, and each gate leads to `land`.
        let Attempt { word, vector } = unsafe { attempt(&table, address) };
        match vector {
            WAS_READ => break Some(word),
            // SAFETY: it was meant for the kernel's handler, which now gets it. Until that returns,
            // further NMIs are still blocked.
            NMI => unsafe { asm!("int {}", const NMI) },
            // SAFETY: it was meant for the kernel's handler too.
            MACHINE_CHECK => unsafe { asm!("int {}", const MACHINE_CHECK) },
            _ => break None,
        }
    };
    restore(flags);
    word
}

/// A present interrupt gate for ring 0, on the current stack.
fn gate(handler: unsafe extern "sysv64" fn()) -> u128 {
    let segment: u16;
    // SAFETY: this only copies a register.
    unsafe { asm!("mov {:x}, cs", out(reg) segment, options(pure, nomem, nostack)) };
    let address = (handler as *const ()).addr() as u128;
    address >> 16 << 48 | 0x8e00 << 32 | u128::from(segment) << 16 | address & 0xffff
}

#[repr(C, packed)]
struct Table {
    limit: u16,
    base: *const u128,
}

/// It is returned in `rax` and `rdx`.
#[repr(C)]
struct Attempt {
    word: usize,
    vector: usize,
}

/// # Safety
/// Interrupts must be masked, and each gate of `table` must lead to [`land`].
// SAFETY: with `finish`, it follows the convention. A kernel's stack has no red zone.
#[unsafe(naked)]
unsafe extern "sysv64" fn attempt(table: &Table, address: usize) -> Attempt {
    naked_asm!(
        "sub rsp, 16",
        "sidt [rsp]",
        "mov r8, rsp",
        "mov r9, cr2",
        // If there is no room for two exceptions' frames, the kernel's own table hears of it.
        "mov [rsp - 128], r8",
        "mov edx, {was_read}",
        "lidt [rdi]",
        "mov rax, [rsi]",
        "jmp {finish}",
        was_read = const WAS_READ,
        finish = sym finish,
    )
}

/// # Safety
/// Only an exception within [`attempt`] may come here.
// SAFETY: it goes on with that call.
#[unsafe(naked)]
unsafe extern "sysv64" fn land<const VECTOR: usize>() {
    naked_asm!("mov edx, {}", "jmp {}", const VECTOR, sym finish)
}

/// Returns from [`attempt`], with the kernel's table, and the address of its last page fault.
///
/// # Safety
/// `r8` and `r9` must be as `attempt` set them.
// SAFETY: it puts back the stack pointer of that call.
#[unsafe(naked)]
unsafe extern "sysv64" fn finish() {
    naked_asm!(
        "mov rsp, r8",
        "mov rcx, cr2",
        "cmp rcx, r9",
        "je 2f",
        "mov cr2, r9",
        "2: lidt [rsp]",
        "add rsp, 16",
        "ret",
    )
}
