//! Eight series, each the union over a longer window, from one shadow byte a unit.
//!
//! Windows nest, so a unit that is in the open window of one level is in those of all above it. Its
//! byte need only hold the lowest such level:
//!
//! ```text
//!   7 6 5 4   3 2   1         0
//!  | level  |     | WRITTEN | FRESH |     FRESH stands for level 0, and level 8 for "in the total only"
//! ```
//!
//! A snapshot closes the windows of the lowest few levels. It counts each unit in those that it is
//! in, and lifts it to the first level that stays open.
#![forbid(unsafe_code)]

use core::ops::Range;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

/// How many levels a report has.
pub const LEVELS: usize = 8;
/// How many of its latest steps each level keeps.
pub const KEPT_STEPS: usize = 4096;

pub(super) const FRESH: u8 = 1;
pub(super) const WRITTEN: u8 = 2;
const LEVEL_SHIFT: u32 = 4;

/// The lowest level that has the unit in its open window, unless it was never touched.
pub(super) fn level_of(byte: u8) -> Option<usize> {
    match byte {
        0 => None,
        _ if byte & FRESH != 0 => Some(0),
        _ => Some(usize::from(byte >> LEVEL_SHIFT)),
    }
}

/// A unit's byte, once the lowest `closing` levels have closed their windows.
pub(super) fn lifted(byte: u8, closing: usize) -> u8 {
    match level_of(byte) {
        Some(level) if level < closing => byte & WRITTEN | (closing as u8) << LEVEL_SHIFT,
        _ => byte,
    }
}

/// Each level's counts of units. Step `n` is at `n % KEPT_STEPS`.
pub(super) type Rings = [[AtomicU32; KEPT_STEPS]; LEVELS];

#[derive(Clone, Copy)]
pub(super) struct Levels<'a> {
    rings: &'a Rings,
    steps: u64,
    pub(super) snapshots: u64,
}

impl<'a> Levels<'a> {
    pub(super) fn new(rings: &'a Rings, steps: u8) -> Self {
        Self {
            rings,
            steps: steps.into(),
            snapshots: 0,
        }
    }

    /// The snapshots in one step of `level`. 255 to the 7th fits.
    pub(super) fn window(&self, level: usize) -> u64 {
        self.steps.pow(level as u32)
    }

    /// Takes a snapshot. `sweep` is told how many levels close, lifts every unit, and says how many
    /// it found at each of those levels.
    pub(super) fn advance(&mut self, sweep: impl FnOnce(usize) -> [u64; LEVELS]) {
        self.snapshots += 1;
        let closes = |&level: &usize| self.snapshots.is_multiple_of(self.window(level));
        let closing = (0..LEVELS).take_while(closes).count();
        let mut units = 0;
        for (level, found) in sweep(closing).into_iter().enumerate().take(closing) {
            units += found;
            let step = self.kept(level).end - 1;
            let count = u32::try_from(units).unwrap_or(u32::MAX);
            self.rings[level][step as usize % KEPT_STEPS].store(count, Relaxed);
        }
    }

    /// The numbers of the steps that `level` still has.
    pub(super) fn kept(&self, level: usize) -> Range<u64> {
        let closed = self.snapshots / self.window(level);
        closed.saturating_sub(KEPT_STEPS as u64)..closed
    }

    pub(super) fn units(&self, level: usize, step: u64) -> u32 {
        self.rings[level][step as usize % KEPT_STEPS].load(Relaxed)
    }
}
