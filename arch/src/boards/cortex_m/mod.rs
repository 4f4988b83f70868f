//! Cortex-M: Arm's MPS2 for ARMv7-M, and the micro:bit for ARMv6-M.
//!
//! Logs go through a UART. The command line, the time and the exit are semihosting calls.

// The two architectures differ in whether they have compare-and-swap.
#[cfg_attr(target_has_atomic = "ptr", path = "mps2.rs")]
#[cfg_attr(not(target_has_atomic = "ptr"), path = "microbit.rs")]
mod chip;

use core::arch::{asm, global_asm};
use core::mem::MaybeUninit;
use core::time::Duration;
use core::{ptr, slice};

use semihosting::sys::arm_compat::{sys_elapsed, sys_get_cmdline_uninit, sys_tickfreq};

use crate::boards::firmware::{self, Board, Frames};
use crate::boards::link::symbol;

/// What the CPU pushes for an exception: `r0` to `r3`, `r12`, `lr`, `pc` and `xpsr`.
type ExceptionFrame = [usize; 8];
const STACKED_PC: usize = 6;

global_asm!(include_str!("start.s"), start = sym start, exception = sym exception);

pub(crate) struct CortexM;

impl Board for CortexM {
    const FRAME_RECORD_OFFSET: usize = 0;

    #[inline]
    fn mask() -> bool {
        let primask: u32;
        // SAFETY: this code is privileged, and masking breaks nothing.
        unsafe {
            asm!("mrs {}, primask", "cpsid i", out(reg) primask, options(nostack, preserves_flags));
        }
        primask & 1 == 0
    }

    #[inline]
    unsafe fn unmask() {
        // SAFETY: the caller's promise.
        unsafe { asm!("cpsie i", options(nostack, preserves_flags)) };
    }

    fn write(byte: u8) {
        chip::write(byte);
    }

    fn exit(status: u32) -> ! {
        semihosting::process::exit(status as i32)
    }

    fn now() -> Option<Duration> {
        Duration::from_secs(sys_elapsed().ok()?).checked_div(sys_tickfreq().ok()? as u32)
    }

    #[cfg(feature = "panic-handler")]
    #[inline(always)]
    fn frame_pointer() -> usize {
        let r7;
        // SAFETY: this only copies a register.
        unsafe { asm!("mov {}, r7", out(reg) r7, options(nomem, nostack, preserves_flags)) };
        r7
    }
}

/// # Safety
/// Only `start.s` calls this, once.
unsafe extern "C" fn start() -> ! {
    chip::init();
    let free = symbol!(__bss_end)..symbol!(__ram_end);
    let room = ptr::with_exposed_provenance_mut(free.start);
    // SAFETY: nothing uses the RAM above the statics, and the line keeps its part for good.
    let command_line = command_line(unsafe { slice::from_raw_parts_mut(room, free.len()) });
    // SAFETY: the same, for the rest.
    let frames = unsafe { Frames::new(free.start + command_line.len()..free.end) };
    firmware::start(frames, command_line)
}

/// Puts the command line at the start of `room`.
fn command_line(room: &mut [MaybeUninit<u8>]) -> &str {
    let Ok(text) = sys_get_cmdline_uninit(room) else {
        panic!("the command line does not fit in RAM");
    };
    // The first word is the kernel's path, which is not worth its RAM.
    let path = text.iter().position(|&byte| byte == b' ');
    let words = path.map_or(text.len(), |len| len + 1)..text.len();
    text.copy_within(words.clone(), 0);
    str::from_utf8(&text[..words.len()]).unwrap_or_default()
}

extern "C" fn exception(stack_pointer: usize, frame_pointer: usize, number: usize) -> ! {
    let stack = firmware::stack();
    let frames = stack.start..=stack.end - size_of::<ExceptionFrame>();
    let pc = frames.contains(&stack_pointer).then(|| {
        let frame = ptr::with_exposed_provenance::<ExceptionFrame>(stack_pointer);
        // SAFETY: the frame lies in the stack, and a stack pointer is always aligned to a word.
        unsafe { frame.read_volatile()[STACKED_PC] }
    });
    let report = |what| firmware::report_fault::<CortexM>(what, pc, stack_pointer, frame_pointer);
    match number {
        2 => report(format_args!("non-maskable interrupt")),
        3 => report(format_args!("hard fault{}", chip::FaultCause)),
        _ => report(format_args!("unexpected exception (number {number})")),
    }
}
