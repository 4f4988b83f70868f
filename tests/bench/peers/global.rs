//! This process's global allocator, which its environment chooses before the first allocation.
//!
//! Every choice is one indirect call away, in the same executable, so none is favoured by inlining
//! or by where the program's code lies.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    ffi::CStr,
    ptr,
    sync::atomic::{AtomicPtr, Ordering::Relaxed},
};

use mimalloc::MiMalloc;
use runheap_arch::hosted::HostedHeap;

use crate::{
    contenders::threaded::{HOSTED, MIMALLOC, SYSTEM},
    trace::Recorder,
};

type Allocator = &'static (dyn GlobalAlloc + Sync);

/// Names one of [`CHOICES`]. Without it the process records traces, over the system's allocator.
pub(crate) const VARIABLE: &CStr = c"RUNHEAP_BENCH_ALLOCATOR";

pub(crate) static CHOICES: [(&str, Allocator); 3] = [
    (HOSTED, &HostedHeap::new()),
    (MIMALLOC, &MiMalloc),
    (SYSTEM, &System),
];

static RECORDER: Allocator = &Recorder;

/// Null, or the address of a static `Allocator`. It changes once.
static CHOSEN: AtomicPtr<Allocator> = AtomicPtr::new(ptr::null_mut());

#[inline]
fn chosen() -> &'static Allocator {
    // SAFETY: it is null or points to a static, which nothing writes.
    unsafe { CHOSEN.load(Relaxed).as_ref() }.unwrap_or_else(choose)
}

#[cold]
fn choose() -> &'static Allocator {
    // SAFETY: the program never changes its environment, so the value stays a valid C string.
    let name = unsafe {
        let value = libc::getenv(VARIABLE.as_ptr());
        (!value.is_null()).then(|| CStr::from_ptr(value).to_bytes())
    };
    let choice = CHOICES.iter().find(|it| Some(it.0.as_bytes()) == name);
    let allocator = choice.map_or(&RECORDER, |it| &it.1);
    CHOSEN.store(ptr::from_ref(allocator).cast_mut(), Relaxed);
    allocator
}

/// Which of [`CHOICES`] is serving this process.
pub(crate) fn name() -> Option<&'static str> {
    let choice = CHOICES.iter().find(|it| ptr::eq(&it.1, chosen()));
    choice.map(|it| it.0)
}

struct Chosen;

#[global_allocator]
static GLOBAL: Chosen = Chosen;

// SAFETY: every call goes, unchanged, to one and the same allocator.
unsafe impl GlobalAlloc for Chosen {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps this same method's contract.
        unsafe { chosen().alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps this same method's contract.
        unsafe { chosen().alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps this same method's contract.
        unsafe { chosen().dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller keeps this same method's contract.
        unsafe { chosen().realloc(block, layout, new_size) }
    }
}
