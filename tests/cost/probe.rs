//! Measures instructions, stack and RAM, under QEMU's `-icount shift=7`, and prints tables. It ends
//! in failure if a bound is passed.
//!
//! With a timed critical section it measures those alone.

#![no_std]
#![no_main]

mod heaps;
mod lock;
mod meter;
mod ram;
mod replay;
mod stress;

use core::alloc::{GlobalAlloc, Layout};
use core::hint::black_box;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use embedded_alloc::{LlffHeap, TlsfHeap};
use heaps::{Block, Subject};
use meter::Meter;
use runheap::{FirmwareHeap, HARDENED, Heap};
use semihosting::{println, process};
use stress::Stress;

const KIB: usize = 1 << 10;
const IS_M0: bool = !cfg!(target_has_atomic = "ptr");

/// The most instructions that `FirmwareHeap` may mask with one region of under 1 MiB; and more for a
/// longer one, and for each further one. `docs/firmware-costs.md` has the argument.
const MASKED: [u32; 3] = match (IS_M0, HARDENED) {
    (true, _) => [450, 15, 160],
    (_, true) => [350, 10, 125],
    _ => [200, 10, 75],
};

static HAS_FAILED: AtomicBool = AtomicBool::new(false);

fn bound(what: &str, measured: u32, most: u32) {
    if measured > most {
        println!("error: {what} is {measured}, and may be {most}");
        HAS_FAILED.store(true, Relaxed);
    }
}

#[cortex_m_rt::entry]
fn main() -> ! {
    meter::start();
    if lock::IS_TIMED {
        masked();
    } else {
        stack();
        whole_calls();
        replay::lua();
        ram::fresh();
        ram::least();
    }
    process::exit(HAS_FAILED.load(Relaxed).into())
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    println!("{info}");
    process::exit(1)
}

fn memory() -> *mut u8 {
    static mut MEMORY: [u128; 512 * KIB] = [0; 512 * KIB];
    (&raw mut MEMORY).cast()
}

/// A heap of up to 8 MiB. It has the memory until the next is made.
fn heap<H: Subject>(bytes: usize) -> H {
    let mut heap = H::empty();
    // SAFETY: the memory is long enough, and the heap that had it before is no longer used.
    unsafe { heap.give(memory(), bytes) };
    heap
}

fn stress<H: Subject>(bytes: usize, meter: Meter, work: fn(&mut Stress<H>)) -> Stress<H> {
    let mut stress = Stress::new(heap(bytes), bytes, meter);
    work(&mut stress);
    stress
}

