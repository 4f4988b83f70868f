//! The working set: over time, by the length of the window, and by origin.

use anyhow::Result;
use maud::{Markup, html};
use serde::Deserialize;

use super::{KEY, Mode, Pace};
use crate::base::units::size;
use crate::findings::parts::{Section, Text, bar, count, figures, first, share};
use crate::findings::saved::Run;

const MAX_REPORTS: usize = 20;
const MAX_LEVELS: usize = 16;
/// A level with more steps than this shows the greatest of each few.
const MAX_STEPS: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(default)]
struct WorkingSet {
    emulated: bool,
    reports: Vec<Report>,
}

#[derive(Deserialize)]
struct Report {
    name: Text,
    unit_bytes: u32,
    total_bytes: u64,
    written_bytes: u64,
    complete: bool,
    snapshots: u64,
    skipped_ticks: u64,
    period_nanos: Option<u64>,
    levels: Vec<Level>,
    origins: Vec<Origin>,
}

#[derive(Deserialize)]
struct Level {
    snapshots_per_step: u64,
    overwritten_steps: u64,
    bytes: Vec<u64>,
}

#[derive(Deserialize)]
struct Origin {
    origin: Option<Text>,
    held_bytes: u64,
    touched_bytes: u64,
}

/// The run's measurements, and after them `more`.
pub(crate) fn section(run: &Run<'_>, more: Markup) -> Result<Option<Section>> {
    let scene: WorkingSet = run.scene(KEY)?.unwrap_or_default();
    let (reports, more_reports) = first(&scene.reports, MAX_REPORTS, "measurements");
    let body = html! {
        @if scene.emulated && !reports.is_empty() {
            p.caution { "The times are emulated, so a real CPU touches more in each." }
        }
        @for report in reports { (draw(report)) }
        (more_reports)
        (more)
    };
    Ok(Section::new("working-set", "Working set", body))
}

fn draw(report: &Report) -> Markup {
    let levels = report.levels.iter().filter(|level| !level.bytes.is_empty());
    let levels: Vec<_> = levels.take(MAX_LEVELS).collect();
    let units = Mode::of(report.unit_bytes).units();
    html! { div.card {
        h3 { (report.name) span.note { ", in " (units) } }
        (figures(&[
            (size(report.total_bytes), "touched in all"),
            (size(report.written_bytes), "written"),
            (count(report.snapshots), "snapshots"),
        ]))
        @if !report.complete { p.caution { "The probe ran out of memory, so these are too low." } }
        @if !levels.is_empty() { (over_time(report, &levels)) }
        (origins(&report.origins))
    } }
}

/// A strip for each level, all on one scale.
fn over_time(report: &Report, levels: &[&Level]) -> Markup {
    let peak = |level: &Level| level.bytes.iter().copied().max().unwrap_or(0);
    let most = levels.iter().map(|level| peak(level)).max().unwrap_or(0);
    let pace = Pace {
        snapshots: report.snapshots,
        skipped_ticks: report.skipped_ticks,
        period_nanos: report.period_nanos,
    };
    html! { table {
        tr {
            th { "window" }
            th.widest { "touched in each window, over " (pace.span(report.snapshots)) }
            th.n { "peak" }
        }
        @for level in levels {
            tr {
                td { (pace.span(level.snapshots_per_step)) }
                td { svg.strip viewBox="0 0 100 100" preserveAspectRatio="none"
                    role="img" aria-label="Bytes touched in each window"
                {
                    path.b d=(outline(level, report.snapshots, most)) {}
                } }
                td.n { (size(peak(level))) }
            }
        }
    } }
}

/// The level's steps, in a square of 100 that spans all the `snapshots` and `most` bytes.
fn outline(level: &Level, snapshots: u64, most: u64) -> String {
    let x = |step: usize| {
        let step = level.overwritten_steps.saturating_add(step as u64);
        share(step.saturating_mul(level.snapshots_per_step), snapshots)
    };
    let few = level.bytes.len().div_ceil(MAX_STEPS);
    let steps = level.bytes.chunks(few).enumerate().map(|(index, bytes)| {
        let height = share(bytes.iter().copied().max().unwrap_or(0), most);
        format!("V{:.1}H{:.2}", 100.0 - height, x(index * few + bytes.len()))
    });
    format!("M{:.2} 100{}V100z", x(0), steps.collect::<String>())
}

fn origins(origins: &[Origin]) -> Markup {
    let (origins, more) = first(origins, 100, "origins");
    let cold = |origin: &Origin| origin.held_bytes.saturating_sub(origin.touched_bytes);
    html! { @if let Some(most) = origins.iter().map(cold).max() {
        table {
            tr { th { "origin" } th.n { "held" } th.n { "touched" } th.n { "cold" } th.wide {} }
            @for origin in origins {
                tr {
                    td.name {
                        @match &origin.origin {
                            Some(name) => b { (name) },
                            None => span.note { "unattributed" },
                        }
                    }
                    td.n { (size(origin.held_bytes)) }
                    td.n { (size(origin.touched_bytes)) }
                    td.n { (size(cold(origin))) }
                    td { (bar("s", cold(origin), most)) }
                }
            }
        }
        (more)
    } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_strip_starts_after_the_steps_that_were_overwritten() {
        let level = Level {
            snapshots_per_step: 4,
            overwritten_steps: 2,
            bytes: vec![64, 128],
        };
        assert_eq!(
            outline(&level, 16, 128),
            "M50.00 100V50.0H75.00V0.0H100.00V100z"
        );
    }
}
