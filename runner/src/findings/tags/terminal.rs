//! The tables, for a terminal.

use std::ops::Range;

use runheap_guest::records::tags::Scale;

use super::tables::{Chunks, Difference, Histograms, Tables};
use crate::base::console::Console;
use crate::base::units::{short_size, size};
use crate::findings::sites::CallSite;

/// The most rows that a table shows. The JSON has them all.
const MAX_ROWS: usize = 24;

impl Tables {
    pub(crate) fn draw(&self, console: Console) {
        self.histograms.iter().for_each(|it| it.draw(console));
        self.heaps.iter().for_each(|it| it.draw(console));
        if let Some(report) = &self.out_of_memory {
            out_of_memory(report, console);
        }
        self.differences.iter().for_each(|it| it.draw(console));
    }
}

impl Histograms {
    pub(super) fn draw(&self, console: Console) {
        let groups = &self.groups[..self.groups.len().min(MAX_ROWS)];
        let slots = Slots::of(self.scale, groups.iter().map(|it| &it.counts[..]));
        let rows = groups.iter().map(|group| {
            [
                label(&group.holder, &group.kind, group.site.as_ref()),
                group.blocks.to_string(),
                size(group.bytes),
                slots.row(&group.counts),
            ]
        });
        let header = [&*self.title, "blocks", "bytes", &slots.header()];
        console.table(header, &rows.collect::<Vec<_>>());
        say_rest(self.groups.len(), console);
        for (bytes, lack) in [
            (self.unattributed_bytes, "owner"),
            (self.siteless_bytes, "call site"),
        ] {
            if bytes > 0 {
                let bytes = size(bytes);
                console.line(&format!(
                    "  {bytes} have no {lack}: give the table more keys."
                ));
            }
        }
    }
}

impl Difference {
    pub(super) fn draw(&self, console: Console) {
        let rows = self.changes.iter().take(MAX_ROWS).map(|change| {
            let sign = if change.bytes < 0 { '-' } else { '+' };
            let site = change.site.as_ref();
            [
                label(&change.origin, &change.kind, site),
                format!("{:+}", change.blocks),
                format!("{sign}{}", size(change.bytes.unsigned_abs())),
                site.map(|it| it.function.clone()).unwrap_or_default(),
            ]
        });
        let header = [&*self.title, "blocks", "bytes", "function"];
        console.table(header, &rows.collect::<Vec<_>>());
        say_rest(self.changes.len(), console);
    }
}

impl Chunks {
    pub(super) fn draw(&self, console: Console) {
        let chunks = &self.chunks[..self.chunks.len().min(MAX_ROWS)];
        let slots = Slots::of(self.scale, chunks.iter().map(|it| &it.counts[..]));
        let rows = chunks.iter().map(|chunk| {
            let at_most = if chunk.partial { "≤ " } else { "" };
            [
                chunk.address.clone(),
                size(chunk.total_bytes),
                format!("{at_most}{}", size(chunk.used_bytes)),
                slots.row(&chunk.counts),
            ]
        });
        let runs = format!("free runs: {}", slots.header());
        let header = [&*self.title, "size", "used", &runs];
        console.table(header, &rows.collect::<Vec<_>>());
        say_rest(self.chunks.len(), console);
    }
}

pub(super) fn out_of_memory(report: &str, console: Console) {
    for line in report.lines() {
        console.line(&format!("  {line}"));
    }
}

fn label(name: &str, kind: &str, site: Option<&CallSite>) -> String {
    let slash = if kind.is_empty() { "" } else { "/" };
    let site = site.map(|site| format!(" at {site}")).unwrap_or_default();
    format!("{name}{slash}{kind}{site}")
}

fn say_rest(rows: usize, console: Console) {
    if rows > MAX_ROWS {
        let rest = rows - MAX_ROWS;
        console.line(&format!("  {rest} more rows are saved by --json."));
    }
}

/// A column for each slot, from the first that any row uses to the last.
struct Slots {
    scale: Scale,
    shown: Range<usize>,
    column: usize,
}

impl Slots {
    fn of<'a>(scale: Scale, rows: impl Iterator<Item = &'a [u64]> + Clone) -> Self {
        let is_used = |&slot: &usize| rows.clone().any(|counts| counts[slot] > 0);
        let mut used = (0..usize::from(scale.width)).filter(is_used);
        let first = used.next().unwrap_or(0);
        let shown = first..used.next_back().unwrap_or(first) + 1;
        let most = rows.flatten().max().unwrap_or(&0);
        Self {
            scale,
            shown,
            column: most.to_string().len().max("<128".len()) + 1,
        }
    }

    /// Each slot is headed by its least size.
    fn header(&self) -> String {
        let start = u64::from(self.scale.start);
        self.line(|slot| match slot {
            0 if self.scale.width == 1 => "all".into(),
            0 => format!("<{}", short_size(start)),
            _ => short_size(start << (slot - 1)),
        })
    }

    fn row(&self, counts: &[u64]) -> String {
        self.line(|slot| match counts[slot] {
            0 => "·".into(),
            count => count.to_string(),
        })
    }

    fn line(&self, cell: impl Fn(usize) -> String) -> String {
        let column = self.column;
        let cells = self.shown.clone().map(cell);
        cells.map(|cell| format!("{cell:>column$}")).collect()
    }
}
