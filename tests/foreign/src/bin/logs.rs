//! Has a defmt logger of its own, and prints plain text too.

#![no_std]
#![no_main]

use foreign::{Serial, println};

#[defmt::global_logger]
struct Logger;

static mut ENCODER: defmt::Encoder = defmt::Encoder::new();

fn encoder() -> &'static mut defmt::Encoder {
    // SAFETY: one CPU runs, with no interrupts, and no caller keeps the reference.
    unsafe { &mut *&raw mut ENCODER }
}

// SAFETY: with one CPU and no interrupts, no two statements overlap.
unsafe impl defmt::Logger for Logger {
    fn acquire() {
        encoder().start_frame(Serial::send);
    }

    unsafe fn write(bytes: &[u8]) {
        encoder().write(bytes, Serial::send);
    }

    unsafe fn flush() {}

    unsafe fn release() {
        encoder().end_frame(Serial::send);
    }
}

#[unsafe(no_mangle)]
extern "C" fn main() -> ! {
    println!("a banner");
    defmt::error!("{=u32} and {=str}", 0xfffe_000a, "two\nlines");
    println!("text between frames");
    defmt::error!("{=u64:iso8601ms}", u64::MAX);
    defmt::println!("the end");
    println!("last words");
    foreign::exit(0x10)
}
