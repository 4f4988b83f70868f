//! A small whole application, on the heap that the variable `MEASURED_HEAP` names. It is linked, and
//! never run.

#![no_std]
#![no_main]

extern crate alloc;

#[allow(dead_code, reason = "nothing here is timed")]
mod lock;

use alloc::{boxed::Box, format, vec::Vec};
use core::hint::black_box;

/// A type for each number, which a constant can choose.
struct Named<const N: usize>;

trait Choice {
    type Heap;
}

impl Choice for Named<0> {
    type Heap = runheap::FirmwareHeap;
}

impl Choice for Named<1> {
    type Heap = embedded_alloc::TlsfHeap;
}

impl Choice for Named<2> {
    type Heap = embedded_alloc::LlffHeap;
}

impl Choice for Named<3> {
    type Heap = Recorded;
}

/// A `FirmwareHeap` whose calls go to a sink that does nothing with them.
type Recorded = runheap::record::Recorder<runheap::FirmwareHeap>;

trait Empty {
    const EMPTY: Self;
}

impl Empty for Recorded {
    const EMPTY: Self = Self::new(runheap::FirmwareHeap::empty(), |frame| {
        black_box(frame).len() > 1
    });
}

macro_rules! empty {
    ($($heap:ty),*) => {$(
        impl Empty for $heap {
            const EMPTY: Self = Self::empty();
        }
    )*};
}

empty!(
    runheap::FirmwareHeap,
    embedded_alloc::TlsfHeap,
    embedded_alloc::LlffHeap
);

const _: () = assert!(size_of::<Recorded>() <= size_of::<runheap::FirmwareHeap>() + 64);

const CHOICE: usize = match option_env!("MEASURED_HEAP") {
    Some(name) if matches!(name.as_bytes(), b"TlsfHeap") => 1,
    Some(name) if matches!(name.as_bytes(), b"LlffHeap") => 2,
    Some(name) if matches!(name.as_bytes(), b"Recorder") => 3,
    _ => 0,
};

type Heap = <Named<CHOICE> as Choice>::Heap;

#[global_allocator]
static HEAP: Heap = <Heap as Empty>::EMPTY;

#[cortex_m_rt::entry]
fn main() -> ! {
    // SAFETY: this runs once.
    unsafe {
        embedded_alloc::init!(HEAP, 8192);
    }
    let mut readings = Vec::new();
    loop {
        readings.push(Box::new(black_box(7_u32)));
        if readings.len() == 100 {
            let sum: u32 = readings.drain(..).map(|reading| *reading).sum();
            black_box(format!("the mean is {}", sum / 100));
        }
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        black_box(());
    }
}
