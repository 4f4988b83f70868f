//! The machine's physical frames, taken in several ways and all given back.

use anyhow::{Context, Result};
use runheap_guest::records::frames::Step;
use serde::Serialize;
use serde_json::json;

use super::needs::Need;
use super::scene::{Outcome, Scene, View};
use crate::base::console::Console;
use crate::findings::parts::count;
use crate::vm::Machine;
use crate::wire::RawRecord;

pub(super) const SCENE: Scene = Scene {
    name: "frames",
    about: "every frame is taken and freed, and a heap grows from them and gives them back",
    need: Some(Need::Kernel),
    view: |_, _| Box::<Frames>::default(),
};

#[derive(Default)]
struct Frames(Vec<Row>);

#[derive(Serialize)]
struct Row {
    name: String,
    address: Option<String>,
    free_frames: u64,
    free_large_frames: u64,
}

impl View for Frames {
    fn record(&mut self, record: &RawRecord<'_>) -> Result<()> {
        self.0.extend(record.decode()?.map(|step: Step<'_>| Row {
            name: step.name.into(),
            address: step.address.map(|address| format!("{address:#x}")),
            free_frames: step.free_frames,
            free_large_frames: step.free_large_frames,
        }));
        Ok(())
    }

    fn finish(self: Box<Self>, _: &Machine, console: Console) -> Result<Outcome> {
        let ends = self.0.first().zip(self.0.last());
        let (first, last) = ends.context("the kernel sent no steps")?;
        let cells = |row: &Row| {
            let address = row.address.clone().unwrap_or_default();
            [
                row.name.clone(),
                address,
                count(row.free_frames),
                count(row.free_large_frames),
            ]
        };
        console.table(
            ["step", "address", "free frames", "free 2 MiB frames"],
            &self.0.iter().map(cells).collect::<Vec<_>>(),
        );
        let (before, after) = (first.free_frames, last.free_frames);
        let fault = format!("{before} frames were free at the start, and {after} at the end");
        Ok(Outcome {
            json: json!({ "steps": self.0 }),
            faults: Vec::from_iter((before != after).then_some(fault)),
        })
    }
}
