//! A program with a leak and a fragmentation failure, recorded.

use anyhow::{Context, Result};

use super::scene::{Outcome, Scene, View};
use crate::base::console::Console;
use crate::findings::recording::{Collector, KEY};
use crate::vm::{Event, Machine};
use crate::wire::RawRecord;

pub(super) const SCENE: Scene = Scene {
    name: KEY,
    about: "a small heap leaks and fragments; the host finds where, and the size that would work",
    need: None,
    view: |kernel, machine| Box::new(Recording(Collector::new(kernel, machine.board))),
};

struct Recording(Collector);

impl View for Recording {
    fn record(&mut self, _: &RawRecord<'_>) -> Result<()> {
        Ok(())
    }

    fn take(&mut self, event: &Event<'_>) -> Result<()> {
        match event {
            Event::Call(frame, symbols) => self.0.take(frame, symbols),
            _ => Ok(()),
        }
    }

    fn finish(mut self: Box<Self>, _: &Machine, console: Console) -> Result<Outcome> {
        let (_, json) = (self.0.finish(console).pop()).context("the kernel recorded nothing")?;
        let faults = Vec::new();
        Ok(Outcome { json, faults })
    }
}
