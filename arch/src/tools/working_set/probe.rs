//! The right to measure, and the handle of a measurement.

use core::fmt;
use core::marker::PhantomData;
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::arena::{FRAME_BYTES, HEADER_BYTES, Open};
use super::config::{Config, Error};
use super::machine::Machine;
use super::report::Report;
use super::session;

/// The tool's memory, and the right to measure. A kernel can make one.
///
/// | For | It takes |
/// |---|---|
/// | The levels' steps, and other tables | 216 KiB |
/// | The shadow, in cache-line mode | 4 KiB for each 256 KiB of addresses with any access |
/// | The shadow, in page mode | 4 KiB for each 16 MiB |
/// | Splitting large pages, in page mode | 4 KiB for each 2 MiB of RAM that is mapped within the range |
/// | The owners of tagged blocks | An eighth of the memory that such blocks have ever been in |
///
/// [`Report::probe_bytes`] says how much is in use, and [`Report::is_complete`] whether it lasted.
#[derive(Debug)]
pub struct Probe {
    arena: Open,
    machine: Machine,
}

impl Probe {
    /// The least memory that a probe takes. It leaves no room for a shadow.
    pub const MIN_BYTES: usize = HEADER_BYTES;

    /// A probe for a kernel that has its own boot code. `frames` is a range of physical addresses,
    /// whose whole frames it keeps for good.
    ///
    /// # Errors
    /// If there is a probe already, or there are too few frames.
    ///
    /// # Safety
    /// - Nothing else uses `frames`. They and all page tables are mapped at the machine's window,
    ///   writable, in every address space. The tables have four levels.
    /// - For cache lines: all CPUs share one writable interrupt table, load it before they run any
    ///   Rust, and keep it. Its page-fault handler reads CR2 before it runs any Rust. The kernel
    ///   leaves the 4 TiB from `0xffff_f000_0000_0000` alone.
    /// - For cache lines, too: an NMI handler that runs Rust saves and restores CR2, and has no
    ///   stack of its own. It may fault on the shadow, and the return from that lets the next NMI in.
    /// - For pages: no page table is freed during a measurement. The kernel does not rely on the
    ///   Accessed and Dirty bits, or on its large pages staying whole.
    pub unsafe fn with_machine(machine: Machine, frames: Range<u64>) -> Result<Self, Error> {
        let end = frames.end - frames.end % FRAME_BYTES;
        let start = frames.start.min(end).next_multiple_of(FRAME_BYTES);
        if end - start < Self::MIN_BYTES as u64 {
            return Err(Error::TooLittleMemory);
        }
        static EXISTS: AtomicBool = AtomicBool::new(false);
        if EXISTS.swap(true, Relaxed) {
            return Err(Error::SecondProbe);
        }
        // SAFETY: this is the one call, and the caller vouches for the frames and the window.
        let arena = unsafe { Open::new(machine.window, start..end) };
        Ok(Self { arena, machine })
    }

    /// Starts to count, on every CPU, from nothing.
    ///
    /// # Errors
    /// If the settings are wrong, or this kernel cannot meet them.
    pub fn start(&mut self, config: Config) -> Result<Measurement<'_>, Error> {
        config.check()?;
        // The last measurement may have been forgotten rather than dropped.
        session::end();
        session::begin(self.arena, self.machine, config)?;
        Ok(Measurement(PhantomData))
    }
}

/// A measurement that is under way. It stays on the CPU that started it, whose timer it may have.
/// Dropping it ends it.
#[must_use = "the measurement ends when this is dropped"]
pub struct Measurement<'a>(PhantomData<(&'a mut Probe, *const ())>);

impl<'a> Measurement<'a> {
    /// Stops counting. What was touched since a level's last whole step is in the totals only.
    pub fn finish(self) -> Report<'a> {
        let session = session::end().expect("only a measurement's holder can end it");
        Report::new(session)
    }
}

impl Drop for Measurement<'_> {
    fn drop(&mut self) {
        session::end();
    }
}

impl fmt::Debug for Measurement<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Measurement").finish_non_exhaustive()
    }
}
