//! Two memories as one heap, whole cache lines for DMA, a hook, and a report when it all runs out.

#![no_std]
#![no_main]

extern crate alloc;

use alloc::vec;
use core::alloc::Layout;
use core::cell::Cell;
use core::hint::black_box;

use allocator_api2::vec::Vec;
use cortex_m as _;
use critical_section::Mutex;
use runheap::{Aligned, Chain, FirmwareHeap, Hooked};
use semihosting::{println, process};

static INTERNAL: FirmwareHeap = FirmwareHeap::empty();
static EXTERNAL: FirmwareHeap = FirmwareHeap::empty();

type Both = Chain<'static, FirmwareHeap, FirmwareHeap>;
static BOTH: Both = Chain::new(&INTERNAL, &EXTERNAL).large_from(1024);

#[global_allocator]
static HEAP: Hooked<Both> = Hooked::new(&BOTH).with_hook(drop_thumbnail);

static DMA: Aligned<FirmwareHeap, 32> = Aligned::new(&INTERNAL);

static THUMBNAIL: Mutex<Cell<Option<vec::Vec<u8>>>> = Mutex::new(Cell::new(None));

fn drop_thumbnail(_: Layout) -> bool {
    critical_section::with(|section| THUMBNAIL.borrow(section).take()).is_some()
}

#[cortex_m_rt::entry]
fn main() -> ! {
    // SAFETY: each runs once.
    unsafe {
        runheap::init!(INTERNAL, 2048);
        runheap::init!(EXTERNAL, 6144);
    }
    let mut frame = Vec::new_in(&DMA);
    frame.extend_from_slice(b"hello");
    println!("a frame takes {} bytes", INTERNAL.used());

    critical_section::with(|section| THUMBNAIL.borrow(section).set(Some(vec![1; 4000])));
    let _picture = black_box(vec![2_u8; 5000]);
    println!("external RAM has {} bytes live", EXTERNAL.used());

    black_box(vec![3_u8; 3000]);
    unreachable!()
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    println!("{info}");
    if let Some(report) = HEAP.last_failure() {
        println!("{report}");
    }
    process::exit(1)
}
