//! A user's kernel that profiles itself, as the docs show it.

#![no_std]
#![no_main]

use core::hint::black_box;

use runheap_arch::profiler::Config;
use runheap_arch::x86_64::profiling::profile;

#[global_allocator]
static HEAP: runheap::LockedHeap = runheap::LockedHeap::empty();

runheap_arch::entry!(main);

fn main(mut boot: runheap_arch::Boot) {
    let region = boot.frames.take_region(32 << 20).expect("no RAM");
    HEAP.lock().init_from_slice(region);

    profile(Config::default(), work).expect("cannot profile");
}

const ROUNDS: usize = 600;
const STEPS: u64 = 30_000;

/// The two take many short turns, so that a pause of the emulator is unlikely to favour either.
#[inline(never)]
fn work() {
    if runheap_guest::argument("interrupts") == Some("on") {
        x86_64::instructions::interrupts::enable();
    }
    for round in 0..ROUNDS {
        // Turns of one length could fall in step with the timer.
        let steps = STEPS + (round as u64 * 7919) % STEPS;
        black_box(three_parts(steps));
        black_box(one_part(steps));
    }
}

#[inline(never)]
fn three_parts(steps: u64) -> u64 {
    black_box(churn(3 * steps))
}

#[inline(never)]
fn one_part(steps: u64) -> u64 {
    black_box(inlined(steps))
}

#[inline(always)]
fn inlined(steps: u64) -> u64 {
    churn(steps)
}

/// Both run this one copy, as an emulator may be slower on a loop that crosses a page.
#[inline(never)]
fn churn(steps: u64) -> u64 {
    (0..steps).fold(1, |state: u64, step| black_box(state.rotate_left(5) ^ step))
}
