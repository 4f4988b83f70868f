//! What a scene is.

use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use super::needs::Need;
use crate::base::board::Board;
use crate::base::console::Console;
use crate::vm::{Event, Machine};
use crate::wire::RawRecord;

pub(crate) struct Scene {
    pub(crate) name: &'static str,
    pub(crate) about: &'static str,
    pub(super) need: Option<Need>,
    /// Takes the kernel's file, beside which it may leave its own.
    pub(crate) view: fn(&Path, &Machine) -> Box<dyn View>,
}

impl Scene {
    /// Why the scene cannot run on `board`, if it cannot.
    pub(crate) fn misfit(&self, board: &Board) -> Option<&'static str> {
        let lacking = self.need.filter(|need| !need.is_met_by(board));
        lacking.map(Need::reason)
    }
}

/// Gathers the records of one scene.
pub(crate) trait View {
    /// Takes a record, and ignores one of a kind that it does not know.
    fn record(&mut self, record: &RawRecord<'_>) -> Result<()>;

    /// Takes anything. Most scenes want only records.
    fn take(&mut self, event: &Event<'_>) -> Result<()> {
        match event {
            Event::Record(record) => self.record(record),
            _ => Ok(()),
        }
    }

    /// Prints the results. An error means that records are missing.
    fn finish(self: Box<Self>, machine: &Machine, console: Console) -> Result<Outcome>;
}

pub(crate) struct Outcome {
    /// The scene's entry under `scenes` in the JSON.
    pub(crate) json: Value,
    /// What the results show to be wrong. Any fault fails the run.
    pub(crate) faults: Vec<String>,
}
