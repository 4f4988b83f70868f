//! Calls to the emulator or debugger, as in Arm's semihosting specification.

use core::arch::asm;
use core::ops::Range;
use core::time::Duration;
use core::{ptr, slice};

const SYS_GET_CMDLINE: usize = 0x15;
const SYS_ELAPSED: usize = 0x30;
const SYS_TICKFREQ: usize = 0x31;

/// # Safety
/// `block` must be what the operation expects.
unsafe fn call(operation: usize, block: *mut [usize; 2]) -> Option<usize> {
    let result;
    // SAFETY: the caller's promise.
    unsafe {
        asm!("bkpt #0xab", inout("r0") operation => result, inout("r1") block => _, options(nostack));
    }
    Some(result).filter(|&result| result != usize::MAX)
}

/// The command line, at the start of `room`.
///
/// # Safety
/// `room` must be unused RAM, and the bytes that the line takes must never change.
pub(super) unsafe fn command_line(room: Range<usize>) -> &'static str {
    let mut block = [room.start, room.len()];
    // SAFETY: the block gives a buffer and its length, and the call sets the length that it used.
    let text = unsafe {
        call(SYS_GET_CMDLINE, &raw mut block).expect("the command line does not fit in RAM");
        slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut::<u8>(block[0]), block[1])
    };
    // The first word is the kernel's path, which is not worth its RAM.
    let path = text.iter().position(|&byte| byte == b' ');
    let words = path.map_or(text.len(), |len| len + 1)..text.len();
    text.copy_within(words.clone(), 0);
    str::from_utf8(&text[..words.len()]).unwrap_or_default()
}

pub(super) fn elapsed() -> Option<Duration> {
    let mut ticks = [0; 2];
    // SAFETY: the first call writes two words, and the second takes no block.
    let per_second = unsafe {
        call(SYS_ELAPSED, &raw mut ticks)?;
        call(SYS_TICKFREQ, ptr::null_mut())?
    };
    let ticks = (ticks[1] as u64) << 32 | ticks[0] as u64;
    Duration::from_secs(ticks).checked_div(per_second as u32)
}
