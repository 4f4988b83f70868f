//! 64-bit RISC-V: QEMU's `virt`, in machine mode, with no firmware before the kernel.
//!
//! Its UART needs no set-up and is only written to, which takes less code than a driver's crate.

use core::arch::{asm, global_asm};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use core::time::Duration;

use fdt::Fdt;
use qemu_exit::QEMUExit;

use crate::boards::firmware::{self, Board, Frames, Register};
use crate::boards::link::symbol;

// SAFETY: this is a register of the 16550 UART, which has no DMA.
const THR: Register<u8> = unsafe { Register::at(0x1000_0000) };
// SAFETY: so is this.
const LSR: Register<u8> = unsafe { Register::at(0x1000_0005) };
const LSR_THRE: u8 = 1 << 5;
// SAFETY: this is the CLINT's counter.
const MTIME: Register<u64> = unsafe { Register::at(0x0200_bff8) };
const TEST_DEVICE: u64 = 0x10_0000;
/// In `mstatus`: interrupts are unmasked.
const MIE: usize = 1 << 3;

static TICKS_PER_SECOND: AtomicU32 = AtomicU32::new(0);

global_asm!(include_str!("start.s"), start = sym start, trap = sym trap);

pub(crate) struct Virt;

impl Board for Virt {
    const FRAME_RECORD_OFFSET: usize = 16;

    #[inline]
    fn mask() -> bool {
        let mstatus: usize;
        // SAFETY: this code runs in machine mode, and masking breaks nothing.
        unsafe { asm!("csrrci {}, mstatus, {}", out(reg) mstatus, const MIE, options(nostack)) };
        mstatus & MIE != 0
    }

    #[inline]
    unsafe fn unmask() {
        // SAFETY: the caller's promise.
        unsafe { asm!("csrsi mstatus, {}", const MIE, options(nostack)) };
    }

    fn write(byte: u8) {
        while LSR.read() & LSR_THRE == 0 {}
        THR.write(byte);
    }

    fn exit(status: u32) -> ! {
        // SAFETY: `virt` has SiFive's test device at this address.
        unsafe { qemu_exit::RISCV64::new(TEST_DEVICE) }.exit(status)
    }

    fn now() -> Option<Duration> {
        Duration::from_secs(MTIME.read()).checked_div(TICKS_PER_SECOND.load(Relaxed))
    }

    #[cfg(feature = "panic-handler")]
    #[inline(always)]
    fn frame_pointer() -> usize {
        let s0;
        // SAFETY: this only copies a register.
        unsafe { asm!("mv {}, s0", out(reg) s0, options(nomem, nostack)) };
        s0
    }
}

/// # Safety
/// Only `start.s` calls this, once, with the address that the loader gave it.
unsafe extern "C" fn start(device_tree: *const u8) -> ! {
    // SAFETY: the loader put the tree there, and its bytes are left out of the free RAM below.
    let tree = unsafe { Fdt::from_ptr(device_tree) }.expect("the device tree is damaged");
    let ticks = tree.cpus().next().map_or(0, |cpu| cpu.timebase_frequency());
    TICKS_PER_SECOND.store(ticks as u32, Relaxed);
    let arguments = tree
        .find_node("/chosen")
        .and_then(|node| node.property("bootargs"));
    let command_line = arguments.and_then(|text| text.as_str());

    let ram = tree.memory().regions().next().expect("there is no RAM");
    let ram_end = ram.starting_address.addr() + ram.size.unwrap_or(0);
    // QEMU puts the tree near the end of RAM, but below 3 GiB. The longer side of it is used.
    let below = symbol!(__bss_end)..device_tree.addr();
    let above = device_tree.addr() + tree.total_size()..ram_end;
    let free = if below.len() > above.len() {
        below
    } else {
        above
    };
    // SAFETY: this RAM holds neither the image nor the tree.
    let frames = unsafe { Frames::new(free) };
    firmware::start(frames, command_line.unwrap_or_default())
}

extern "C" fn trap(
    stack_pointer: usize,
    frame_pointer: usize,
    cause: isize,
    pc: usize,
    value: usize,
) -> ! {
    let report =
        |what| firmware::report_fault::<Virt>(what, Some(pc), stack_pointer, frame_pointer);
    match cause {
        ..0 => report(format_args!(
            "unexpected interrupt (cause {})",
            cause & isize::MAX
        )),
        0 | 4 | 6 => report(format_args!("misaligned access at {value:#x}")),
        1 => report(format_args!("access fault: jump to {value:#x}")),
        2 => report(format_args!("illegal instruction")),
        3 => report(format_args!("breakpoint")),
        5 => report(format_args!("access fault: read at {value:#x}")),
        7 => report(format_args!("access fault: write at {value:#x}")),
        _ => report(format_args!("unexpected exception (cause {cause})")),
    }
}
