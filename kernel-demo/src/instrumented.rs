//! The scene `working-set` alone. The runner builds this kernel with a hook on each load and store.

#![no_std]
#![no_main]

use runheap::SmpHeap;
use runheap_arch::{Boot, KernelCpus};
use runheap_demo::switch::Switch;
use runheap_demo::working_set;
use runheap_guest::records::Control;
use runheap_guest::send;

const HEAP_BYTES: usize = 16 << 20;

static HEAP: SmpHeap<KernelCpus> = SmpHeap::new(KernelCpus::new());

#[global_allocator]
static SWITCH: Switch<SmpHeap<KernelCpus>> = Switch(&HEAP);

runheap_arch::entry!(main);

fn main(mut boot: Boot) {
    boot.start_cpus().expect("a CPU could not be started");
    let region = boot.frames.take_region(HEAP_BYTES).expect("no RAM");
    // SAFETY: the region is the heap's alone, for good.
    unsafe { HEAP.add_region(region.as_mut_ptr().cast(), HEAP_BYTES) }.expect("it is unfit");

    send(&Control::SceneStarted("working-set"));
    working_set::run(&mut boot);
    send(&Control::SceneFinished);
}
