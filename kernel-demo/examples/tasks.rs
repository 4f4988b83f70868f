//! Tasks on stacks of their own, which the timer preempts while they allocate under their own tags.

#![no_std]
#![no_main]

extern crate alloc;

use alloc::{boxed::Box, format, vec};
use core::arch::naked_asm;
use core::hint::black_box;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use core::time::Duration;

use runheap::LockedHeap;
use runheap::tags::{ByOwner, Query, Tag, Tagged, Tags};
use runheap_arch::x86_64::interrupts::Interrupted;
use runheap_arch::x86_64::tasks::{self, Stack};
use runheap_arch::x86_64::timer;
use runheap_arch::{Boot, IrqSpin, KernelContext};
use x86_64::instructions::{hlt, interrupts};

const NAMES: [&str; 3] = ["net", "disk", "shell"];
/// Each task keeps one block in each of so many time slices.
const SLICES: usize = 20;

type KernelTags = Tags<KernelContext, ByOwner<16, 1>>;
static TAGS: KernelTags = Tags::new();

// A task must not be preempted while it holds the heap's lock, and `IrqSpin` sees to that.
#[global_allocator]
static HEAP: Tagged<LockedHeap<IrqSpin>, KernelTags> = Tagged::new(LockedHeap::with_lock(), &TAGS);

/// The stack pointer of each task that is not running. `main` is task 0.
static SAVED: [AtomicUsize; 4] = [const { AtomicUsize::new(0) }; 4];
static SWITCHES: AtomicUsize = AtomicUsize::new(0);
static FINISHED: AtomicUsize = AtomicUsize::new(0);

runheap_arch::entry!(main);

fn main(mut boot: Boot) {
    let region = boot.frames.take_region(1 << 20).expect("no RAM");
    HEAP.lock().init_from_slice(region);

    let stacks = [1, 2, 3].map(|task| {
        let stack = Stack::new(64 << 10, &mut boot.page_table, &mut boot.frames).expect("no stack");
        // What `switch` pops: six registers, where to go, and a return address that ends backtraces.
        let words = [0, 0, 0, 0, 0, 0, start as *const () as usize, 0];
        let top = stack.top().cast::<[usize; 8]>().wrapping_sub(1);
        // SAFETY: the stack is new, and longer than that.
        unsafe { top.write(words) };
        SAVED[task].store(top.addr(), Relaxed);
        stack
    });
    tasks::set_preemption_hook(Some(next_task));
    timer::start(Duration::from_millis(2)).expect("no timer");
    interrupts::enable();

    while FINISHED.load(Relaxed) < NAMES.len() {
        hlt();
    }
    tasks::set_preemption_hook(None);
    for stack in stacks {
        // SAFETY: its task never runs again.
        unsafe { stack.free(&mut boot.page_table, &mut boot.frames) };
    }
    for group in TAGS.histograms(Query::new()).unwrap() {
        defmt::info!("{=str} holds {} bytes", &group.holder, group.bytes);
    }
}

fn next_task(_: &Interrupted) {
    let from = SWITCHES.fetch_add(1, Relaxed) % SAVED.len();
    let to = SAVED[(from + 1) % SAVED.len()].load(Relaxed);
    // SAFETY: `to` is what `switch` or `main` left for a task that is not running.
    unsafe { switch(SAVED[from].as_ptr(), to) };
}

#[unsafe(naked)]
unsafe extern "C" fn switch(save: *mut usize, to: usize) {
    naked_asm!(
        ".irp r, rbx, rbp, r12, r13, r14, r15",
        r"push \r",
        ".endr",
        "mov [rdi], rsp",
        "mov rsp, rsi",
        ".irp r, r15, r14, r13, r12, rbp, rbx",
        r"pop \r",
        ".endr",
        "ret",
    )
}

extern "C" fn start() -> ! {
    let task = SWITCHES.load(Relaxed) % SAVED.len();
    interrupts::enable();
    work(NAMES[task - 1], 160 * task);
    FINISHED.fetch_add(1, Relaxed);
    loop {
        hlt();
    }
}

fn work(name: &str, kept_bytes: usize) {
    let _scope = TAGS.enter(Tag::new().origin(name));
    for _ in 0..SLICES {
        Box::leak(black_box(vec![0_u8; kept_bytes].into_boxed_slice()));
        let slice = SWITCHES.load(Relaxed);
        while SWITCHES.load(Relaxed) == slice {
            drop(black_box(format!("{name} is busy")));
        }
    }
}
