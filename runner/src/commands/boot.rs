//! `runheap boot`, for a kernel that has no tests: shows its output, and the profiles, working sets
//! and tables of tags that it sends.

use anyhow::{Result, ensure};
use serde_json::json;

use super::watch::watch;
use crate::base::console::Console;
use crate::findings::results::Results;
use crate::findings::{profile, tags, working_set};
use crate::vm::Guest;

/// Each writes three files.
const MAX_PROFILES: usize = 100;

pub(super) fn run(
    guest: &Guest,
    command_line: &str,
    console: Console,
    results: &mut Results,
) -> Result<()> {
    results.booting(guest);
    let mut working_sets = working_set::Collector::default();
    let mut profiles = profile::Collector::new(guest.kernel.path());
    let mut tags = tags::Collector::new(guest.kernel.path());
    let result = watch(guest, command_line, console, |record| {
        results.heap_maps.record(record)?;
        tags.record(record, Some(console))?;
        if let Some(working_set) = working_sets.record(record)? {
            working_set.show(console);
        }
        if let Some(profile) = profiles.record(record)? {
            ensure!(
                results.scenes.len() < MAX_PROFILES,
                "the kernel sent more than {MAX_PROFILES} profiles"
            );
            let json = profile.publish(&guest.machine, console);
            results.scenes.insert(profile.name(), json);
            let faults = profile.faults();
            ensure!(faults.is_empty(), "{}", faults.join("; "));
        }
        Ok(())
    });
    if tags.has_heard() {
        results.scenes.insert(tags::KEY.into(), json!(tags.tables));
    }
    if !working_sets.reports.is_empty() {
        let json =
            json!({ "emulated": guest.machine.is_emulated(), "reports": working_sets.reports });
        results.scenes.insert(working_set::KEY.into(), json);
    }
    result
}
