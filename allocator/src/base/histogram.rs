//! Counts of blocks or runs, by doublings of size.
#![forbid(unsafe_code)]

use core::fmt;
use core::ops::Range;

/// The most slots in a histogram.
const MAX_WIDTH: usize = 32;

/// The greatest start.
const MAX_START: usize = 1 << 28;

/// The slots of a [`Histogram`]. Slot 0 is for sizes below the start, each slot after it is for one
/// doubling, and the last has no upper end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scale {
    start_log2: u8,
    width: u8,
}

impl Scale {
    /// The default for blocks: 18 slots, from 128 bytes to 8 MiB.
    pub const BLOCKS: Self = Self {
        start_log2: 7,
        width: 18,
    };

    /// The default for free runs: 14 slots, from 512 bytes to 2 MiB.
    pub const RUNS: Self = Self {
        start_log2: 9,
        width: 14,
    };

    /// `width` slots, of which the first ends at `start` bytes.
    ///
    /// # Errors
    /// Unless `start` is a power of two up to 2²⁸, and `width` is from 1 to 32.
    pub const fn new(start: usize, width: usize) -> Result<Self, ScaleError> {
        if !start.is_power_of_two() || start > MAX_START {
            Err(ScaleError::Start)
        } else if width == 0 || width > MAX_WIDTH {
            Err(ScaleError::Width)
        } else {
            Ok(Self {
                start_log2: start.ilog2() as u8,
                width: width as u8,
            })
        }
    }

    /// The least size that is not in slot 0, if there is more than one slot.
    pub const fn start(self) -> usize {
        1 << self.start_log2
    }

    /// The number of slots.
    pub const fn width(self) -> usize {
        self.width as usize
    }

    /// The slot in which `size` counts.
    pub fn slot(self, size: usize) -> usize {
        bit_length(size >> self.start_log2).min(self.width() - 1)
    }

    /// The sizes of each slot in turn. The last ends at `u64::MAX`.
    pub fn ranges(self) -> impl Iterator<Item = Range<u64>> {
        let edge = move |slot: usize| match slot {
            0 => 0,
            _ if slot == self.width() => u64::MAX,
            _ => (self.start() as u64) << (slot - 1),
        };
        (0..self.width()).map(move |slot| edge(slot)..edge(slot + 1))
    }
}

#[inline]
const fn bit_length(size: usize) -> usize {
    (usize::BITS - size.leading_zeros()) as usize
}

/// Why there is no such [`Scale`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum ScaleError {
    /// The start is not a power of two up to 2²⁸.
    Start,
    /// The width is not from 1 to 32.
    Width,
}

impl fmt::Display for ScaleError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Start => "a histogram's start must be a power of two, up to 2^28",
            Self::Width => "a histogram's width must be from 1 to 32",
        })
    }
}

impl core::error::Error for ScaleError {}

/// How many blocks, or free runs, fall in each slot of a [`Scale`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Histogram {
    scale: Scale,
    counts: [usize; MAX_WIDTH],
}

impl Histogram {
    pub(crate) const fn new(scale: Scale) -> Self {
        Self {
            scale,
            counts: [0; MAX_WIDTH],
        }
    }

    pub(crate) fn add(&mut self, size: usize, count: usize) {
        let slot = &mut self.counts[self.scale.slot(size)];
        *slot = slot.saturating_add(count);
    }

    /// What its slots stand for.
    pub const fn scale(&self) -> Scale {
        self.scale
    }

    /// The count in each slot.
    pub fn counts(&self) -> &[usize] {
        &self.counts[..self.scale.width()]
    }

    /// The sum of the counts.
    pub fn total(&self) -> usize {
        self.counts.iter().fold(0, |sum, &n| sum.saturating_add(n))
    }
}

impl fmt::Debug for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} from {}", self.counts(), self.scale.start())
    }
}
