//! Kernel tests of the working-set tool, for two CPUs. Each gets a machine of its own, with no heap.
//!
//! They run in an ordinary build, where they count pages, and in an instrumented one.

#![no_std]
#![no_main]

extern crate alloc;

mod levels;
#[cfg(runheap_working_set)]
mod lines;
mod owners;
mod pages;
mod probe;

use core::ops::Range;

use runheap::LockedHeap;
use runheap::tags::{ByOwner, Tagged, Tags};
use runheap_arch::working_set::{Config, Mode, Probe, Snapshots, Watched};
use runheap_arch::{Boot, KernelContext};
use runheap_test_kernels::machine::{self, take_boot};

const MIB: usize = 1 << 20;
const PAGE: usize = 4096;
const UNIT: usize = Mode::FINEST.unit_bytes();

type TestTags = Tags<Watched<KernelContext>, ByOwner<8>>;

static TAGS: TestTags = Tags::new();
#[global_allocator]
static HEAP: Tagged<LockedHeap, TestTags> = Tagged::new(LockedHeap::empty(), &TAGS);

runheap_arch::entry!(main);

fn main(boot: Boot) {
    machine::run_tests(boot)
}

fn probed() -> (Boot, Probe) {
    let mut boot = take_boot();
    let probe = Probe::new(&mut boot, 3 * MIB).unwrap();
    (boot, probe)
}

fn start_heap(boot: &mut Boot) {
    let region = boot.frames.take_region(4 * MIB).unwrap();
    HEAP.lock().init_from_slice(region);
}

/// Page-aligned memory that nothing else uses.
#[derive(Clone)]
struct Field(Range<usize>);

impl Field {
    fn new(boot: &mut Boot, bytes: usize) -> Self {
        let region = boot.frames.take_region(bytes).unwrap();
        let start = region.as_mut_ptr().expose_provenance();
        Self(start..start + bytes)
    }

    /// Counts this field alone, with snapshots on call.
    fn config(&self) -> Config {
        let config = Config::new().within(self.0.clone());
        config.snapshots(Snapshots::OnCall)
    }

    fn at<T>(&self, offset: usize) -> *mut T {
        assert!(offset + size_of::<T>() <= self.0.len());
        core::ptr::with_exposed_provenance_mut(self.0.start + offset)
    }

    fn read(&self, offset: usize) {
        // SAFETY: the byte is in the field.
        unsafe {
            self.at::<core::mem::MaybeUninit<u8>>(offset)
                .read_volatile()
        };
    }

    fn write(&self, offset: usize) {
        // SAFETY: the byte is in the field.
        unsafe { self.at::<u8>(offset).write_volatile(1) };
    }
}
