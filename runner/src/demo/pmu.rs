//! Each CPU's performance counters, and whether they work.

use anyhow::{Context, Result};
use runheap_guest::records::pmu::{Count, CpuRegisters, Verdict};
use serde::Serialize;
use serde_json::json;

use super::needs::Need;
use super::scene::{Outcome, Scene, View};
use crate::base::console::Console;
use crate::vm::Machine;
use crate::wire::RawRecord;

pub(super) const SCENE: Scene = Scene {
    name: "pmu",
    about: "each CPU's performance counters, and whether they work",
    need: Some(Need::Counters),
    view: |_, _| Box::<Pmu>::default(),
};

#[derive(Default)]
struct Pmu {
    cpus: Vec<Cpu>,
    counts: Vec<Row>,
    /// Once the kernel has finished: why it cannot sample on the counters, if it cannot.
    verdict: Option<Option<String>>,
}

#[derive(Serialize)]
struct Cpu {
    id: u32,
    model: String,
    cpu_type: String,
    counters: Vec<u32>,
    controls: Vec<u32>,
    taken_over: u32,
}

#[derive(Serialize)]
struct Row {
    workload: String,
    event: String,
    count: u64,
}

impl View for Pmu {
    fn record(&mut self, record: &RawRecord<'_>) -> Result<()> {
        if let Some(cpu) = record.decode::<CpuRegisters<'_, Vec<u32>>>()? {
            self.cpus.push(Cpu {
                id: cpu.id,
                model: cpu.model.into(),
                cpu_type: cpu.cpu_type.into(),
                counters: cpu.counters,
                controls: cpu.controls,
                taken_over: cpu.taken_over,
            });
        } else if let Some(count) = record.decode::<Count<'_>>()? {
            self.counts.push(Row {
                workload: count.workload.into(),
                event: count.event.into(),
                count: count.count,
            });
        } else if let Some(verdict) = record.decode::<Verdict<'_>>()? {
            self.verdict = Some(verdict.fallback_reason.map(Into::into));
        }
        Ok(())
    }

    fn finish(self: Box<Self>, _: &Machine, console: Console) -> Result<Outcome> {
        let first = self.cpus.first().context("the kernel set up no CPU")?;
        let reason = self
            .verdict
            .context("the kernel did not shut the PMU down")?;

        console.line("");
        for cpu in &self.cpus {
            let (counters, controls) = (ranges(&cpu.counters), ranges(&cpu.controls));
            console.line(&format!(
                "  CPU {}: {}\n    counters  {counters}\n    controls  {controls}",
                cpu.id, cpu.model
            ));
            if cpu.taken_over > 0 {
                let count = cpu.taken_over;
                console.line(&format!("    the firmware had {count} of them running"));
            }
        }
        if !self.counts.is_empty() {
            let cells =
                |row: &Row| [&row.workload, &row.event, &row.count.to_string()].map(Into::into);
            let rows: Vec<_> = self.counts.iter().map(cells).collect();
            console.table(["workload", "event", "count"], &rows);
        }
        console.line(&match &reason {
            None => "\n  The counters work, and a profile uses them.\n".into(),
            Some(why) => format!("\n  {why}.\n  So a profile uses the timer.\n"),
        });

        Ok(Outcome {
            faults: Vec::new(),
            json: json!({
                "model": first.model,
                "source": if reason.is_none() { "pmu" } else { "timer" },
                "fallback_reason": reason,
                "cpus": self.cpus,
                "counts": self.counts,
            }),
        })
    }
}

/// Addresses, with each run of consecutive ones as a range.
fn ranges(msrs: &[u32]) -> String {
    let runs = msrs.chunk_by(|a, b| a.checked_add(1) == Some(*b));
    let runs = runs.map(|run| match run {
        [first, .., last] => format!("{first:#x}-{last:#x}"),
        _ => format!("{:#x}", run[0]),
    });
    runs.reduce(|all, run| all + " " + &run)
        .unwrap_or_else(|| "none".into())
}
