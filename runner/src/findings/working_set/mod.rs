//! The working-set reports that a kernel sends: gathered, shown and saved.

pub(crate) mod html;
mod terminal;

use std::mem;

use anyhow::{Context, Result, ensure};
use runheap_guest::records::working_set::{Holding, Steps, Summary};
use serde::{Deserialize, Serialize};

use crate::base::units::duration;
use crate::wire::RawRecord;

/// Their key in the JSON.
pub(crate) const KEY: &str = "working-set";

const LEVELS: usize = 8;
/// How many bytes of reports are kept from one boot.
const BUDGET_BYTES: usize = 4 << 20;
const MISSING_STEPS: &str = "steps of a working-set report were lost on the way";

/// What is counted.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Mode {
    CacheLines,
    Pages,
}

impl Mode {
    pub(crate) fn of(unit_bytes: u32) -> Self {
        if unit_bytes < 4096 {
            Self::CacheLines
        } else {
            Self::Pages
        }
    }

    pub(crate) fn units(self) -> &'static str {
        match self {
            Self::CacheLines => "cache lines",
            Self::Pages => "pages",
        }
    }
}

/// How far apart a measurement's snapshots were.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    pub(crate) snapshots: u64,
    pub(crate) skipped_ticks: u64,
    /// `None` if no timer took them.
    pub(crate) period_nanos: Option<u64>,
}

impl Pace {
    /// How long so many snapshots took, on average.
    pub(crate) fn span(self, snapshots: u64) -> String {
        let Some(nanos) = self.period_nanos else {
            return format!("{snapshots} step{}", if snapshots == 1 { "" } else { "s" });
        };
        let ticks_each = 1.0 + self.skipped_ticks as f64 / self.snapshots.max(1) as f64;
        duration(snapshots as f64 * ticks_each * nanos as f64)
    }
}

/// One measurement, as it is saved.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Report {
    name: String,
    mode: Mode,
    unit_bytes: u32,
    total_bytes: u64,
    written_bytes: u64,
    pub(crate) complete: bool,
    snapshots: u64,
    skipped_ticks: u64,
    period_nanos: Option<u64>,
    steps_per_level: u8,
    shadow_pages: u64,
    probe_bytes: u64,
    levels: Vec<Level>,
    /// The coldest first.
    origins: Vec<Origin>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
struct Level {
    snapshots_per_step: u64,
    overwritten_steps: u64,
    bytes: Vec<u64>,
}

impl Level {
    /// The number of the step after its last.
    fn end(&self) -> Option<u64> {
        self.overwritten_steps.checked_add(self.bytes.len() as u64)
    }
}

#[derive(Debug, Deserialize, Serialize)]
struct Origin {
    origin: Option<String>,
    held_bytes: u64,
    touched_bytes: u64,
}

impl Origin {
    fn cold_bytes(&self) -> u64 {
        self.held_bytes.saturating_sub(self.touched_bytes)
    }
}

/// Puts reports together from their records.
pub(crate) struct Collector {
    pub(crate) reports: Vec<Report>,
    /// Of the report that is on its way. They are in units until its summary comes.
    levels: [Level; LEVELS],
    origins: Vec<Origin>,
    budget_bytes: usize,
}

impl Default for Collector {
    fn default() -> Self {
        Self {
            reports: Vec::new(),
            levels: Default::default(),
            origins: Vec::new(),
            budget_bytes: BUDGET_BYTES,
        }
    }
}

impl Collector {
    /// Forgets a report that is not whole, as the next record is from another boot.
    pub(crate) fn next_boot(&mut self) {
        (self.levels, self.origins) = Default::default();
    }

