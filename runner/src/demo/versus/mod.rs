//! The same programs on runheap and on linked_list_allocator.

pub(super) mod html;

use anyhow::{Result, ensure};
use runheap_guest::records::versus::Comparison;
use serde::Serialize;
use serde_json::json;

use super::needs::Need;
use super::scene::{Outcome, Scene, View};
use crate::base::console::Console;
use crate::base::units::millis;
use crate::vm::Machine;
use crate::wire::RawRecord;

pub(super) const SCENE: Scene = Scene {
    name: "versus",
    about: "the same programs on runheap and on linked_list_allocator",
    need: Some(Need::CompareAndSwap),
    view: |_, _| Box::<Versus>::default(),
};

#[derive(Default)]
struct Versus {
    rows: Vec<Row>,
    rounds: u32,
}

#[derive(Serialize)]
struct Row {
    name: String,
    runheap_nanos: u64,
    linked_list_allocator_nanos: u64,
}

impl View for Versus {
    fn record(&mut self, record: &RawRecord<'_>) -> Result<()> {
        if let Some(comparison) = record.decode::<Comparison<'_>>()? {
            self.rounds = comparison.rounds;
            self.rows.push(Row {
                name: comparison.name.into(),
                runheap_nanos: comparison.runheap_nanos,
                linked_list_allocator_nanos: comparison.linked_list_allocator_nanos,
            });
        }
        Ok(())
    }

    fn finish(self: Box<Self>, machine: &Machine, console: Console) -> Result<Outcome> {
        ensure!(!self.rows.is_empty(), "the kernel timed no workload");

        let cells = |row: &Row| {
            let (ours, theirs) = (row.runheap_nanos, row.linked_list_allocator_nanos);
            let ratio = format!("{:.1}x", theirs as f64 / ours as f64);
            [row.name.clone(), millis(ours), millis(theirs), ratio]
        };
        let rows: Vec<_> = self.rows.iter().map(cells).collect();
        console.table(
            ["workload", "runheap", "linked_list_allocator", "speed-up"],
            &rows,
        );

        console.line(&format!(
            "  Times of whole programs, the best of {} rounds.",
            self.rounds
        ));
        console.line(if Need::SeveralCpus.is_met_by(machine.board) {
            "  runheap is an SmpHeap: it masks interrupts, and locks only on a cache miss."
        } else {
            "  runheap is a FirmwareHeap: each call is a critical section, which masks interrupts."
        });
        console.line("  linked_list_allocator takes a spin lock, and does not mask interrupts.");
        let emulated = machine.is_emulated();
        if emulated {
            console.line(
                "  These times are emulated. For real ones, use `--accel kvm` or `cargo bench`.",
            );
        }
        console.line("");

        Ok(Outcome {
            json: json!({ "emulated": emulated, "rounds": self.rounds, "workloads": self.rows }),
            faults: Vec::new(),
        })
    }
}
