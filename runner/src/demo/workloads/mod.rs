//! Real programs on the heap, each checked against its known answer.

pub(super) mod html;

use anyhow::{Context, Result, ensure};
use runheap_guest::records::workloads::{HeapStats, WorkloadRun};
use serde::Serialize;
use serde_json::json;

use super::scene::{Outcome, Scene, View};
use crate::base::console::Console;
use crate::base::units::size;
use crate::vm::Machine;
use crate::wire::RawRecord;

pub(super) const SCENE: Scene = Scene {
    name: "workloads",
    about: "real programs on runheap, checked against known answers",
    need: None,
    view: |_, _| Box::<Workloads>::default(),
};

#[derive(Default)]
struct Workloads {
    rows: Vec<Row>,
    heap: Option<HeapStats>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    correct: bool,
    allocations: u64,
    leaked_bytes: u64,
}

impl View for Workloads {
    fn record(&mut self, record: &RawRecord<'_>) -> Result<()> {
        if let Some(run) = record.decode::<WorkloadRun<'_>>()? {
            self.rows.push(Row {
                name: run.name.into(),
                correct: run.answer == run.expected,
                allocations: run.allocations,
                leaked_bytes: run.leaked_bytes,
            });
        } else if let Some(heap) = record.decode()? {
            self.heap = Some(heap);
        }
        Ok(())
    }

    fn finish(self: Box<Self>, _: &Machine, console: Console) -> Result<Outcome> {
        ensure!(!self.rows.is_empty(), "the kernel ran no workload");
        let heap = self.heap.context("the kernel sent no heap statistics")?;

        let cells = |row: &Row| {
            let answer = if row.correct { "correct" } else { "WRONG" };
            [
                row.name.clone(),
                answer.into(),
                row.allocations.to_string(),
                size(row.leaked_bytes),
            ]
        };
        let rows: Vec<_> = self.rows.iter().map(cells).collect();
        console.table(["workload", "answer", "allocations", "leaked"], &rows);
        console.line(&format!(
            "  A heap of {}: {} live at the peak, {} live now, {} of metadata.\n  \
             Its largest free block is {}, and {} requests failed.\n",
            size(heap.total_bytes),
            size(heap.peak_live_bytes),
            size(heap.live_bytes),
            size(heap.metadata_bytes),
            size(heap.largest_free_bytes),
            heap.failures,
        ));

        let wrong = self.rows.iter().filter(|row| !row.correct);
        Ok(Outcome {
            faults: wrong
                .map(|row| format!("{} gave a wrong answer", row.name))
                .collect(),
            json: json!({ "workloads": self.rows, "heap": heap }),
        })
    }
}
