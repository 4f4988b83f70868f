//! The working set of known phases and of a workload. It takes two boots: the demo kernel counts
//! pages, and then an instrumented one counts cache lines.

pub(super) mod html;

use anyhow::{Context, Result};
use runheap_guest::records::working_set as records;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::needs::Need;
use super::scene::{Outcome, Scene, View};
use crate::base::console::Console;
use crate::base::units::{millis, size};
use crate::findings::working_set::{Collector, KEY, Mode, Report};
use crate::vm::Machine;
use crate::wire::RawRecord;

pub(crate) const SCENE: Scene = Scene {
    name: KEY,
    about: "how many pages and cache lines are really touched, and who holds cold memory",
    need: Some(Need::Paging),
    view: |_, _| Box::<WorkingSet>::default(),
};

/// How far from the truth a phase may be.
const TOLERANCE_PERCENT: u64 = 2;

#[derive(Default, Deserialize, Serialize)]
struct Saved {
    emulated: bool,
    phases: Vec<Phase>,
    reports: Vec<Report>,
    timings: Vec<Timing>,
}

#[derive(Deserialize, Serialize)]
struct Phase {
    name: String,
    mode: Mode,
    expected_bytes: u64,
    measured_bytes: u64,
}

#[derive(Deserialize, Serialize)]
struct Timing {
    mode: Mode,
    idle_nanos: u64,
    measured_nanos: u64,
}

#[derive(Default)]
struct WorkingSet {
    saved: Saved,
    collector: Collector,
}

impl View for WorkingSet {
    fn record(&mut self, record: &RawRecord<'_>) -> Result<()> {
        self.collector.record(record)?;
        if let Some(phase) = record.decode::<records::Phase<'_>>()? {
            let mode = Mode::of(phase.unit_bytes);
            self.saved.phases.push(Phase {
                name: format!("{}, in {}", phase.name, mode.units()),
                mode,
                expected_bytes: phase.expected_bytes,
                measured_bytes: phase.measured_bytes,
            });
        }
        if let Some(timing) = record.decode::<records::Timing>()? {
            self.saved.timings.push(Timing {
                mode: Mode::of(timing.unit_bytes),
                idle_nanos: timing.idle_nanos,
                measured_nanos: timing.measured_nanos,
            });
        }
        Ok(())
    }

    fn finish(self: Box<Self>, machine: &Machine, console: Console) -> Result<Outcome> {
        let saved = Saved {
            emulated: machine.is_emulated(),
            reports: self.collector.reports,
            ..self.saved
        };
        if !saved.phases.is_empty() {
            let rows: Vec<_> = saved.phases.iter().map(Phase::row).collect();
            console.table(["touching", "expected", "measured", "off by"], &rows);
        }
        saved.reports.iter().for_each(|report| report.show(console));

        let wrong = saved.phases.iter().filter(|phase| !phase.is_right());
        let mut faults: Vec<_> = wrong.map(Phase::fault).collect();
        if saved.reports.iter().any(|report| !report.complete) {
            faults.push("the probe ran out of frames".into());
        }
        Ok(Outcome {
            json: json!(saved),
            faults,
        })
    }
}

impl Phase {
    fn error_bytes(&self) -> u64 {
        self.measured_bytes.abs_diff(self.expected_bytes)
    }

    fn is_right(&self) -> bool {
        self.error_bytes() <= self.expected_bytes / 100 * TOLERANCE_PERCENT
    }

    fn row(&self) -> [String; 4] {
        let percent = 100.0 * self.error_bytes() as f64 / self.expected_bytes as f64;
        [
            self.name.clone(),
            size(self.expected_bytes),
            size(self.measured_bytes),
            format!("{percent:.2}%"),
        ]
    }

    fn fault(&self) -> String {
        format!(
            "{} measured {} bytes, not {}",
            self.name, self.measured_bytes, self.expected_bytes
        )
    }
}

/// Whether the first boot did its half. With too little RAM it does not.
pub(crate) fn has_first_half(scene: &Value) -> bool {
    scene["phases"][0].is_object()
}

/// Makes one scene of the results of the two boots, and shows what each mode costs.
pub(crate) fn join(pages: Value, lines: Value, console: Console) -> Result<Value> {
    let (pages, mut all) = (Saved::deserialize(pages)?, Saved::deserialize(lines)?);
    let plain = pages.timings.first().context("the kernel sent no time")?;
    let hooked = all.timings.first().context("the kernel sent no time")?;
    let rows = [
        ("off", plain.idle_nanos),
        ("counting pages", plain.measured_nanos),
        ("built with hooks, not counting", hooked.idle_nanos),
        ("counting cache lines", hooked.measured_nanos),
    ];
    let row = |(name, nanos): (&str, u64)| {
        [
            name.into(),
            millis(nanos),
            format!("{:.2}x", nanos as f64 / plain.idle_nanos as f64),
        ]
    };
    console.table(["the tool is", "best round", "slowdown"], &rows.map(row));
    if all.emulated {
        console.line("  These times are emulated, and a call costs far more than on a real CPU.");
        console.line("");
    }

    all.phases.extend(pages.phases);
    all.reports.extend(pages.reports);
    all.timings.extend(pages.timings);
    Ok(json!(all))
}
