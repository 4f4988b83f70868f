//! Reports of panics and faults. They allocate nothing, so they work when the heap does not.

use core::fmt::{self, Write};
use core::panic::PanicInfo;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use crate::platform::platform;
use crate::records::Control;
use crate::sender::{exit, send};

const MAX_FRAMES: usize = 64;
const MAX_MESSAGE_BYTES: usize = 1024;

/// Reports a panic, and ends the run as failed.
///
/// `backtrace` gives an address within each call instruction on the stack, innermost first: a
/// return address less one will do.
pub fn report_panic(info: &PanicInfo<'_>, backtrace: impl IntoIterator<Item = usize>) -> ! {
    begin();
    send(&Control::Panic {
        message: Message::of(info.message()).as_str(),
        location: info
            .location()
            .map(|at| (at.file(), at.line(), at.column())),
    });
    finish(backtrace)
}

/// Reports a CPU exception, and ends the run as failed.
///
/// `backtrace` starts at the instruction that faulted, and goes on as for [`report_panic`].
pub fn report_fault(what: impl fmt::Display, backtrace: impl IntoIterator<Item = usize>) -> ! {
    begin();
    send(&Control::Fault {
        message: Message::of(what).as_str(),
    });
    finish(backtrace)
}

/// Takes the line for good, and gives up if reporting keeps crashing.
fn begin() {
    static CRASHES: AtomicU8 = AtomicU8::new(0);

    platform().lock();
    let earlier = CRASHES.load(Relaxed);
    CRASHES.store(earlier.saturating_add(1), Relaxed);
    if earlier >= 2 {
        platform().exit(false);
    }
}

fn finish(backtrace: impl IntoIterator<Item = usize>) -> ! {
    for address in backtrace.into_iter().take(MAX_FRAMES) {
        send(&Control::Frame {
            address: address as u64,
        });
    }
    exit(false)
}

/// Formatted text, which ends in an ellipsis if it was cut short.
struct Message {
    bytes: [u8; MAX_MESSAGE_BYTES],
    len: usize,
}

impl Message {
    const ELLIPSIS: &str = "…";

    fn of(text: impl fmt::Display) -> Self {
        let mut message = Self {
            bytes: [0; MAX_MESSAGE_BYTES],
            len: 0,
        };
        if write!(message, "{text}").is_err() {
            message.push(Self::ELLIPSIS);
        }
        message
    }

    fn push(&mut self, text: &str) {
        self.bytes[self.len..][..text.len()].copy_from_slice(text.as_bytes());
        self.len += text.len();
    }

    fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..self.len]).unwrap_or_default()
    }
}

impl Write for Message {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            if self.len + character.len_utf8() + Self::ELLIPSIS.len() > MAX_MESSAGE_BYTES {
                return Err(fmt::Error);
            }
            self.push(character.encode_utf8(&mut [0; 4]));
        }
        Ok(())
    }
}
