//! Who holds the memory, what grew, and the lengths of the free runs.

use std::ops::Range;

use anyhow::Result;
use maud::{Markup, html};
use serde::Deserialize;

use super::KEY;
use crate::base::console::inert;
use crate::base::units::{short_size, size};
use crate::findings::parts::{Section, Text, bar, count, first, share};
use crate::findings::saved::Run;

const MAX_TABLES: usize = 50;
const MAX_ROWS: usize = 100;
const MAX_SLOTS: usize = 32;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tables {
    histograms: Vec<Histograms>,
    differences: Vec<Difference>,
    heaps: Vec<Chunks>,
    out_of_memory: Option<String>,
}

#[derive(Deserialize)]
struct Histograms {
    title: Text,
    start: u32,
    unattributed_bytes: u64,
    groups: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    holder: Text,
    kind: Text,
    site: Option<Site>,
    blocks: u64,
    bytes: u64,
    counts: Vec<u64>,
}

#[derive(Deserialize)]
struct Site {
    function: Text,
    file: Option<Text>,
    line: Option<u32>,
}

#[derive(Deserialize)]
struct Difference {
    title: Text,
    changes: Vec<Change>,
}

#[derive(Deserialize)]
struct Change {
    origin: Text,
    kind: Text,
    site: Option<Site>,
    blocks: i64,
    bytes: i64,
}

#[derive(Deserialize)]
struct Chunks {
    title: Text,
    start: u32,
    chunks: Vec<Chunk>,
}

#[derive(Deserialize)]
struct Chunk {
    address: Text,
    total_bytes: u64,
    free_bytes: u64,
    largest_free_bytes: u64,
    partial: bool,
    counts: Vec<u64>,
}

/// The columns of a table of histograms: from the first slot that any row uses, to the last.
struct Slots {
    start: u64,
    width: usize,
    used: Range<usize>,
}

impl Slots {
    fn new<'a>(start: u32, rows: impl Iterator<Item = &'a Vec<u64>> + Clone) -> Self {
        let width = rows.clone().map(Vec::len).max().unwrap_or(0).min(MAX_SLOTS);
        let is_used = |slot: &usize| rows.clone().any(|row| row.get(*slot) > Some(&0));
        let (low, high) = ((0..width).find(is_used), (0..width).rfind(is_used));
        Self {
            start: start.into(),
            width,
            used: low.zip(high).map_or(0..0, |(low, high)| low..high + 1),
        }
    }

    /// The least size that counts in `slot`.
    fn least(&self, slot: usize) -> u64 {
        slot.checked_sub(1).map_or(0, |shift| self.start << shift)
    }

    fn heads(&self) -> Markup {
        html! { @for slot in self.used.clone() {
            th.slot {
                @match slot {
                    0 if self.width > 1 => { "<" (short_size(self.start)) }
                    _ => { (short_size(self.least(slot))) @if slot + 1 == self.width { "+" } }
                }
            }
        } }
    }

    /// A column for each slot, as high as its share of the row's greatest.
    fn cells(&self, counts: &[u64]) -> Markup {
        let most = counts.iter().copied().max().unwrap_or(0);
        html! { @for slot in self.used.clone() {
            @let number = counts.get(slot).copied().unwrap_or(0);
            td.slot { @if number > 0 {
                span { (count(number)) }
                i.b style=(format!("height:{:.0}px", 1.0 + share(number, most) / 4.0)) {}
            } }
        } }
    }
}

fn holder(name: &Text, kind: &Text, site: Option<&Site>) -> Markup {
    html! { td.name {
        b { (name) } " " span.note { (kind) }
        @if let Some(site) = site {
            div { code title=(site.function) {
                @match site.file.as_ref().zip(site.line) {
                    Some((file, line)) => { (file) ":" (line) }
                    None => (site.function),
                }
            } }
        }
    } }
}

pub(crate) fn sections(run: &Run<'_>) -> Result<[Option<Section>; 2]> {
    let tables: Option<Tables> = run.scene(KEY)?;
    Ok([holders, free_runs].map(|draw| tables.as_ref().and_then(draw)))
}

