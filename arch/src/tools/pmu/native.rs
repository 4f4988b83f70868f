//! The real `rdmsr` and `wrmsr`, made to report a fault in any kernel.

use core::arch::asm;
use core::arch::x86_64::__cpuid_count;

use super::{Fault, Msrs};
use crate::x86::mask;

const GENERAL_PROTECTION: usize = 13;
const EXCEPTIONS: usize = 32;
/// A present interrupt gate for ring 0, on the current stack.
const INTERRUPT_GATE: u128 = 0x8e00 << 32;

/// The current CPU's registers, for code in ring 0.
///
/// It needs no help from the kernel's exception handlers. For the length of one access it masks
/// interrupts, and loads a copy of the kernel's exception gates in which a general protection fault
/// leads back to the caller. That path has no `iretq`, so in an NMI handler NMIs stay blocked.
///
/// The table that the CPU has loaded must be mapped, unless it is empty or at address 0, where the
/// firmware leaves it. So if your loader leaves one of its own, load yours first.
#[derive(Clone, Copy, Debug, Default)]
pub struct NativeMsrs;

#[repr(C, packed)]
struct TablePointer {
    limit: u16,
    base: *const u128,
}

/// # Safety
/// If `value` is given, writing it must not break the kernel.
unsafe fn access(msr: u32, value: Option<u64>) -> Result<u64, Fault> {
    let mut kernels = TablePointer {
        limit: 0,
        base: core::ptr::null(),
    };
    let flags = mask::mask();
    let code_segment: u16;
    // SAFETY: this writes only to `kernels`.
    unsafe {
        asm!(
            "sidt [{table}]", "mov {cs:x}, cs",
            table = in(reg) &raw mut kernels, cs = out(reg) code_segment,
        );
    }

    let mut gates = [0_u128; EXCEPTIONS];
    let present = match kernels.base.is_null() {
        // The kernel has loaded none. This is real mode's table, or the one from reset.
        true => 0,
        false => (usize::from(kernels.limit) + 1) / size_of::<u128>(),
    };
    for (vector, gate) in gates.iter_mut().enumerate().take(present) {
        // SAFETY: the gate is within the limit of the table that the CPU itself reads, which is
        // not at null.
        *gate = unsafe { kernels.base.add(vector).read_unaligned() };
    }
    gates[GENERAL_PROTECTION] = INTERRUPT_GATE | u128::from(code_segment) << 16;
    let table = gates.as_mut_ptr();
    let ours = TablePointer {
        limit: size_of::<[u128; EXCEPTIONS]>() as u16 - 1,
        base: table,
    };

    let written = value.unwrap_or(0);
    let (mut low, mut high) = (written as u32, (written >> 32) as u32);
    let mut succeeded = 0_u32;
    // SAFETY: the copy outlives its use, and leads every other exception where the kernel's table
    // does. A fault pushes its frame on this stack, which has no red zone, and lands on label 3,
    // which drops the frame. The caller answers for a write.
    unsafe {
        asm!(
            "lea {scratch}, [rip + 3f]",
            "mov [{gate}], {scratch:x}",
            "shr {scratch}, 16",
            "mov [{gate} + 6], {scratch:x}",
            "shr {scratch}, 16",
            "mov [{gate} + 8], {scratch:e}",
            "mov {scratch}, rsp",
            "lidt [{ours}]",
            "test {is_write:e}, {is_write:e}",
            "jz 4f",
            "wrmsr",
            "jmp 2f",
            "4: rdmsr",
            "2: mov {succeeded:e}, 1",
            "3: mov rsp, {scratch}",
            "lidt [{kernels}]",
            scratch = out(reg) _,
            gate = in(reg) table.add(GENERAL_PROTECTION),
            ours = in(reg) &raw const ours,
            kernels = in(reg) &raw const kernels,
            is_write = in(reg) u32::from(value.is_some()),
            succeeded = inout(reg) succeeded,
            in("ecx") msr,
            inout("eax") low,
            inout("edx") high,
        );
    }
    mask::restore(flags);
    match succeeded {
        0 => Err(Fault { msr }),
        _ => Ok(u64::from(high) << 32 | u64::from(low)),
    }
}

impl Msrs for NativeMsrs {
    fn cpuid(&self, leaf: u32) -> [u32; 4] {
        #[allow(unused_unsafe, reason = "older compilers call the intrinsic unsafe")]
        // SAFETY: every 64-bit CPU has the instruction.
        let answer = unsafe { __cpuid_count(leaf, 0) };
        [answer.eax, answer.ebx, answer.ecx, answer.edx]
    }

    fn read(&self, msr: u32) -> Result<u64, Fault> {
        // SAFETY: nothing is written.
        unsafe { access(msr, None) }
    }

    unsafe fn write(&self, msr: u32, value: u64) -> Result<(), Fault> {
        // SAFETY: the caller has the same contract.
        unsafe { access(msr, Some(value)) }.map(drop)
    }
}
