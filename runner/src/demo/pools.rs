//! One structure built and dropped on the heap, and in a pool.

use anyhow::{Context, Result};
use runheap_guest::records::pools::{Build, PoolSite, PoolUse};
use serde::Serialize;
use serde_json::json;

use super::needs::Need;
use super::scene::{Outcome, Scene, View};
use crate::base::console::Console;
use crate::base::units::{millis, size};
use crate::vm::Machine;
use crate::wire::RawRecord;

pub(super) const SCENE: Scene = Scene {
    name: "pools",
    about: "a directory tree built and dropped, on the heap and in a bump pool",
    need: Some(Need::Kernel),
    view: |_, _| Box::<Pools>::default(),
};

#[derive(Default)]
struct Pools {
    /// The answer of the first build, which is the one on the heap.
    expected: Option<u64>,
    builds: Vec<BuildRow>,
    pool: Option<PoolUse>,
    sites: Vec<SiteRow>,
}

#[derive(Serialize)]
struct BuildRow {
    name: String,
    agrees: bool,
    heap_allocations: u64,
    leaked_bytes: u64,
    nanos: u64,
}

#[derive(Serialize)]
struct SiteRow {
    file: String,
    line: u32,
    requests: u64,
    bytes: u64,
}

impl View for Pools {
    fn record(&mut self, record: &RawRecord<'_>) -> Result<()> {
        if let Some(build) = record.decode::<Build<'_>>()? {
            self.builds.push(BuildRow {
                name: build.name.into(),
                agrees: build.answer == *self.expected.get_or_insert(build.answer),
                heap_allocations: build.heap_allocations,
                leaked_bytes: build.leaked_bytes,
                nanos: build.nanos,
            });
        } else if let Some(site) = record.decode::<PoolSite<'_>>()? {
            self.sites.push(SiteRow {
                file: site.file.into(),
                line: site.line,
                requests: site.requests,
                bytes: site.bytes,
            });
        } else if let Some(pool) = record.decode()? {
            self.pool = Some(pool);
        }
        Ok(())
    }

    fn finish(self: Box<Self>, machine: &Machine, console: Console) -> Result<Outcome> {
        let pool = self.pool.context("the kernel sent no pool statistics")?;
        let emulated = machine.is_emulated();

        let cells = |row: &BuildRow| {
            [
                row.name.clone(),
                row.heap_allocations.to_string(),
                millis(row.nanos),
                size(row.leaked_bytes),
            ]
        };
        let rows: Vec<_> = self.builds.iter().map(cells).collect();
        let time = if emulated { "emulated time" } else { "time" };
        console.table(["built in", "heap allocations", time, "leaked"], &rows);
        console.line(&format!(
            "  The pool held {} in {} blocks, of {} in all. Its trace:",
            size(pool.used_bytes),
            pool.blocks,
            size(pool.reserved_bytes),
        ));
        let cells = |row: &SiteRow| {
            let site = format!("{}:{}", row.file, row.line);
            [site, row.requests.to_string(), size(row.bytes)]
        };
        let rows: Vec<_> = self.sites.iter().map(cells).collect();
        console.table(["call site", "requests", "bytes"], &rows);

        let fault = |row: &BuildRow| match (row.agrees, row.leaked_bytes) {
            (true, 0) => None,
            (true, _) => Some(format!("the tree in {} leaked", row.name)),
            (false, _) => Some(format!("the tree in {} is not the heap's", row.name)),
        };
        Ok(Outcome {
            faults: self.builds.iter().filter_map(fault).collect(),
            json: json!({
                "emulated": emulated,
                "builds": self.builds,
                "pool": pool,
                "sites": self.sites,
            }),
        })
    }
}
