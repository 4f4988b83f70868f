//! Starting and ending measurements, and the snapshots in between.

use core::fmt;
use core::marker::PhantomData;
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use lock_api::Mutex;

use super::arena::{FRAME_BYTES, HEADER_BYTES, Open};
use super::config::{Config, Error, Mode, Snapshots};
#[cfg(runheap_working_set)]
use super::hooks;
use super::levels::Levels;
use super::pages::Pages;
use super::report::Report;
use super::shadow::Shadow;
use crate::IrqSpin;

/// The measurement that is under way.
pub(super) static SESSION: Mutex<IrqSpin, Option<Session>> = Mutex::new(None);

/// What the probe needs to know of a kernel that has its own boot code.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub(super) window: u64,
    pub(super) ram_end: u64,
    pub(super) flush_tlbs: fn(),
}

impl Machine {
    /// Physical address 0 is mapped at `window`, and RAM ends at the physical address `ram_end`.
    /// `flush_tlbs` returns once every CPU has flushed its whole TLB, global pages too. Only page
    /// mode calls it, with interrupts masked.
    pub const fn new(window: u64, ram_end: u64, flush_tlbs: fn()) -> Self {
        Self {
            window,
            ram_end,
            flush_tlbs,
        }
    }
}

/// The tool's memory, and the right to measure. A kernel can make one.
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
        end();
        let Self { arena, machine } = *self;
        let (mode, bounds) = (config.mode, config.bounds());
        #[cfg(runheap_working_set)]
        let hooks = match mode {
            Mode::CacheLines => Some(hooks::Handled::new(arena)?),
            Mode::Pages => None,
        };
        let shadow = Shadow::new(arena, mode);
        let pages = (mode == Mode::Pages).then_some(Pages {
            arena,
            machine,
            bounds,
        });
        shadow.clear();
        pages.inspect(|pages| pages.prepare());
        let session = Session {
            arena,
            shadow,
            pages,
            levels: Levels::new(&arena.header().rings, config.steps),
            met_large_page: false,
            #[cfg(feature = "boot")]
            ticker: config
                .period()
                .map(super::boot::Ticker::start)
                .transpose()?,
            config,
        };
        *SESSION.lock() = Some(session);
        #[cfg(runheap_working_set)]
        hooks.inspect(|hooks| hooks.watch(bounds));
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
        let session = end().expect("only a measurement's holder can end it");
        Report::new(session)
    }
}

impl Drop for Measurement<'_> {
    fn drop(&mut self) {
        end();
    }
}

impl fmt::Debug for Measurement<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Measurement").finish_non_exhaustive()
    }
}

/// Ends one step of level 0. It does nothing unless a measurement that takes snapshots is under way.
///
/// Any CPU may call it, from an interrupt handler too, but not from that of an NMI or a page fault.
pub fn snapshot() {
    if let Some(session) = SESSION.lock().as_mut() {
        session.snapshot();
    }
}

fn end() -> Option<Session> {
    #[cfg(runheap_working_set)]
    hooks::stop();
    let mut session = SESSION.lock().take()?;
    session.collect();
    #[cfg(feature = "boot")]
    if let Some(ticker) = &mut session.ticker {
        ticker.stop();
    }
    Some(session)
}

pub(super) struct Session {
    pub(super) arena: Open,
    pub(super) config: Config,
    pub(super) shadow: Shadow,
    pages: Option<Pages>,
    pub(super) levels: Levels<'static>,
    pub(super) met_large_page: bool,
    #[cfg(feature = "boot")]
    pub(super) ticker: Option<super::boot::Ticker>,
}

impl Session {
    pub(super) fn snapshot(&mut self) {
        if self.config.snapshots != Snapshots::Off {
            self.collect();
            self.levels.advance(|closing| self.shadow.sweep(closing));
        }
    }

    fn collect(&mut self) {
        if let Some(pages) = self.pages {
            self.met_large_page |= pages.collect(self.shadow);
        }
    }

    pub(super) fn skipped_ticks(&self) -> u64 {
        #[cfg(feature = "boot")]
        if let Some(ticker) = &self.ticker {
            return ticker.skipped;
        }
        0
    }
}
