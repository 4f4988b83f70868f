//! Measures RAM and instructions, on the Cortex-M3 under QEMU's `-icount shift=7`.

#![no_std]
#![no_main]

mod heaps;
mod stress;

use core::alloc::Layout;
use core::iter;

use heaps::{LinkedList, Rlsf64Kib, Subject, Talc};
use rlsf::Tlsf;
use runheap::Heap;
use stress::Stress;

type Rlsf1Kib = Tlsf<'static, u8, u8, 6, 4>;
type Rlsf4Kib = Tlsf<'static, u8, u8, 8, 4>;
type Rlsf16Kib = Tlsf<'static, u16, u8, 10, 8>;
type Rlsf1Mib = Tlsf<'static, u16, u16, 16, 16>;

runheap_arch::entry!(main);

fn main(mut boot: runheap_arch::Boot) {
    let region = boot.frames.take_region(1 << 20).expect("no RAM");
    // Each heap has the region until the next is made.
    let region = region.as_mut_ptr().cast();

    defmt::println!("\nRAM, with the heap's own value counted in. Each cell is the largest block,");
    defmt::println!("and the bytes that blocks of 24 and of 100 bytes come to.\n");
    defmt::println!("| RAM | runheap | linked_list_allocator | talc | rlsf |");
    defmt::println!("|--:|--:|--:|--:|--:|");
    ram::<Rlsf1Kib>(region, 1 << 10);
    ram::<Rlsf4Kib>(region, 4 << 10);
    ram::<Rlsf16Kib>(region, 16 << 10);
    ram::<Rlsf64Kib>(region, 64 << 10);

    stress::start_counter();
    defmt::println!("\nInstructions: the most that one call took, and the mean.\n");
    defmt::println!("| Heap | Allocator | allocate | refuse | free | reallocate |");
    defmt::println!("|--:|---|--:|--:|--:|--:|");
    instructions::<Rlsf1Kib>(region, 1 << 10);
    instructions::<Rlsf16Kib>(region, 16 << 10);
    instructions::<Rlsf64Kib>(region, 64 << 10);
    instructions::<Rlsf1Mib>(region, 1 << 20);
}

fn heap<H: Subject>(region: *mut u8, bytes: usize) -> H {
    let mut heap = H::empty();
    // SAFETY: the region has 1 MiB, and the heap that had it before is no longer used.
    unsafe { heap.give(region, bytes) };
    heap
}

struct Capacity(usize, [usize; 2]);

impl Capacity {
    fn of<H: Subject>(region: *mut u8, ram: usize) -> Self {
        let fresh = || heap::<H>(region, ram - size_of::<H>());
        let layout = |size| Layout::from_size_align(size, 4).unwrap();
        let mut sizes = (1..=ram / 4).rev().map(|words| words * 4);
        let largest = sizes.find(|&size| fresh().take(layout(size)).is_some());
        let filled = [24, 100].map(|size| {
            let mut heap = fresh();
            iter::from_fn(|| heap.take(layout(size))).count() * size
        });
        Self(largest.unwrap_or(0), filled)
    }
}

impl defmt::Format for Capacity {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::write!(f, "{} / {} / {}", self.0, self.1[0], self.1[1]);
    }
}

fn ram<Rlsf: Subject>(region: *mut u8, bytes: usize) {
    defmt::println!(
        "| {} KiB | {} | {} | {} | {} |",
        bytes >> 10,
        Capacity::of::<Heap>(region, bytes),
        Capacity::of::<LinkedList>(region, bytes),
        Capacity::of::<Talc>(region, bytes),
        Capacity::of::<Rlsf>(region, bytes),
    );
}

fn instructions<Rlsf: Subject>(region: *mut u8, bytes: usize) {
    let ours = Stress::run(|| heap::<Heap>(region, bytes), bytes);
    let theirs = Stress::run(|| heap::<Rlsf>(region, bytes), bytes);
    for (name, [allocate, refuse, free, resize]) in [("runheap", ours), ("rlsf", theirs)] {
        defmt::println!(
            "| {} KiB | {=str} | {} | {} | {} | {} |",
            bytes >> 10,
            name,
            allocate,
            refuse,
            free,
            resize
        );
    }
}
