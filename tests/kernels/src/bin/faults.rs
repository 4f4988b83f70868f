//! A kernel for any board, which goes wrong in the way that its argument names.

#![no_std]
#![no_main]

use core::arch::asm;
use core::hint::black_box;
use core::ptr;

use runheap_guest::argument;

/// It allocates nothing, but the package's features link `alloc`.
#[global_allocator]
static UNUSED: runheap::FirmwareHeap = runheap::FirmwareHeap::empty();

runheap_arch::entry!(main);

fn main(mut boot: runheap_arch::Boot) {
    if let Some(text) = argument("panic") {
        give_up(text);
    } else if let Some(address) = argument("write") {
        write_to(usize::from_str_radix(address, 16).unwrap());
    } else if argument("illegal").is_some() {
        illegal();
    } else if argument("overflow").is_some() {
        overflow();
    } else if argument("work").is_some() {
        work();
    } else if argument("hang").is_some() {
        wait();
    } else if let Some(text) = argument("ram") {
        defmt::info!("command line at: {}", text.as_ptr().addr());
        touch_all_ram(&mut boot.frames);
    } else if argument("fail").is_some() {
        runheap_guest::exit(false);
    }
    // A tail call would take this function out of the backtrace.
    black_box(());
}

/// Faults if any of the free RAM is not there.
fn touch_all_ram(frames: &mut runheap_arch::Frames) {
    let mut mebibytes = 0_u32;
    while let Some([.., last]) = frames.take_region(1 << 20) {
        black_box(last.write(1));
        mebibytes += 1;
    }
    defmt::info!("free MiB: {}", mebibytes);
}

#[inline(never)]
fn wait() {
    while black_box(true) {}
}

#[inline(never)]
fn work() {
    for _ in 0..8_000 {
        three_parts();
        one_part();
    }
}

#[inline(never)]
fn three_parts() {
    black_box(count_down(30_000));
}

#[inline(never)]
fn one_part() {
    black_box(count_down(10_000));
}

#[inline(never)]
fn count_down(mut left: u32) -> u32 {
    while left > 0 {
        left = black_box(left - 1);
    }
    black_box(left)
}

#[inline(never)]
fn give_up(text: &str) {
    assert!(text.is_empty(), "told to say {text}");
}

#[inline(never)]
fn write_to(address: usize) {
    // SAFETY: the tests name addresses that cannot be written, so this ends the run.
    unsafe { ptr::with_exposed_provenance_mut::<u8>(address).write_volatile(0) };
}

#[inline(never)]
fn illegal() {
    // SAFETY: the exception ends the run.
    unsafe {
        #[cfg(any(target_arch = "aarch64", target_arch = "arm"))]
        asm!("udf #0");
        #[cfg(target_arch = "riscv64")]
        asm!("unimp");
        #[cfg(target_arch = "x86_64")]
        asm!("ud2");
    }
}

#[inline(never)]
#[expect(unconditional_recursion)]
fn overflow() {
    overflow();
    black_box(());
}
