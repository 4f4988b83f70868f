//! A PC's line to the runner: the first serial port, and QEMU's `fw_cfg` and `isa-debug-exit`.

mod fw_cfg;
mod port;

use core::arch::asm;
use core::arch::x86_64::{__cpuid_count, CpuidResult};
use core::hint::spin_loop;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use self::port::Port;
use crate::Platform;

/// In the line status: the transmitter has room for a byte.
const THRE: u8 = 1 << 5;
/// QEMU's exit status is twice the value written, plus one. Status 1 is left for its own errors.
const PASSED: u8 = 0x10;
const FAILED: u8 = 0x11;

/// The APIC ID of the CPU that holds the line. No CPU has this one, which is for broadcasts.
static OWNER: AtomicU32 = AtomicU32::new(NOBODY);
const NOBODY: u32 = u32::MAX;

// A token's bits say what `unlock` has to undo. The second is `rflags`' interrupt flag.
const TOOK_LINE: usize = 1;
const WAS_UNMASKED: usize = 1 << 9;

/// The [`Platform`] of any x86_64 kernel or UEFI program that runs in ring 0 on a PC:
/// `runheap_guest::platform!(runheap_guest::Pc);`
///
/// It works from the first instruction, on any number of CPUs, and at any address. It uses only
/// I/O ports:
///
/// | For | Ports | Where there is no such device |
/// |---|---|---|
/// | Records and logs | COM1, at 0x3f8, with the speed that it has been given | They are dropped |
/// | The command line, of up to 4 KiB | The `fw_cfg` file `opt/runheap/cmdline`, at 0x510 | It is empty |
/// | The verdict | `isa-debug-exit`, at 0xf4 | The CPU halts |
///
/// The kernel may print text on COM1 too. While a record is sent, interrupts are masked on that CPU,
/// and no other CPU should print.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pc;

// SAFETY: `OWNER` admits one CPU at a time, and masked interrupts keep the task on it. One atomic
// step both takes the line and names its owner, so an exception always knows if its CPU has it.
unsafe impl Platform for Pc {
    fn lock(&self) -> usize {
        let flags: usize;
        // SAFETY: masking breaks nothing, and the stack is left as it was.
        unsafe { asm!("pushfq", "pop {}", "cli", out(reg) flags, options(preserves_flags)) };
        let cpu = apic_id();
        if OWNER.load(Relaxed) == cpu {
            return flags & WAS_UNMASKED;
        }
        while (OWNER.compare_exchange_weak(NOBODY, cpu, Acquire, Relaxed)).is_err() {
            spin_loop();
        }
        flags & WAS_UNMASKED | TOOK_LINE
    }

    unsafe fn unlock(&self, token: usize) {
        if token & TOOK_LINE != 0 {
            OWNER.store(NOBODY, Release);
        }
        if token & WAS_UNMASKED != 0 {
            // SAFETY: they were unmasked at the matching `lock`, and each later one is undone.
            unsafe { asm!("sti", options(nostack, preserves_flags)) };
        }
    }

    fn write(&self, byte: u8) {
        while Port::COM1_LINE_STATUS.read() & THRE == 0 {
            spin_loop();
        }
        Port::COM1_DATA.write(byte);
    }

    fn command_line(&self) -> &'static str {
        let token = self.lock();
        // With the line held, no other CPU or task is found half way through reading it.
        let text = fw_cfg::command_line();
        // SAFETY: the token is from the `lock` above.
        unsafe { self.unlock(token) };
        text
    }

    fn exit(&self, passed: bool) -> ! {
        Port::DEBUG_EXIT.write(if passed { PASSED } else { FAILED });
        loop {
            // SAFETY: this only stops the CPU.
            unsafe { asm!("cli", "hlt", options(nomem, nostack)) };
        }
    }
}

fn apic_id() -> u32 {
    const TOPOLOGY: u32 = 0xb;
    let topology = (cpuid(0).eax >= TOPOLOGY).then(|| cpuid(TOPOLOGY));
    // Leaf 1 has only the low eight bits.
    (topology.filter(|it| it.ebx != 0)).map_or_else(|| cpuid(1).ebx >> 24, |it| it.edx)
}

fn cpuid(leaf: u32) -> CpuidResult {
    #[allow(unused_unsafe, reason = "older compilers call the intrinsic unsafe")]
    // SAFETY: every 64-bit CPU has the instruction.
    unsafe {
        __cpuid_count(leaf, 0)
    }
}
