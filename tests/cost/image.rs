//! An image that holds one allocator and nothing else, so that its size is the allocator's. It is
//! linked, and never run.
//!
//! The variable `MEASURED_HEAP` chooses the allocator, and `MEASURED_SET_UP` adds the code that
//! gives it a region. Every argument is hidden from the compiler.

#![no_std]
#![no_main]

mod heaps;
#[allow(dead_code, reason = "nothing here is timed")]
mod lock;

use core::alloc::{GlobalAlloc, Layout};
use core::hint::black_box;
use core::panic::PanicInfo;
use core::ptr;

use heaps::{Block, LinkedList, Rlsf64Kib, Subject, Talc};

const WITH_SET_UP: bool = option_env!("MEASURED_SET_UP").is_some();

const MEASURE: fn() = match option_env!("MEASURED_HEAP") {
    None => || {},
    Some(name) => match name.as_bytes() {
        b"Heap" => bare::<runheap::Heap>,
        b"FirmwareHeap" => locked,
        b"linked_list_allocator" => bare::<LinkedList>,
        b"talc" => bare::<Talc>,
        b"rlsf" => bare::<Rlsf64Kib>,
        _ => panic!("MEASURED_HEAP names no heap"),
    },
};

#[cortex_m_rt::entry]
fn main() -> ! {
    // Any firmware has these three, so every image does.
    let (bytes, len) = black_box((ptr::dangling_mut::<u8>(), 0));
    // SAFETY: the length is zero.
    unsafe {
        black_box(bytes).copy_from_nonoverlapping(bytes, len);
        black_box(bytes).copy_from(bytes, len);
        black_box(bytes).write_bytes(black_box(0), len);
    }
    MEASURE();
    loop {
        black_box(());
    }
}

fn bare<H: Subject>() {
    black_box(H::take as fn(&mut H, Layout) -> Option<Block>);
    black_box(H::free as unsafe fn(&mut H, Block, Layout));
    black_box(H::resize as unsafe fn(&mut H, Block, Layout, Layout) -> Option<Block>);
    if WITH_SET_UP {
        black_box(H::give as unsafe fn(&mut H, *mut u8, usize));
    }
}

/// With its set-up, this is a static heap.
fn locked() {
    fn keep<H: GlobalAlloc>() {
        black_box(H::alloc as unsafe fn(&H, Layout) -> *mut u8);
        black_box(H::dealloc as unsafe fn(&H, *mut u8, Layout));
        black_box(H::realloc as unsafe fn(&H, *mut u8, Layout, usize) -> *mut u8);
    }
    if WITH_SET_UP {
        keep::<runheap::StaticHeap<8192>>();
    } else {
        keep::<runheap::FirmwareHeap>();
    }
}

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    image_can_panic(info)
}

/// The linker keeps this symbol only if some path panics. It prints nothing, which flatters such
/// an image: a real handler would add the code that formats the message.
#[unsafe(no_mangle)]
#[inline(never)]
fn image_can_panic(_: &PanicInfo<'_>) -> ! {
    loop {
        black_box(());
    }
}
