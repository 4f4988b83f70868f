//! Whether the memory that a heap holds, for each live byte, levels off.

use alloc::vec::Vec;
use core::fmt;

use runheap::Stats;

/// How far the last quarter of a run may lie above the second. The first is for warming up.
const TOLERANCE: f64 = 1.1;
/// Fewer samples than this show no trend.
const MIN_SAMPLES: usize = 16;

/// A sample of the heap after each cycle.
#[derive(Default)]
pub struct Trend(Vec<Sample>);

struct Sample {
    live: u64,
    active: u64,
    total: u64,
}

/// Bytes for each live byte, in each quarter of a run.
pub struct Levels {
    /// Of pages that the heap can't give back.
    active: [f64; 4],
    /// Of chunks, which is address space.
    total: [f64; 4],
}

impl Trend {
    /// Adds a sample. The heap must take advice, or it counts no pages.
    pub fn sample(&mut self, stats: &Stats) {
        self.0.push(Sample {
            live: stats.live_bytes as u64,
            active: (stats.pages.active_pages * stats.pages.page_size) as u64,
            total: stats.total_bytes as u64,
        });
    }

    /// `None` if the run was too short to tell.
    pub fn levels(&self) -> Option<Levels> {
        let len = self.0.len();
        let level = |held: fn(&Sample) -> u64| {
            [0, 1, 2, 3].map(|quarter| {
                let samples = &self.0[len * quarter / 4..len * (quarter + 1) / 4];
                let sum = |of: fn(&Sample) -> u64| samples.iter().map(of).sum::<u64>() as f64;
                sum(held) / sum(|sample| sample.live)
            })
        };
        (len >= MIN_SAMPLES).then(|| Levels {
            active: level(|sample| sample.active),
            total: level(|sample| sample.total),
        })
    }
}

impl Levels {
    /// Whether neither measure crept.
    pub fn are_flat(&self) -> bool {
        self.pages_are_flat() && is_flat(self.total)
    }

    /// Whether the active pages did not creep.
    pub fn pages_are_flat(&self) -> bool {
        is_flat(self.active)
    }
}

fn is_flat(levels: [f64; 4]) -> bool {
    levels[3] <= levels[1] * TOLERANCE
}

impl fmt::Display for Levels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { active, total } = self;
        write!(f, "for each live byte, by quarter: ")?;
        write!(f, "{active:.3?} in active pages, {total:.3?} in chunks")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_flat(len: u64, active: fn(u64) -> u64, total: fn(u64) -> u64) -> Option<bool> {
        let sample = |at| Sample {
            live: 1000,
            active: active(at),
            total: total(at),
        };
        let levels = Trend((0..len).map(sample).collect()).levels();
        levels.map(|levels| levels.are_flat())
    }

    #[test]
    fn warming_up_passes_and_creep_in_either_measure_does_not() {
        let (warming, creeping) = (|at: u64| 1000 + 40 * at.min(25), |at| 1000 + 4 * at);
        assert_eq!(is_flat(100, warming, warming), Some(true));
        assert_eq!(is_flat(100, creeping, warming), Some(false));
        assert_eq!(is_flat(100, warming, creeping), Some(false));
        assert_eq!(is_flat(15, warming, warming), None);
    }
}
