//! From a board's entry code to the kernel's main function.

use core::ptr;

use fdt::Fdt;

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
pub(crate) unsafe extern "C" fn start(device_tree: *const u8) -> ! {
    // SAFETY: the loader put the tree there, and no free RAM is written until it has been read.
    let tree = unsafe { Fdt::from_ptr(device_tree) }.expect("the device tree is damaged");
    // SAFETY: the caller's promise.
    unsafe { This::set_up(&tree) };
    This::set_up_cpu();
    percpu::set_up_boot_cpu(This::hardware_id());
    tree::add_cpus(&tree);
    let (mut ram, reserved) = (tree::ram(&tree), tree::reserved(&tree));

    // The command line is all that is kept of the tree, which then cuts no hole in the free RAM.
    let (text, image_end) = (tree::command_line(&tree), symbol!(__bss_end));
    let (copy, len) = (ptr::with_exposed_provenance_mut(image_end), text.len());
    // SAFETY: the RAM after the image is unused, and the copy keeps its part for good.
    line::set_command_line(unsafe {
        ptr::copy(text.as_ptr(), copy, len);
        str::from_utf8_unchecked(core::slice::from_raw_parts(copy, len))
    });

    for range in &mut ram {
        let start = range.start.max((image_end + len) as u64);
        *range = start..range.end.min(This::RAM_LIMIT).max(start);
    }
    // SAFETY: the tree calls this RAM, and all that is in use is reserved or below it. By
    // *Direct* it needs no offset.
    let frames = unsafe { Frames::new(&ram, &reserved, 0) };
    let cpus = CpuControl(());
    __runheap_main(Boot { frames, cpus });
    runheap_guest::exit(true)
}
