//! What to measure, and why that may fail.
#![forbid(unsafe_code)]

use core::ops::Range;
use core::time::Duration;
use core::{error, fmt};

/// What is counted, and how it is seen.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Mode {
    /// 64-byte lines, through the compiler's hooks. Build with `runheap cargo --working-set`.
    CacheLines,
    /// 4 KiB pages, through the Accessed and Dirty bits. It works in any build.
    Pages,
}

impl Mode {
    /// The finest mode that this build has.
    pub const FINEST: Self = if cfg!(runheap_working_set) {
        Self::CacheLines
    } else {
        Self::Pages
    };

    /// The size of what is counted.
    pub const fn unit_bytes(self) -> usize {
        1 << self.shift()
    }

    pub(super) const fn shift(self) -> u32 {
        match self {
            Self::CacheLines => 6,
            Self::Pages => 12,
        }
    }
}

/// When snapshots are taken.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Snapshots {
    /// Never. The report has only totals.
    Off,
    /// At each call of [`snapshot`](super::snapshot).
    OnCall,
    /// At each call, and once in each period. The measurement takes over the timer of the CPU that
    /// starts it, which must have interrupts unmasked. It needs the feature `boot`.
    Every(Duration),
}

/// The settings of one measurement.
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(super) mode: Mode,
    pub(super) snapshots: Snapshots,
    pub(super) steps: u8,
    pub(super) range: Range<usize>,
}

impl Config {
    /// The finest mode, all addresses, and four steps to a level. Snapshots come every 20 ms with
    /// the feature `boot`, and on call without it.
    pub const fn new() -> Self {
        Self {
            mode: Mode::FINEST,
            snapshots: if cfg!(feature = "boot") {
                Snapshots::Every(Duration::from_millis(20))
            } else {
                Snapshots::OnCall
            },
            steps: 4,
            range: 0..usize::MAX,
        }
    }

    /// Chooses what is counted.
    pub const fn mode(mut self, mode: Mode) -> Self {
        self.mode = mode;
        self
    }

    /// Chooses when snapshots are taken.
    pub const fn snapshots(mut self, snapshots: Snapshots) -> Self {
        self.snapshots = snapshots;
        self
    }

    /// Makes each step of a level cover `steps` of the level below: two or more.
    pub const fn steps_per_level(mut self, steps: u8) -> Self {
        self.steps = steps;
        self
    }

    /// Counts only the units that overlap these virtual addresses.
    pub const fn within(mut self, addresses: Range<usize>) -> Self {
        self.range = addresses;
        self
    }

    /// The period of the timer, if there is one.
    pub(super) fn period(&self) -> Option<Duration> {
        match self.snapshots {
            Snapshots::Every(period) => Some(period),
            _ => None,
        }
    }

    /// The first and the last byte of the units that count. The range must not be empty.
    pub(super) fn bounds(&self) -> (usize, usize) {
        let within_unit = self.mode.unit_bytes() - 1;
        (
            self.range.start & !within_unit,
            (self.range.end - 1) | within_unit,
        )
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        if self.mode == Mode::CacheLines && Mode::FINEST != Mode::CacheLines {
            Err(Error::NotInstrumented)
        } else if self.steps < 2 {
            Err(Error::TooFewSteps)
        } else if self.range.is_empty() {
            Err(Error::EmptyRange)
        } else if self.period().is_some() && !cfg!(feature = "boot") {
            Err(Error::NoTimer)
        } else {
            Ok(())
        }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::new()
    }
}

/// Why there is no probe, or no measurement.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Error {
    /// The kernel has made a probe already.
    SecondProbe,
    /// The probe's memory is less than [`Probe::MIN_BYTES`](super::Probe::MIN_BYTES), or is not
    /// there to be had.
    TooLittleMemory,
    /// Cache lines were asked for, and the kernel was built without the hooks.
    NotInstrumented,
    /// A level must cover two steps or more.
    TooFewSteps,
    /// The range has no addresses.
    EmptyRange,
    /// The timer cannot keep that period, or the feature `boot` is off.
    NoTimer,
    /// The kernel has mapped something where the shadow goes.
    ShadowAddressesTaken,
    /// The kernel has no page-fault gate, or one with a stack of its own, on which faults cannot nest.
    UnfitFaultGate,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SecondProbe => "there is a probe already",
            Self::TooLittleMemory => "the probe has too little memory",
            Self::NotInstrumented => "cache lines need a build by `runheap cargo --working-set`",
            Self::TooFewSteps => "a level must cover at least two steps",
            Self::EmptyRange => "the range of addresses is empty",
            Self::NoTimer => "no timer can take snapshots at that period",
            Self::ShadowAddressesTaken => "something is mapped where the shadow goes",
            Self::UnfitFaultGate => "the page-fault gate is missing, or has a stack of its own",
        })
    }
}

impl error::Error for Error {}
