//! A report in the terminal.

use std::ops::Range;

use super::{Level, Origin, Pace, Report};
use crate::base::console::{self, Console};
use crate::base::units::size;

const COLUMNS: u64 = 64;
/// The height of level 0. The others get one row each.
const ROWS: u64 = 6;
const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const BAR_COLUMNS: usize = 24;

impl Report {
    pub(crate) fn show(&self, console: Console) {
        console.line(&format!(
            "  {}: {} of {} touched, {} of them written",
            self.name.replace(['\n', '\t'], " "),
            size(self.total_bytes),
            self.mode.units(),
            size(self.written_bytes),
        ));
        for line in self.plot() {
            console.line(line.trim_end());
        }
        if !self.origins.is_empty() {
            let most = self.origins.iter().map(|origin| origin.held_bytes).max();
            let row = |origin: &Origin| origin.row(most.unwrap_or(0));
            let rows: Vec<_> = self.origins.iter().map(row).collect();
            let header = ["origin", "held", "touched", "cold", "█ touched ░ cold"];
            console.table(header, &rows);
        }
        for warning in self.warnings() {
            console::warning(warning);
        }
    }

    /// Every level on one axis of time, which is the stretch that level 0 still has.
    fn plot(&self) -> Vec<String> {
        let Some(finest) = self.levels.first().filter(|level| !level.bytes.is_empty()) else {
            return Vec::new();
        };
        let pace = Pace {
            snapshots: self.snapshots,
            skipped_ticks: self.skipped_ticks,
            period_nanos: self.period_nanos,
        };
        let shown = finest.overwritten_steps..self.snapshots;
        let mut lines = vec![String::new()];
        let columns = finest.columns(&shown);
        for row in (0..ROWS).rev() {
            let label = match row {
                0 => "0".into(),
                _ if row == ROWS - 1 => size(finest.peak()),
                _ => String::new(),
            };
            let cells = draw(&columns, finest.peak(), row, ROWS);
            lines.push(format!("  {label:>10} │{cells}│"));
        }
        let [start, end] = [shown.start, shown.end].map(|snapshots| pace.span(snapshots));
        let width = (COLUMNS as usize).saturating_sub(start.chars().count());
        lines.push(format!("  {:10}  {start}{end:>width$}", ""));
        lines.push(String::new());
        lines.push(format!("  {:>10}  {:64}  {:>10}", "window", "", "peak"));
        let peak = self.levels.iter().map(Level::peak).max().unwrap_or(0);
        for level in self.levels.iter().filter(|level| !level.bytes.is_empty()) {
            lines.push(format!(
                "  {:>10} │{}│ {:>10}",
                pace.span(level.snapshots_per_step),
                draw(&level.columns(&shown), peak, 0, 1),
                size(level.peak()),
            ));
        }
        lines
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = &'static str> {
        let warnings = [
            (
                !self.complete,
                "the report is incomplete, as the probe ran out of frames: give it more memory",
            ),
            (
                self.period_nanos.is_some() && self.snapshots == 0,
                "the timer took no snapshot: the run was too short, or had interrupts masked",
            ),
            (
                self.snapshots > 0 && self.skipped_ticks > self.snapshots / 10,
                "snapshots could not keep up with the timer, so steps differ in length",
            ),
        ];
        warnings
            .into_iter()
            .filter_map(|(holds, text)| holds.then_some(text))
    }
}

impl Level {
    fn peak(&self) -> u64 {
        self.bytes.iter().copied().max().unwrap_or(0)
    }

    /// For each column of the snapshots that are `shown`, the most in any step that it overlaps.
    fn columns(&self, shown: &Range<u64>) -> Vec<u64> {
        let column = |column: u64| {
            let first = column * (shown.end - shown.start) / COLUMNS;
            let end = ((column + 1) * (shown.end - shown.start) / COLUMNS).max(first + 1);
            let at = |snapshot| {
                let step: u64 = (shown.start + snapshot) / self.snapshots_per_step;
                let index = step.checked_sub(self.overwritten_steps)?;
                self.bytes.get(usize::try_from(index).ok()?).copied()
            };
            (first..end).filter_map(at).max().unwrap_or(0)
        };
        (0..COLUMNS).map(column).collect()
    }
}

/// One of the `rows` of a chart, counted from the bottom. Anything but zero shows.
fn draw(columns: &[u64], peak: u64, row: u64, rows: u64) -> String {
    let cell = |&value: &u64| {
        let eighths = (u128::from(value) * u128::from(8 * rows)).div_ceil(peak.max(1).into());
        EIGHTHS[eighths.saturating_sub(u128::from(8 * row)).min(8) as usize]
    };
    columns.iter().map(cell).collect()
}

impl Origin {
    fn row(&self, most_bytes: u64) -> [String; 5] {
        let columns = |bytes| (bytes as f64 / most_bytes as f64 * BAR_COLUMNS as f64).round();
        let held = columns(self.held_bytes) as usize;
        let touched = columns(self.touched_bytes.min(self.held_bytes)) as usize;
        let bar = "█".repeat(touched) + &"░".repeat(held - touched);
        [
            self.origin.as_deref().unwrap_or("(unattributed)").into(),
            size(self.held_bytes),
            size(self.touched_bytes),
            size(self.cold_bytes()),
            format!("{bar:<BAR_COLUMNS$}"),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn level(snapshots_per_step: u64, overwritten_steps: u64, bytes: Vec<u64>) -> Level {
        Level {
            snapshots_per_step,
            overwritten_steps,
            bytes,
        }
    }

    #[test]
    fn a_column_keeps_the_peak_of_its_steps() {
        let mut bytes = vec![1; 640];
        bytes[635] = 9;
        let columns = level(1, 100, bytes).columns(&(100..740));
        assert_eq!((columns[0], columns[62], columns[63]), (1, 1, 9));
    }

    #[test]
    fn a_coarse_step_spans_its_snapshots_and_an_open_window_is_blank() {
        let columns = level(16, 0, vec![5]).columns(&(0..32));
        assert_eq!(columns, [[5; 32], [0; 32]].concat());
    }

    #[test]
    fn bars_are_to_scale_and_the_least_still_shows() {
        let rows = [1, 0].map(|row| draw(&[0, 1, 500, 750, 1000], 1000, row, 2));
        assert_eq!(rows, ["   ▄█", " ▁███"]);
    }
}
