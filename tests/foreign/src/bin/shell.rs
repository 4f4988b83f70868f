//! Prints its command line, and obeys the keys that it reads.

#![no_std]
#![no_main]

use core::ffi::{CStr, c_char};

use foreign::{Serial, println};

#[unsafe(no_mangle)]
extern "C" fn main(command_line: *const c_char) -> ! {
    // SAFETY: the loader leaves a C string there.
    println!("started as {:?}", unsafe { CStr::from_ptr(command_line) });
    loop {
        match Serial::receive() {
            b'.' => foreign::exit(0x10),
            b'!' => foreign::exit(0x20),
            b'-' => foreign::power_off(),
            // SAFETY: with no handlers, this resets the machine.
            b'?' => unsafe { core::arch::asm!("ud2") },
            key => Serial::send(&[key.to_ascii_uppercase()]),
        }
    }
}
