//! Kernel tests for a machine with `--cpus 4`, and on the PC `--max-cpus 6`. Each gets a machine of its own.

#![no_std]
#![no_main]

extern crate alloc;

mod cpus;
mod drain;
mod frames;
mod handlers;
mod heap;
#[cfg(target_arch = "x86_64")]
mod paging;
#[cfg(target_arch = "x86_64")]
mod pc;
#[cfg(target_arch = "x86_64")]
mod shootdown;
mod tags;
#[cfg(target_arch = "x86_64")]
mod tasks;

use core::sync::atomic::AtomicUsize;

use runheap::SmpHeap;
use runheap_arch::cpu::{self, CpuId};
use runheap_arch::{Boot, KernelCpus, interrupts};
use runheap_test_kernels::machine::{self, take_boot};

const CPUS: usize = 4;
const HEAP_BYTES: usize = 32 << 20;

#[global_allocator]
static HEAP: SmpHeap<KernelCpus> = SmpHeap::new(KernelCpus::new());

runheap_arch::entry!(main);

fn main(mut boot: Boot) {
    let region = boot.frames.take_region(HEAP_BYTES).expect("no RAM");
    // SAFETY: the region is the heap's alone, for good.
    unsafe { HEAP.add_region(region.as_mut_ptr().cast(), region.len()) }.unwrap();
    machine::run_tests(boot)
}

/// The rest of the machine with every CPU running, and interrupts unmasked.
fn started() -> Boot {
    let mut boot = take_boot();
    boot.start_cpus().unwrap();
    assert_eq!(cpu::online().count(), CPUS, "these tests need --cpus 4");
    unmask();
    boot
}

fn unmask() {
    // SAFETY: no test calls this within a critical section or the heap.
    unsafe { interrupts::enable() };
}

/// A counter for each CPU, for any test to use.
static COUNTS: [AtomicUsize; CPUS] = [const { AtomicUsize::new(0) }; CPUS];

fn count() -> &'static AtomicUsize {
    &COUNTS[cpu::current().index()]
}

fn nth_cpu(index: usize) -> CpuId {
    cpu::possible().nth(index).unwrap()
}

fn wait_until(done: impl Fn() -> bool) {
    while !done() {
        core::hint::spin_loop();
    }
}
