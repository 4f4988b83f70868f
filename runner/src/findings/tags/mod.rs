//! The tables that a kernel sends about who holds its memory: gathered, shown and saved.

pub(crate) mod html;
mod tables;
mod terminal;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem;

use anyhow::{Result, ensure};
use runheap_guest::records::tags::{self as wire, Part};

use self::tables::{Change, Chunk, Chunks, Difference, Group, Histograms, Tables};
use super::sites::{CallSite, Sites};
use crate::base::console::Console;
use crate::wire::RawRecord;

/// Name, kind and site. Stacks that meet in one line of the user's are one row.
type Label = (String, String, Option<CallSite>);

/// Their key in the JSON.
pub(crate) const KEY: &str = "tags";

/// The most rows and tables that are kept, in all.
const MAX_PARTS: usize = 100_000;

/// The longest name or title, in bytes, and the longest report.
const LONGEST: (usize, usize) = (256, 4096);

/// Takes records, and shows each table as it ends.
#[derive(Default)]
pub(crate) struct Collector {
    sites: Sites,
    groups: BTreeMap<Label, (u64, u64, wire::Counts)>,
    changes: BTreeMap<Label, (i64, i64)>,
    chunks: Vec<wire::Chunk>,
    parts: usize,
    pub(crate) tables: Tables,
}

impl Collector {
    /// Forgets all but the tables that are whole, as the next record is from another boot.
    pub(crate) fn next_boot(&mut self) {
        *self = Self {
            parts: self.parts,
            tables: mem::take(&mut self.tables),
            ..Self::default()
        };
    }

    /// Whether the kernel has sent anything about tags.
    pub(crate) fn has_heard(&self) -> bool {
        self.parts > 0
    }

    /// Takes a record, if it is about tags. A table that it ends is shown on `console`, if given.
    pub(crate) fn record(
        &mut self,
        record: &RawRecord<'_>,
        console: Option<Console>,
    ) -> Result<()> {
        let Some(part) = record.decode::<Part<'_>>()? else {
            return Ok(());
        };
        self.parts += 1;
        ensure!(
            self.parts <= MAX_PARTS,
            "the kernel sent more than {MAX_PARTS} rows about tags"
        );
        let show = |draw: &dyn Fn(Console)| console.map_or((), draw);
        match part {
            Part::Group(group) => {
                let label = self.label(group.holder, group.kind, &group.frames, record)?;
                let (blocks, bytes, counts) = self.groups.entry(label).or_default();
                let sums = [blocks, bytes].into_iter().chain(counts);
                for (sum, more) in sums.zip([group.blocks, group.bytes].iter().chain(&group.counts))
                {
                    *sum = sum.saturating_add(*more);
                }
            }
            Part::Change(change) => {
                let label = self.label(change.origin, change.kind, &change.frames, record)?;
                let (blocks, bytes) = self.changes.entry(label).or_default();
                *blocks = blocks.saturating_add(change.blocks);
                *bytes = bytes.saturating_add(change.bytes);
            }
            Part::Chunk(chunk) => self.chunks.push(chunk),
            Part::Histograms {
                title,
                scale,
                unattributed_blocks,
                unattributed_bytes,
                siteless_bytes,
            } => {
                let table = Histograms {
                    title: text(title, LONGEST.0)?,
                    scale,
                    unattributed_bytes,
                    unattributed_blocks,
                    siteless_bytes,
                    groups: self.take_groups(width(scale)?),
                };
                show(&|console| table.draw(console));
                self.tables.histograms.push(table);
            }
            Part::Changes { title } => {
                let table = Difference {
                    title: text(title, LONGEST.0)?,
                    changes: self.take_changes(),
                };
                show(&|console| table.draw(console));
                self.tables.differences.push(table);
            }
            Part::Chunks { title, scale } => {
                let table = Chunks {
                    title: text(title, LONGEST.0)?,
                    scale,
                    chunks: self.take_chunks(width(scale)?),
                };
                show(&|console| table.draw(console));
                self.tables.heaps.push(table);
            }
            Part::OutOfMemory(report) => {
                self.tables.out_of_memory = Some(text(report, LONGEST.1)?);
                show(&|console| terminal::out_of_memory(report, console));
            }
        }
        Ok(())
    }

    fn label(
        &mut self,
        name: &str,
        kind: &str,
        frames: &[u64],
        record: &RawRecord<'_>,
    ) -> Result<Label> {
        let site = self.sites.choose(frames, record.symbols);
        Ok((text(name, LONGEST.0)?, text(kind, LONGEST.0)?, site))
    }

    fn take_groups(&mut self, width: usize) -> Vec<Group> {
        let rows = mem::take(&mut self.groups).into_iter();
        let mut groups: Vec<_> = rows
            .map(|((holder, kind, site), (blocks, bytes, counts))| Group {
                holder,
                kind,
                site,
                blocks,
                bytes,
                counts: counts[..width].into(),
            })
            .collect();
        groups.sort_by_key(|group| Reverse(group.bytes));
        groups
    }

    fn take_changes(&mut self) -> Vec<Change> {
        let rows = mem::take(&mut self.changes).into_iter();
        let mut changes: Vec<_> = rows
            .filter(|(_, change)| *change != (0, 0))
            .map(|((origin, kind, site), (blocks, bytes))| Change {
                origin,
                kind,
                site,
                blocks,
                bytes,
            })
            .collect();
        changes.sort_by_key(|change| Reverse(change.bytes));
        changes
    }

    fn take_chunks(&mut self, width: usize) -> Vec<Chunk> {
        let row = |chunk: wire::Chunk| Chunk {
            address: format!("{:#x}", chunk.start),
            total_bytes: chunk.total_bytes,
            used_bytes: chunk.used_bytes,
            free_bytes: chunk.free_bytes,
            largest_free_bytes: chunk.largest_free_bytes,
            partial: chunk.is_partial,
            counts: chunk.counts[..width].into(),
        };
        self.chunks.drain(..).map(row).collect()
    }
}

fn text(text: &str, longest: usize) -> Result<String> {
    ensure!(
        text.len() <= longest,
        "the kernel sent a tag's text of more than {longest} bytes"
    );
    Ok(text.into())
}

fn width(scale: wire::Scale) -> Result<usize> {
    let wire::Scale { start, width } = scale;
    ensure!(
        start > 0 && (1..=32).contains(&width),
        "the kernel sent a histogram of {width} slots from {start} bytes"
    );
    Ok(width.into())
}
