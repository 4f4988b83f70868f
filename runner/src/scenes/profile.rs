//! Where the real programs spend their time.

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Outcome, Scene, View};
use crate::console::Console;
use crate::guest::{Guest, RawRecord};
use crate::machine::Machine;
use crate::profile::{Collector, Profile};

pub(super) const SCENE: Scene = Scene {
    name: "profile",
    about: "where the real programs spend their time",
    view: || Box::<Profiled>::default(),
};

#[derive(Default)]
struct Profiled {
    collector: Option<Collector>,
    profile: Option<Profile>,
}

impl View for Profiled {
    fn begin(&mut self, guest: &Guest) {
        self.collector = Some(Collector::new(guest.kernel.path()));
    }

    fn record(&mut self, record: &RawRecord<'_>) -> Result<()> {
        if let Some(collector) = &mut self.collector {
            self.profile = collector.record(record)?.or(self.profile.take());
        }
        Ok(())
    }

    fn finish(self: Box<Self>, machine: &Machine, console: Console) -> Result<Outcome> {
        let profile = self.profile.context("the kernel sent no profile")?;
        let json: Value = profile.publish(machine, console);
        let faults = profile.faults();
        Ok(Outcome { json, faults })
    }
}