    /// Takes any record, and gives the report that it ends, if it ends one.
    pub(crate) fn record(&mut self, record: &RawRecord<'_>) -> Result<Option<&Report>> {
        let mut has_ended = false;
        if let Some(holding) = record.decode::<Holding<'_>>()? {
            self.origins.push(Origin {
                origin: holding.origin.map(String::from),
                held_bytes: holding.held_bytes,
                touched_bytes: holding.touched_bytes,
            });
        } else if let Some(steps) = record.decode()? {
            self.add_steps(steps)?;
        } else if let Some(summary) = record.decode()? {
            self.end(&summary)?;
            has_ended = true;
        } else {
            return Ok(None);
        }
        record.charge(&mut self.budget_bytes)?;
        Ok(self.reports.last().filter(|_| has_ended))
    }

    fn add_steps(&mut self, steps: Steps<Vec<u32>>) -> Result<()> {
        let level = self.levels.get_mut(usize::from(steps.level));
        let level = level.context("the kernel sent a level that no working set has")?;
        if level.bytes.is_empty() {
            level.overwritten_steps = steps.first;
        }
        ensure!(Some(steps.first) == level.end(), "{MISSING_STEPS}");
        level.bytes.extend(steps.units.into_iter().map(u64::from));
        Ok(())
    }

    fn end(&mut self, summary: &Summary<'_>) -> Result<()> {
        let mut levels = mem::take(&mut self.levels);
        for (index, level) in (0..).zip(&mut levels) {
            level.snapshots_per_step = u64::from(summary.steps_per_level.max(1)).pow(index);
            let steps = summary.snapshots / level.snapshots_per_step;
            ensure!(level.end() == Some(steps), "{MISSING_STEPS}");
            for units in &mut level.bytes {
                *units *= u64::from(summary.unit_bytes);
            }
        }
        let mut origins = mem::take(&mut self.origins);
        origins.sort_by_key(|origin| std::cmp::Reverse(origin.cold_bytes()));
        self.reports.push(Report {
            name: summary.name.into(),
            mode: Mode::of(summary.unit_bytes),
            unit_bytes: summary.unit_bytes,
            total_bytes: summary.total_bytes,
            written_bytes: summary.written_bytes,
            complete: summary.complete,
            snapshots: summary.snapshots,
            skipped_ticks: summary.skipped_ticks,
            period_nanos: summary.period_nanos,
            steps_per_level: summary.steps_per_level,
            shadow_pages: summary.shadow_pages,
            probe_bytes: summary.probe_bytes,
            levels: levels.into(),
            origins,
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(snapshots: u64) -> Summary<'static> {
        Summary {
            name: "test",
            unit_bytes: 64,
            total_bytes: 0,
            written_bytes: 0,
            complete: true,
            snapshots,
            skipped_ticks: 0,
            period_nanos: None,
            steps_per_level: 4,
            shadow_pages: 0,
            probe_bytes: 0,
        }
    }

    fn steps(level: u8, first: u64, units: &[u32]) -> Steps<Vec<u32>> {
        let units = units.to_vec();
        Steps {
            level,
            first,
            units,
        }
    }

    #[test]
    fn stretches_of_a_level_are_joined_and_turned_into_bytes() {
        let mut collector = Collector::default();
        for stretch in [steps(0, 2, &[1, 2]), steps(0, 4, &[3]), steps(1, 0, &[5])] {
            collector.add_steps(stretch).unwrap();
        }
        collector.end(&summary(5)).unwrap();
        let levels = &collector.reports[0].levels;
        assert_eq!(levels[0].bytes, [64, 128, 192]);
        assert_eq!(levels[0].overwritten_steps, 2);
        assert_eq!(levels[1].bytes, [320]);
        assert_eq!(levels[7].snapshots_per_step, 16384);
    }

    #[test]
    fn a_timer_that_never_fired_gets_one_warning() {
        let mut collector = Collector::default();
        let masked = Summary {
            period_nanos: Some(1),
            skipped_ticks: 9,
            ..summary(0)
        };
        collector.end(&masked).unwrap();
        let warnings: Vec<_> = collector.reports[0].warnings().collect();
        assert!(matches!(warnings[..], [only] if only.contains("no snapshot")));
    }

    #[test]
    fn a_gap_a_missing_end_and_a_ninth_level_are_errors() {
        let mut collector = Collector::default();
        collector.add_steps(steps(0, 0, &[1])).unwrap();
        assert!(collector.add_steps(steps(0, 2, &[1])).is_err());
        assert!(collector.add_steps(steps(8, 0, &[1])).is_err());
        assert!(collector.end(&summary(2)).is_err());
    }
}
