//! Where the real programs spend their time.

use anyhow::{Context, Result};

use super::needs::Need;
use super::scene::{Outcome, Scene, View};
use crate::base::console::Console;
use crate::findings::profile::{Collector, KEY, Profile};
use crate::vm::Machine;
use crate::wire::RawRecord;

pub(super) const SCENE: Scene = Scene {
    name: KEY,
    about: "where the real programs spend their time",
    need: Some(Need::Counters),
    view: |kernel, _| {
        Box::new(Profiled {
            collector: Collector::new(kernel),
            profile: None,
        })
    },
};

struct Profiled {
    collector: Collector,
    profile: Option<Profile>,
}

impl View for Profiled {
    fn record(&mut self, record: &RawRecord<'_>) -> Result<()> {
        self.profile = self.collector.record(record)?.or(self.profile.take());
        Ok(())
    }

    fn finish(self: Box<Self>, machine: &Machine, console: Console) -> Result<Outcome> {
        let profile = self.profile.context("the kernel sent no profile")?;
        let json = profile.publish(machine, console);
        let faults = profile.faults();
        Ok(Outcome { json, faults })
    }
}
