//! Who holds the memory, and which line leaks it.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::needs::Need;
use super::scene::{Outcome, Scene, View};
use crate::base::console::Console;
use crate::base::units::size;
use crate::findings::tags::{Collector, KEY};
use crate::vm::Machine;
use crate::wire::RawRecord;

pub(super) const SCENE: Scene = Scene {
    name: KEY,
    about: "who holds the memory, and which line leaks it",
    need: Some(Need::Kernel),
    view: |_, _| Box::new(Tags(Collector::default())),
};

struct Tags(Collector);

impl View for Tags {
    fn record(&mut self, record: &RawRecord<'_>) -> Result<()> {
        self.0.record(record, None)
    }

    fn finish(self: Box<Self>, _: &Machine, console: Console) -> Result<Outcome> {
        let tables = self.0.tables;
        ensure!(
            !tables.histograms.is_empty(),
            "the kernel sent no histograms"
        );
        let difference = tables.differences.first();
        let changes = &difference.context("the kernel sent no snapshots")?.changes;
        tables.draw(console);

        let mut faults = Vec::new();
        let leak = changes.first().filter(|change| change.bytes > 0);
        match leak.and_then(|leak| Some((leak, leak.site.as_ref()?))) {
            Some((leak, site)) if site.line.is_some() => console.line(&format!(
                "  The leak is {}'s, at {site}: {} in {} blocks.\n",
                leak.origin,
                size(leak.bytes.unsigned_abs()),
                leak.blocks,
            )),
            _ => faults.push("the snapshots did not lead to the leak's line".into()),
        }
        if tables.histograms.iter().any(|it| it.unattributed_bytes > 0) {
            faults.push("the table of tags was full".into());
        }
        let mut json = json!(tables);
        json["leak"] = json!(leak);
        Ok(Outcome { json, faults })
    }
}