fn holders(tables: &Tables) -> Option<Section> {
    let (tables_shown, more_tables) = first(&tables.histograms, MAX_TABLES, "tables");
    let (differences, more_differences) = first(&tables.differences, MAX_TABLES, "differences");
    let body = html! {
        @if !tables_shown.is_empty() {
            p.note {
                "Live blocks by holder and by size. A column counts those from its size in bytes "
                "up to the next, and each row has its own scale."
            }
        }
        @for table in tables_shown { (histograms(table)) }
        (more_tables)
        @for table in differences { (difference(table)) }
        (more_differences)
        @if let Some(report) = &tables.out_of_memory {
            div.card { h3 { "A request that failed" } pre { (inert(report)) } }
        }
    };
    Section::new("tags", "Tags", body)
}

fn histograms(table: &Histograms) -> Markup {
    let (groups, more) = first(&table.groups, MAX_ROWS, "rows");
    let slots = Slots::new(table.start, groups.iter().map(|group| &group.counts));
    let most = groups.iter().map(|group| group.bytes).max().unwrap_or(0);
    html! { div.card {
        h3 { (table.title) }
        table {
            tr { th { "holder" } th.n { "blocks" } th.n { "held" } th.held {} (slots.heads()) }
            @for group in groups {
                tr {
                    (holder(&group.holder, &group.kind, group.site.as_ref()))
                    td.n { (count(group.blocks)) }
                    td.n { (size(group.bytes)) }
                    td { (bar("s", group.bytes, most)) }
                    (slots.cells(&group.counts))
                }
            }
        }
        (more)
        @if table.unattributed_bytes > 0 {
            p.caution { (size(table.unattributed_bytes)) " have no row: the table of tags was full." }
        }
    } }
}

fn difference(table: &Difference) -> Markup {
    let (changes, more) = first(&table.changes, MAX_ROWS, "rows");
    let most = changes.iter().map(|it| it.bytes.unsigned_abs()).max();
    let signed = |change: i64, show: fn(u64) -> String| {
        let sign = ["−", "", "+"][(change.signum() + 1) as usize];
        format!("{sign}{}", show(change.unsigned_abs()))
    };
    html! { div.card {
        h3 { (table.title) }
        @if let Some(most) = most { table {
            tr { th { "origin" } th.n { "blocks" } th.n { "growth" } th.wide {} }
            @for change in changes {
                @let class = if change.bytes > 0 { "d" } else { "m" };
                tr {
                    (holder(&change.origin, &change.kind, change.site.as_ref()))
                    td.n { (signed(change.blocks, count)) }
                    td.n { (signed(change.bytes, size)) }
                    td { (bar(class, change.bytes.unsigned_abs(), most)) }
                }
            }
        } } @else { p.note { "Nothing changed." } }
        (more)
    } }
}

fn free_runs(tables: &Tables) -> Option<Section> {
    let (heaps, more) = first(&tables.heaps, MAX_TABLES, "tables");
    let body = html! {
        @if !heaps.is_empty() {
            p.note {
                "Each chunk's free runs, by length in bytes. Many short ones and no long one mean "
                "that it is fragmented."
            }
        }
        @for heap in heaps { (chunks(heap)) }
        (more)
    };
    Section::new("free-runs", "Free runs", body)
}

fn chunks(table: &Chunks) -> Markup {
    let (chunks, more) = first(&table.chunks, MAX_ROWS, "chunks");
    let slots = Slots::new(table.start, chunks.iter().map(|chunk| &chunk.counts));
    html! { div.card {
        h3 { (table.title) }
        table {
            tr {
                th { "chunk" } th.n { "size" } th.n { "free" } th.n { "longest" } (slots.heads())
            }
            @for chunk in chunks {
                tr {
                    td { code { (chunk.address) } @if chunk.partial { div.note { "seen in part" } } }
                    td.n { (size(chunk.total_bytes)) }
                    td.n { (size(chunk.free_bytes)) }
                    td.n { (size(chunk.largest_free_bytes)) }
                    (slots.cells(&chunk.counts))
                }
            }
        }
        (more)
    } }
}
