//! The line to the runner. It is [`Pc`], but for the loader's command line, and a lock that answers
//! shootdowns while it waits.
//!
//! The port is driven here, not by `uart_16550`. That crate's driver is one value, borrowed
//! mutably for each byte, but a fault or an NMI must be able to report from the middle of a write.
//! Its 0.9 also needs a newer Rust than this crate does.

use runheap_guest::Pc;
use spin::Once;
use x86_64::instructions::port::Port;

use super::tlb;
use crate::boards::smp::line;

const COM1: u16 = 0x3f8;
// The 16550's registers. The first two ports hold the divisor while DLAB is set.
const THR: u16 = COM1;
const RBR: u16 = COM1;
const IER: u16 = COM1 + 1;
const FCR: u16 = COM1 + 2;
const LCR: u16 = COM1 + 3;
const LSR: u16 = COM1 + 5;
const LSR_DR: u8 = 1;

const MAX_COMMAND_LINE_BYTES: usize = 4096;
static COMMAND_LINE: Once<([u8; MAX_COMMAND_LINE_BYTES], usize)> = Once::new();

/// Sets the port to 115,200 baud, 8N1, with FIFOs and without interrupts.
pub(super) fn init() {
    for (register, value) in [
        (LCR, 0x80),
        (THR, 1),
        (IER, 0),
        (LCR, 0x03),
        (IER, 0),
        (FCR, 0x07),
    ] {
        // SAFETY: these ports are the UART's, which touches no memory.
        unsafe { Port::<u8>::new(register).write(value) };
    }
}

/// Keeps a copy of the command line.
pub(super) fn set_command_line(text: &str) {
    assert!(
        text.len() <= MAX_COMMAND_LINE_BYTES,
        "the command line is too long"
    );
    COMMAND_LINE.call_once(|| {
        let mut bytes = [0; MAX_COMMAND_LINE_BYTES];
        bytes[..text.len()].copy_from_slice(text.as_bytes());
        (bytes, text.len())
    });
}

/// Waits for the byte with which the runner answers a checkpoint.
#[doc(hidden)]
pub fn wait_for_runner() {
    // SAFETY: these ports are the UART's, which touches no memory.
    unsafe {
        while Port::<u8>::new(LSR).read() & LSR_DR == 0 {
            tlb::relax();
        }
        Port::<u8>::new(RBR).read();
    }
}

struct Serial;

runheap_guest::platform!(Serial);

// SAFETY: `line` admits one CPU at a time, keeps the task on it, and lets an exception in again.
unsafe impl runheap_guest::Platform for Serial {
    fn lock(&self) -> usize {
        line::lock()
    }

    unsafe fn unlock(&self, token: usize) {
        // SAFETY: the caller's promise.
        unsafe { line::unlock(token) };
    }

    fn write(&self, byte: u8) {
        Pc.write(byte);
    }

    fn command_line(&self) -> &'static str {
        let text = COMMAND_LINE
            .get()
            .map(|(bytes, len)| str::from_utf8(&bytes[..*len]));
        text.and_then(Result::ok).unwrap_or_default()
    }

    fn exit(&self, passed: bool) -> ! {
        Pc.exit(passed)
    }
}
