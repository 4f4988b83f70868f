//! Every CPU on one heap, from ordinary code and from interrupts.

use anyhow::{Context, Result};
use runheap_guest::records::smp::{Audit, CpuWork};
use serde_json::json;

use super::needs::Need;
use super::scene::{Outcome, Scene, View};
use crate::base::console::Console;
use crate::vm::Machine;
use crate::wire::RawRecord;

pub(super) const SCENE: Scene = Scene {
    name: "smp",
    about: "all CPUs allocate, free each other's blocks, and allocate in interrupts",
    need: Some(Need::SeveralCpus),
    view: |_, _| Box::<Smp>::default(),
};

#[derive(Default)]
struct Smp {
    cpus: Vec<CpuWork>,
    audit: Option<Audit>,
}

impl View for Smp {
    fn record(&mut self, record: &RawRecord<'_>) -> Result<()> {
        self.cpus.extend(record.decode::<CpuWork>()?);
        if let Some(audit) = record.decode::<Audit>()? {
            self.audit = Some(audit);
        }
        Ok(())
    }

    fn finish(self: Box<Self>, _: &Machine, console: Console) -> Result<Outcome> {
        let audit = self.audit.context("the kernel sent no audit")?;
        let cells = |work: &CpuWork| {
            [
                work.id.into(),
                work.operations,
                work.foreign_frees,
                work.interrupt_allocations,
            ]
            .map(|number| number.to_string())
        };
        console.table(
            [
                "CPU",
                "operations",
                "frees of others' blocks",
                "allocations in interrupts",
            ],
            &self.cpus.iter().map(cells).collect::<Vec<_>>(),
        );
        console.line(&format!(
            "  {} of {} possible CPUs online. The heap passed its audit.",
            self.cpus.len(),
            audit.possible_cpus
        ));
        console.line("");

        let faults = [
            (audit.damaged_blocks, "blocks were damaged"),
            (audit.leaked_bytes, "bytes were leaked"),
        ];
        let total =
            |count: fn(&CpuWork) -> u64| self.cpus.iter().map(count).fold(0, u64::saturating_add);
        Ok(Outcome {
            json: json!({
                "online_cpus": self.cpus.len(),
                "possible_cpus": audit.possible_cpus,
                "operations": total(|work| work.operations),
                "interrupt_allocations": total(|work| work.interrupt_allocations),
                "foreign_frees": total(|work| work.foreign_frees),
                "damaged_blocks": audit.damaged_blocks,
                "leaked_bytes": audit.leaked_bytes,
                "cpus": self.cpus,
            }),
            faults: faults
                .iter()
                .filter(|(count, _)| *count > 0)
                .map(|(count, what)| format!("{count} {what}"))
                .collect(),
        })
    }
}