fn masked() {
    fn row<H: Subject>(name: &str) -> [u32; 6] {
        let run = |work| stress::<H>(32 * KIB, meter::masked, work);
        let [random, awkward, large, moved] = [
            Stress::churn,
            Stress::churn_awkwardly,
            Stress::ambush,
            Stress::grow_and_move,
        ];
        let (most, allocate, free) = {
            let it = run(random);
            (it.most(), it.allocate.mean(), it.free.mean())
        };
        let [awkward, large, moved] = [awkward, large, moved].map(|work| run(work).most());
        println!("| {name} | {most} | {awkward} | {large} | {moved} | {allocate}, {free} |");
        [most, awkward, large, moved, allocate, free]
    }

    println!(
        "| Instructions masked | random calls | awkward ones | large request | 8 KiB moves | mean to allocate, free |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    let [most @ .., allocate, free] = row::<FirmwareHeap>("FirmwareHeap");
    row::<TlsfHeap>("TlsfHeap");
    row::<LlffHeap>("LlffHeap");
    most.into_iter()
        .for_each(|most| bound("the longest section", most, MASKED[0]));
    if !IS_M0 {
        bound(
            "the mean to allocate",
            allocate,
            if HARDENED { 185 } else { 125 },
        );
        bound("the mean to free", free, if HARDENED { 185 } else { 95 });
    }

    println!("\n| FirmwareHeap over | Most instructions masked |\n|---|--:|");
    for (regions, bytes) in [
        (1, KIB),
        (1, 512 * KIB),
        (1, 8192 * KIB),
        (2, 32 * KIB),
        (4, 32 * KIB),
    ] {
        let heap = FirmwareHeap::empty();
        for index in 0..regions {
            // SAFETY: the memory is long enough, and the heap that had it before is no longer used.
            unsafe { heap.add_region(memory().add(index * bytes), bytes) }.unwrap();
        }
        let mut stress = Stress::new(heap, regions * bytes, meter::masked);
        stress.churn_awkwardly();
        println!("| {regions} × {} KiB | {} |", bytes / KIB, stress.most());
        bound(
            "the longest section",
            stress.most(),
            MASKED[0]
                + u32::from(bytes >= 1024 * KIB) * MASKED[1]
                + (regions as u32 - 1) * MASKED[2],
        );
    }
    runheap::static_heap!(static FIXED: [u8; 32 * KIB]);
    let first = meter::masked(&mut || _ = black_box(&*FIXED));
    println!("| the set-up of a `static_heap!` | {first} |\n");
    bound("a static heap's set-up", first, MASKED[0]);
}

/// Calls a heap through pointers, so that none of its frames is part of the caller's.
struct Called<H>(H);

impl<H: Subject + GlobalAlloc> Subject for Called<H> {
    fn empty() -> Self {
        Self(H::empty())
    }

    unsafe fn give(&mut self, start: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.0.give(start, len) }
    }

    fn take(&mut self, layout: Layout) -> Option<Block> {
        let call = black_box(H::alloc as unsafe fn(&H, _) -> _);
        meter::mark_stack();
        // SAFETY: the size is not zero.
        black_box(Block::new(unsafe { call(&self.0, layout) }))
    }

    unsafe fn free(&mut self, block: Block, layout: Layout) {
        let call = black_box(H::dealloc as unsafe fn(&H, _, _));
        meter::mark_stack();
        // SAFETY: the caller's promise.
        unsafe { call(&self.0, block.as_ptr(), layout) };
        black_box(());
    }

    unsafe fn resize(&mut self, block: Block, old: Layout, new: Layout) -> Option<Block> {
        let call = black_box(H::realloc as unsafe fn(&H, _, _, _) -> _);
        meter::mark_stack();
        // SAFETY: the caller's promise.
        black_box(Block::new(unsafe {
            call(&self.0, block.as_ptr(), old, new.size())
        }))
    }
}

fn stack() {
    fn row<H: Subject + GlobalAlloc>(name: &str) -> u32 {
        let it = stress::<Called<H>>(32 * KIB, meter::stack, Stress::churn);
        let allocate = it.allocate.most.max(it.refuse.most);
        println!(
            "| {name} | {allocate} | {} | {} |",
            it.free.most, it.resize.most
        );
        it.most()
    }

    println!("| Bytes of stack | allocate | free | reallocate |\n|---|--:|--:|--:|");
    let most = row::<FirmwareHeap>("FirmwareHeap");
    row::<TlsfHeap>("TlsfHeap");
    row::<LlffHeap>("LlffHeap");
    bound("the stack", most, 96);
}

/// `Heap` is held to within a fiftieth of what it took for these calls when it was first released.
fn whole_calls() {
    println!(
        "\n| `Heap`, instructions: most (mean) | allocate | refuse | free |\n|---|--:|--:|--:|"
    );
    for (bytes, limits) in [
        (KIB, [389, 1174, 189]),
        (32 * KIB, [288, 943, 96]),
        (1024 * KIB, [208, 3464, 60]),
    ] {
        let it = stress::<Heap>(bytes, meter::instructions, Stress::churn);
        let tallies = [it.allocate, it.refuse, it.free];
        semihosting::print!("| {} KiB |", bytes / KIB);
        tallies
            .iter()
            .for_each(|it| semihosting::print!(" {} ({}) |", it.most, it.mean()));
        println!();
        for (tally, limit) in tallies.into_iter().zip(limits) {
            bound("a mean of `Heap`", tally.mean(), limit + limit / 50);
        }
    }
}
