//! All that a kernel of anyone's may send: shown as it comes, and kept for the saved run.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;

use super::profile::Profile;
use super::results::Results;
use super::{profile, recording, tags, working_set};
use crate::base::console::Console;
use crate::vm::{Event, Machine};
use crate::wire::RawRecord;

/// Each writes three files.
const MAX_PROFILES: usize = 100;

/// Its findings are in the results once it is dropped.
pub(crate) struct Collector<'a> {
    machine: &'a Machine,
    console: Console,
    pub(crate) results: &'a mut Results,
    working_sets: working_set::Collector,
    profiles: profile::Collector,
    tags: tags::Collector,
    recordings: recording::Collector,
}

impl<'a> Collector<'a> {
    /// Files are left beside `kernel`, under its name.
    pub(crate) fn new(
        kernel: &Path,
        machine: &'a Machine,
        console: Console,
        results: &'a mut Results,
    ) -> Self {
        results.booting(kernel, machine);
        Self {
            machine,
            console,
            results,
            working_sets: working_set::Collector::default(),
            profiles: profile::Collector::new(kernel),
            tags: tags::Collector::default(),
            recordings: recording::Collector::new(kernel, machine.board),
        }
    }

    /// What follows is from another boot of the same kernel.
    pub(crate) fn next_boot(&mut self) {
        self.results.heap_maps.next_boot();
        self.working_sets.next_boot();
        self.profiles.next_boot();
        self.tags.next_boot();
        self.recordings.next_boot();
    }

    /// Takes anything, and ignores what is no finding.
    pub(crate) fn take(&mut self, event: Event<'_>) -> Result<()> {
        match event {
            Event::Record(record) => self.record(&record),
            Event::Call(frame, symbols) => self.recordings.take(frame, symbols),
            Event::Samples(samples, symbols) => {
                let profile = self.profiles.sampled(samples, symbols);
                self.publish(&profile)
            }
            Event::Text(_) | Event::Log(_) => Ok(()),
        }
    }

    fn record(&mut self, record: &RawRecord<'_>) -> Result<()> {
        self.results.heap_maps.record(record)?;
        self.tags.record(record, Some(self.console))?;
        if let Some(working_set) = self.working_sets.record(record)? {
            working_set.show(self.console);
        }
        let profile = self.profiles.record(record)?;
        profile.map_or(Ok(()), |profile| self.publish(&profile))
    }

    fn publish(&mut self, profile: &Profile) -> Result<()> {
        ensure!(
            self.results.scenes.len() < MAX_PROFILES,
            "the kernel sent more than {MAX_PROFILES} profiles"
        );
        let json = profile.publish(self.machine, self.console);
        self.results.scenes.insert(profile.name(), json);
        let faults = profile.faults();
        ensure!(faults.is_empty(), "{}", faults.join("; "));
        Ok(())
    }
}

impl Drop for Collector<'_> {
    fn drop(&mut self) {
        let (scenes, reports) = (&mut self.results.scenes, &self.working_sets.reports);
        scenes.extend(self.recordings.finish(self.console));
        if self.tags.has_heard() {
            scenes.insert(tags::KEY.into(), json!(self.tags.tables));
        }
        if !reports.is_empty() {
            let json = json!({ "emulated": self.machine.is_emulated(), "reports": reports });
            scenes.insert(working_set::KEY.into(), json);
        }
    }
}
