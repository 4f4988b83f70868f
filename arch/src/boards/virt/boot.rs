//! From a board's entry code to the kernel's main function.

use core::ops::Range;
use core::ptr;

use super::{Board, CRASH_STACK_BYTES, STACK_BYTES, This, line, tree};
use crate::boards::frames::Frames;
use crate::boards::link::symbol;
use crate::boards::smp::cpu::{CpuControl, CpuError};
use crate::boards::smp::percpu;

unsafe extern "Rust" {
    // Only `entry!` defines this symbol, and it does so with this signature.
    safe fn __runheap_main(boot: Boot);
}

/// The machine, as the kernel's main function gets it: one CPU running, with interrupts masked.
#[non_exhaustive]
pub struct Boot {
    /// All RAM that is not in use.
    pub frames: Frames,
    /// The other CPUs, once [`start_cpus`](Self::start_cpus) has started them.
    pub cpus: CpuControl,
}

impl Boot {
    /// Brings every CPU that is present online, and takes up to 320 KiB for the stacks of each that
    /// has none. They idle until they are given something to do. The other CPUs may wait for this
    /// one from now on, so unmask its interrupts unless it only hands out tasks.
    ///
    /// # Errors
    /// At the first CPU that gets no stacks, or does not respond. Those before it stay online.
    pub fn start_cpus(&mut self) -> Result<(), CpuError> {
        let bytes = This::FENCE_BYTES + STACK_BYTES + CRASH_STACK_BYTES;
        let stacks = |cpu| Some(This::make_stacks(cpu, self.frames.take_region(bytes)?) as u64);
        // SAFETY: those are the stacks that the board's entry code uses.
        unsafe { self.cpus.start_all(stacks) }
    }
}

/// # Safety
/// Only a board's entry code calls this, once, with the address of the machine's device tree.
pub(crate) unsafe extern "C" fn start(device_tree: *mut u8) -> ! {
    // SAFETY: the loader put the tree there, and no free RAM is written until it has been read.
    let tree = unsafe { tree::open(device_tree) };
    // SAFETY: the caller's promise.
    unsafe { This::set_up(&tree) };
    This::set_up_cpu();
    percpu::set_up_boot_cpu(This::hardware_id());
    tree::add_cpus(&tree);
    let (mut ram, reserved) = (tree::ram(&tree), tree::reserved(&tree));

    // The command line is all that is kept of the tree, which then cuts no hole in the free RAM.
    let text = tree::command_line(&tree);
    let (text, len) = (text.as_ptr(), text.len());
    keep_within(&mut ram, symbol!(__bss_end) as u64..This::RAM_LIMIT);
    let place = lowest_free(&ram, &reserved, len as u64).expect("the device tree has no free RAM");
    keep_within(&mut ram, place.end..This::RAM_LIMIT);
    let copy = ptr::with_exposed_provenance_mut(place.start as usize);
    // SAFETY: that RAM is free but for the tree, which is not read again, and it is the copy's for good.
    line::set_command_line(unsafe {
        ptr::copy(text, copy, len);
        str::from_utf8_unchecked(core::slice::from_raw_parts(copy, len))
    });

    // SAFETY: the tree calls this RAM, and all that is in use is reserved or below it. By
    // *Direct* it needs no offset.
    let frames = unsafe { Frames::new(&ram, &reserved, 0) };
    let cpus = CpuControl(());
    __runheap_main(Boot { frames, cpus });
    runheap_guest::exit(true)
}

fn keep_within(ram: &mut [Range<u64>], bounds: Range<u64>) {
    for range in ram {
        let start = range.start.max(bounds.start);
        *range = start..range.end.min(bounds.end).max(start);
    }
}

/// The lowest `len` bytes that are in one range of `ram`, and in none that is `reserved`.
fn lowest_free(ram: &[Range<u64>], reserved: &[Range<u64>], len: u64) -> Option<Range<u64>> {
    let starts = (ram.iter().map(|it| it.start)).chain(reserved.iter().map(|it| it.end));
    let is_free = |place: &Range<u64>| {
        (ram.iter()).any(|it| it.contains(&place.start) && place.end <= it.end)
            && !(reserved.iter()).any(|it| it.start < place.end && place.start < it.end)
    };
    let places = starts.map(|start| start..start.saturating_add(len));
    places.filter(is_free).min_by_key(|place| place.start)
}
