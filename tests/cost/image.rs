//! An image that holds one allocator and nothing else, so that its size is the allocator's. It is
//! linked, and never run.
//!
//! The variable `MEASURED_HEAP` chooses the allocator, and `MEASURED_SET_UP` adds the code that
//! gives it a region. Every argument is hidden from the compiler.

#![no_std]
#![no_main]

mod heaps;

use core::alloc::{GlobalAlloc, Layout};
use core::arch::asm;
use core::hint::black_box;
use core::panic::PanicInfo;
use core::ptr;

use heaps::{Block, LinkedList, Rlsf64Kib, Subject, Talc};

const WITH_SET_UP: bool = option_env!("MEASURED_SET_UP").is_some();

const MEASURE: fn() = match option_env!("MEASURED_HEAP") {
    None => || {},
    Some(name) => match name.as_bytes() {
        b"runheap" => bare::<runheap::Heap>,
        b"runheap, FirmwareHeap" => locked,
        b"linked_list_allocator" => bare::<LinkedList>,
        b"talc" => bare::<Talc>,
        b"rlsf" => bare::<Rlsf64Kib>,
        _ => panic!("MEASURED_HEAP names no heap"),
    },
};

#[unsafe(no_mangle)]
extern "C" fn __runheap_start() {
    // Any firmware has these three, so every image does.
    let (bytes, len) = black_box((ptr::dangling_mut::<u8>(), 0));
    // SAFETY: the length is zero.
    unsafe {
        black_box(bytes).copy_from_nonoverlapping(bytes, len);
        black_box(bytes).copy_from(bytes, len);
        black_box(bytes).write_bytes(black_box(0), len);
    }
    MEASURE();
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

/// `runheap-arch` has the same, but its boot code would come with it.
struct Masked;

critical_section::set_impl!(Masked);

// SAFETY: there is one CPU, so nothing but an exception runs while interrupts are masked.
unsafe impl critical_section::Impl for Masked {
    unsafe fn acquire() -> bool {
        let primask: u32;
        // SAFETY: masking breaks nothing.
        unsafe { asm!("mrs {}, primask", "cpsid i", out(reg) primask) };
        primask & 1 == 0
    }

    unsafe fn release(was_unmasked: bool) {
        if was_unmasked {
            // SAFETY: sections nest, so this was the outermost.
            unsafe { asm!("cpsie i") };
        }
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
