//! The boot code and the serial port of a 64-bit Multiboot kernel.

#![no_std]

use core::arch::{asm, global_asm};
use core::fmt::{self, Write};

global_asm!(include_str!("start.s"), options(att_syntax));

const COM1: u16 = 0x3f8;

fn read_port(port: u16) -> u8 {
    let value;
    // SAFETY: the ports in this file touch no memory.
    unsafe { asm!("in al, dx", out("al") value, in("dx") port) };
    value
}

fn write_port(port: u16, value: u8) {
    // SAFETY: as in `read_port`.
    unsafe { asm!("out dx, al", in("dx") port, in("al") value) };
}

pub struct Serial;

impl Serial {
    pub fn receive() -> u8 {
        while read_port(COM1 + 5) & 1 == 0 {}
        read_port(COM1)
    }

    pub fn send(bytes: &[u8]) {
        for &byte in bytes {
            while read_port(COM1 + 5) & 0x20 == 0 {}
            write_port(COM1, byte);
        }
    }
}

impl Write for Serial {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        Self::send(text.as_bytes());
        Ok(())
    }
}

#[macro_export]
macro_rules! println {
    ($($words:tt)*) => {{
        use core::fmt::Write;
        let _ = writeln!($crate::Serial, $($words)*);
    }};
}

/// Makes QEMU exit with twice `value`, plus one.
pub fn exit(value: u8) -> ! {
    write_port(0xf4, value);
    loop {}
}

/// Makes QEMU exit with 0.
pub fn power_off() -> ! {
    // ACPI's sleep control, which QEMU takes only as a whole word.
    // SAFETY: as in `read_port`.
    unsafe { asm!("out dx, ax", in("dx") 0x604_u16, in("ax") 0x2000_u16) };
    loop {}
}

#[cfg(not(feature = "own-panic-handler"))]
#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    println!("{info}");
    exit(0x11)
}
