//! `runheap boot`, for a kernel that has no tests: shows its output, and the profiles, working sets
//! and tables of tags that it sends.

use anyhow::{Result, ensure};

use super::{Report, watch};
use crate::console::Console;
use crate::guest::Guest;
use crate::profile::Collector;
use crate::tags;
use crate::working_set;

/// Each writes three files.
const MOST_PROFILES: usize = 100;

pub(super) fn run(
    guest: &Guest,
    command_line: &str,
    console: Console,
    report: &mut Report,
) -> Result<()> {
    report.booting(guest);
    let mut working_sets = working_set::Collector::default();
    let mut collector = Collector::new(guest.kernel.path());
    let mut tags = tags::Collector::new(guest.kernel.path());
    let result = watch(guest, command_line, console, |record| {
        report.heap_maps.record(record)?;
        tags.record(record, Some(console))?;
        if let Some(working_set) = working_sets.record(record)? {
            working_set.show(console);
        }
        if let Some(profile) = collector.record(record)? {
            ensure!(
                report.scenes.len() < MOST_PROFILES,
                "the kernel sent more than {MOST_PROFILES} profiles"
            );
            let json = profile.publish(&guest.machine, console);
            report.scenes.insert(profile.name(), json);
            let faults = profile.faults();
            ensure!(faults.is_empty(), "{}", faults.join("; "));
        }
        Ok(())
    });
    if tags.has_heard() {
        report
            .scenes
            .insert("tags".into(), serde_json::json!(tags.tables));
    }
    if !working_sets.reports.is_empty() {
        let json = serde_json::json!({ "reports": working_sets.reports });
        report.scenes.insert(working_set::NAME.into(), json);
    }
    result
}
