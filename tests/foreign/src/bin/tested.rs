//! Keeps its own boot code, and takes `runheap-guest` for its tests.

#![no_std]
#![no_main]

use core::ffi::{CStr, c_char};
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use foreign::{Serial, println};

static COMMAND_LINE: AtomicPtr<c_char> = AtomicPtr::new(c"".as_ptr().cast_mut());

fn command_line() -> &'static str {
    // SAFETY: the loader leaves a C string there, and nothing reuses that memory.
    let text = unsafe { CStr::from_ptr(COMMAND_LINE.load(Relaxed)) };
    text.to_str().unwrap_or_default()
}

struct Pc;
runheap_guest::platform!(Pc);

// SAFETY: one CPU runs one task, so the line needs no lock.
unsafe impl runheap_guest::Platform for Pc {
    fn lock(&self) -> usize {
        0
    }

    unsafe fn unlock(&self, _: usize) {}

    fn write(&self, byte: u8) {
        Serial::send(&[byte]);
    }

    fn command_line(&self) -> &'static str {
        command_line()
    }

    fn exit(&self, passed: bool) -> ! {
        // Written to port 0xf4.
        foreign::exit(if passed { 0x10 } else { 0x11 })
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    runheap_guest::report_panic(info, [])
}

#[unsafe(no_mangle)]
extern "C" fn main(command_line: *mut c_char) -> ! {
    COMMAND_LINE.store(command_line, Relaxed);
    if cfg!(test) {
        runheap_guest::run_tests();
    }
    println!("no tests here");
    runheap_guest::exit(true)
}

#[cfg(test)]
mod tests {
    use runheap_guest::test;

    #[test]
    fn the_runner_chooses_a_test_on_the_command_line() {
        assert!(super::command_line().contains("runheap.test="));
    }

    #[test]
    #[should_panic(expected = "on purpose")]
    fn a_panic_reaches_the_runner() {
        panic!("on purpose");
    }
}
