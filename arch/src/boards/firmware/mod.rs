//! What the boards with one CPU and no page tables have in common.
//!
//! A board's module implements [`Board`], and its entry code sets a stack and calls [`start`]. Its
//! linker script names the memories, and `sections.x` lays the image out in them:
//!
//! ```text
//! CODE   entry │ code │ constants │ first values of .data
//! RAM    stack ↓ │ .data │ .bss │ command line │ free: `Boot::frames`
//! ```
//!
//! # Invariants
//! - **One CPU**: no other CPU runs the kernel, so masking interrupts excludes all but exceptions.
//! - **Fenced stack**: what lies below the stack cannot be written, so an overflow faults.

pub(super) mod crash;

use core::cell::Cell;
use core::mem::{self, MaybeUninit};
use core::ops::Range;
use core::time::Duration;
use core::{ptr, slice};

pub(crate) use self::crash::report_fault;
use super::link::symbol;
pub(crate) use super::register::Register;

unsafe extern "Rust" {
    // Only `entry!` defines this symbol, and it does so with this signature.
    safe fn __runheap_main(boot: Boot);
}

/// All that differs from one board to the next.
pub(crate) trait Board {
    /// How many bytes below a frame pointer the caller's one is saved. The return address follows.
    const FRAME_RECORD_OFFSET: usize;

    /// Masks interrupts, and says whether they were unmasked. No memory access moves across it.
    fn mask() -> bool;

    /// Unmasks interrupts. No memory access moves across it.
    ///
    /// # Safety
    /// Nothing may still depend on their being masked.
    unsafe fn unmask();

    /// Sends a byte down the serial line.
    fn write(byte: u8);

    /// Makes QEMU exit with this status.
    fn exit(status: u32) -> !;

    /// The time since some moment before the boot, if the board can tell.
    fn now() -> Option<Duration>;

    /// The frame pointer of the function that this is inlined into.
    #[cfg(feature = "panic-handler")]
    fn frame_pointer() -> usize;
}

pub(crate) fn stack() -> Range<usize> {
    symbol!(__stack_bottom)..symbol!(__stack_top)
}

/// The machine, as the kernel's main function gets it: one CPU, with interrupts masked.
#[non_exhaustive]
pub struct Boot {
    /// All RAM that is not in use.
    pub frames: Frames,
}

/// The RAM that the image and the stack leave free.
pub struct Frames(&'static mut [MaybeUninit<u8>]);

impl Frames {
    /// # Safety
    /// The addresses must be RAM that nothing else uses from here on.
    pub(crate) unsafe fn new(free: Range<usize>) -> Self {
        let start = ptr::with_exposed_provenance_mut(free.start);
        // SAFETY: the caller's promise.
        Self(unsafe { slice::from_raw_parts_mut(start, free.len()) })
    }

    /// How many bytes are left.
    pub fn free_bytes(&self) -> usize {
        self.0.len()
    }

    /// Takes contiguous memory, for good. Returns `None` if there is too little.
    pub fn take_region(&mut self, bytes: usize) -> Option<&'static mut [MaybeUninit<u8>]> {
        // From the top, which is well aligned, so regions are as aligned as their sizes.
        let rest = self.0.len().checked_sub(bytes)?;
        let region;
        (self.0, region) = mem::take(&mut self.0).split_at_mut(rest);
        Some(region)
    }
}

struct CommandLine(Cell<&'static str>);

// SAFETY: there is *One CPU*, and the cell is written only before interrupts are first unmasked.
unsafe impl Sync for CommandLine {}

static COMMAND_LINE: CommandLine = CommandLine(Cell::new(""));

pub(crate) fn command_line() -> &'static str {
    COMMAND_LINE.0.get()
}

/// Runs the kernel's main function, once the board's statics and serial line are ready.
pub(crate) fn start(frames: Frames, command_line: &'static str) -> ! {
    COMMAND_LINE.0.set(command_line);
    __runheap_main(Boot { frames });
    runheap_guest::exit(true)
}
