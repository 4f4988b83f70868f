//! A recording's sections of the report.

use anyhow::Result;
use maud::{Markup, html};

use super::KEY;
use super::summary::{Area, Failure, Holder, Holders, Map, Mark, Piece, Summary};
use crate::base::units::{short_size, size};
use crate::findings::parts::{Section, bar, clip, count, figures, first, share, signed};
use crate::findings::saved::Run;

const MAX_RECORDINGS: usize = 20;
const MAX_ROWS: usize = 12;
const MAX_PIECES: usize = 8192;
/// The colours of a map's largest holders. The rest are `m`.
const COLOURS: [&str; 5] = ["b", "d", "v", "x", "s"];
/// The rows that a map of one area is folded into.
const MAP_ROWS: usize = 8;
/// With more pieces than this in a row, their outlines would hide their colours.
const MAX_OUTLINED: usize = 64;
/// The percentage of the timeline that a mark's name needs.
const LABEL_WIDTH: f64 = 8.0;

pub(crate) fn sections(run: &Run<'_>) -> Result<[Option<Section>; 3]> {
    let mut names: Vec<_> = run.scenes.keys().collect();
    names.retain(|name| name.split('-').next() == Some(KEY));
    names.sort_by_key(|name| name.len());
    let mut all = Vec::new();
    for name in names.iter().take(MAX_RECORDINGS) {
        all.extend(run.scene::<Summary>(name)?.map(|summary| (name, summary)));
    }
    let section = |id, title, draw: fn(&Summary) -> Markup| {
        let body = html! {
            @for (name, summary) in &all {
                @let body = draw(summary);
                @if !body.0.is_empty() {
                    @if all.len() > 1 { h3 { (clip(name)) } }
                    @if let Some(caveat) = summary.caveat() { p.caution { "Not exact. " (caveat) } }
                    (body)
                }
            }
        };
        Section::new(id, title, body)
    };
    Ok([
        section("size", "How large the heap must be", overview),
        section("refusals", "Requests that were refused", refusals),
        section("calls", "Who held the heap", holders),
    ])
}

fn overview(summary: &Summary) -> Markup {
    let mut shown = vec![(count(summary.peak_bytes), "bytes at the peak")];
    if let Some(size) = &summary.size {
        shown.push((count(size.smallest_bytes), "the smallest heap"));
        shown.push((count(size.safe_bytes), "a safe size"));
    }
    shown.extend(
        summary
            .heap_bytes
            .map(|it| (count(it), "the heap that it had")),
    );
    shown.push((count(summary.calls), "calls"));
    html! {
        div.card {
            (figures(&shown))
            @if let Some(size) = &summary.size {
                p.note { "For " b { (clip(&size.heap)) } " on " b { (clip(&size.board)) } ". " (size.terms().join(" ")) }
            }
            (timeline(summary))
        }
    }
}

/// The band between the fewest and the most live bytes, with a line at each mark and refusal.
fn timeline(summary: &Summary) -> Markup {
    let (points, each) = (&summary.timeline.points, summary.timeline.calls_per_point);
    let x = |call: u64| share(call, summary.calls);
    let outline = |side: usize| {
        let steps = (1..).zip(points.iter().take(1024)).map(|(number, point)| {
            let y = 100.0 - 0.95 * share(point[side], summary.peak_bytes);
            format!("V{y:.2}H{:.2}", x(each.saturating_mul(number)))
        });
        format!("M0 100{}V100z", steps.collect::<String>())
    };
    let (marks, _) = first(&summary.marks, 100, "marks");
    let ends = marks
        .iter()
        .skip(1)
        .map(|it| it.call)
        .chain([summary.calls]);
    let width = |from: u64, to: u64| format!("width:{:.2}%", x(to.saturating_sub(from)));
    html! {
        svg.live viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label="Live bytes over time" {
            path.s d=(outline(1)) {}
            path.b d=(outline(0)) {}
            @for mark in marks {
                path.gaps d=(format!("M{:.2} 0v100", x(mark.call))) { title { (clip(&mark.name)) } }
            }
            @for failure in summary.failures.iter().take(MAX_ROWS) {
                path.refused d=(format!("M{:.2} 0v100", x(failure.call))) { title { (failure.request()) } }
            }
        }
        @if let Some(start) = marks.first() {
            div.labels {
                div style=(width(0, start.call)) {}
                @for (mark, end) in marks.iter().zip(ends) {
                    span style=(width(mark.call, end)) title=(clip(&mark.name)) {
                        @if x(end.saturating_sub(mark.call)) >= LABEL_WIDTH { (clip(&mark.name)) }
                    }
                }
            }
        }
        p.note {
            "Live bytes from the first call to the last, up to " (size(summary.peak_bytes)) "."
            @if each > 1 { " The light band is their range within each " (count(each)) " calls." }
            @if !marks.is_empty() { " Dashed lines are marks: " (mark_names(marks)) "." }
            @if summary.refusals > 0 { " Red lines are refusals." }
        }
    }
}

/// The names in order, without the middle of a long list.
fn mark_names(marks: &[Mark]) -> String {
    let name = |mark: &Mark| format!("“{}”", clip(&mark.name));
    let mut names: Vec<_> = marks.iter().map(name).collect();
    if names.len() > 6 {
        names.splice(3..names.len() - 2, ["…".into()]);
    }
    names.join(", ")
}

fn refusals(summary: &Summary) -> Markup {
    let (failures, _) = first(&summary.failures, MAX_ROWS, "refusals");
    html! {
        @for it in failures { (failure(it, summary)) }
        @if summary.refusals > failures.len() as u64 {
            p.note { "These are the first of " (count(summary.refusals)) "." }
        }
    }
}

fn failure(failure: &Failure, summary: &Summary) -> Markup {
    let (blockers, _) = first(&failure.blockers, 2 * MAX_ROWS, "blocks");
    let Holders { blocks, bytes, .. } = failure.in_the_way;
    html! {
        div.card {
            h3 { (failure.request()) }
            p { (failure.explanation()) }
            (map(&failure.map, summary))
            @if blocks > blockers.len() as i64 {
                (table(&format!("The least that is in its way, in {} blocks", signed(blocks)), &failure.in_the_way))
            } @else if !blockers.is_empty() {
                p { "The least that is in its way is " (signed(bytes)) " bytes, in " (signed(blocks)) @if blocks == 1 { " block:" } @else { " blocks:" } }
                table {
                    tr { th { "holder" } th { "address" } th.n { "bytes" } th.n { "since call" } }
                    @for it in blockers {
                        tr { (holder(&it.holder)) td { code { (clip(&it.address)) } } td.n { (count(it.bytes)) } td.n { (count(it.call)) } }
                    }
                }
            }
        }
    }
}

fn holders(summary: &Summary) -> Markup {
    let grown = summary
        .marks
        .iter()
        .filter(|mark| !mark.grown.rows.is_empty());
    html! {
        div.card {
            (table(&format!("At the peak, call {}", count(summary.peak_call)), &summary.at_peak))
            @if let Some(it) = &summary.peak_map { (map(it, summary)) }
        }
        div.card { (table("Never freed", &summary.never_freed)) }
        @for mark in grown.rev().take(MAX_ROWS).collect::<Vec<_>>().into_iter().rev() {
            @let since = clip(mark.since.as_deref().unwrap_or_default());
            div.card { (table(&format!("Growth from “{since}” to “{}”", clip(&mark.name)), &mark.grown)) }
        }
        div.card.pair {
            (histogram("Requests by size", "bytes, up to", &summary.sizes))
            (histogram("Freed blocks by lifetime", "calls, up to", &summary.lifetimes))
        }
    }
}

fn holder(holder: &Holder) -> Markup {
    html! { td.name.site title=(holder.function()) { code { (holder.label()) } " " span.note { (holder.function()) } } }
}

fn table(title: &str, holders: &Holders) -> Markup {
    let (rows, more) = first(&holders.rows, MAX_ROWS, "holders");
    let most = rows.iter().map(|row| row.bytes.unsigned_abs()).max();
    html! {
        h3 { (title) ": " (signed(holders.bytes)) " bytes" }
        @if !rows.is_empty() {
            table {
                tr { th { "holder" } th.n { "blocks" } th.n { "bytes" } th {} }
                @for row in rows {
                    tr {
                        (holder(&row.holder))
                        td.n { (signed(row.blocks)) }
                        td.n { (signed(row.bytes)) }
                        td.held { (bar("b", row.bytes.unsigned_abs(), most.unwrap_or(0))) }
                    }
                }
            }
        }
        (more)
    }
}

fn histogram(title: &str, unit: &str, slots: &[u64]) -> Markup {
    let most = slots.iter().copied().max().unwrap_or(0);
    let rows = (0..64).zip(slots).skip_while(|(_, count)| **count == 0);
    html! {
        div {
            h3 { (title) }
            table {
                tr { th.n { (unit) } th.n { "count" } th {} }
                @for (slot, &number) in rows {
                    tr { td.n { (short_size(1 << slot)) } td.n { (count(number)) } td.wide { (bar("b", number, most)) } }
                }
            }
        }
    }
}

/// The colours of a map's largest holders. One that has a colour in the map of the peak keeps it.
fn colours(map: &Map, peak: Option<&Map>) -> Vec<&'static str> {
    let at_peak = |holder: &Holder| {
        let mut coloured = peak?.holders.iter().zip(COLOURS);
        Some(coloured.find(|it| it.0.label() == holder.label())?.1)
    };
    let kept: Vec<_> = (map.holders.iter().take(COLOURS.len()).map(at_peak)).collect();
    let mut spare = COLOURS.into_iter().filter(|&it| !kept.contains(&Some(it)));
    let colour = |kept: &Option<_>| kept.or_else(|| spare.next());
    kept.iter().filter_map(colour).collect()
}

fn map(map: &Map, summary: &Summary) -> Markup {
    let colours = colours(map, summary.peak_map.as_ref());
    let (areas, _) = first(&map.areas, 16, "areas");
    let rows = (MAP_ROWS / areas.len().max(1)).max(1);
    let pieces = || areas.iter().flat_map(|area| &area.pieces);
    html! {
        @for it in areas { (area(it, rows, &map.holders, &colours)) }
        ul.legend {
            @for (colour, holder) in colours.iter().zip(&map.holders) { li { i class=(colour) {} (holder.label()) } }
            @if pieces().any(|it| it.2.is_none_or(|index| index >= COLOURS.len())) { li { i.m {} "others" } }
            @if pieces().any(|it| it.4) { li { i.way {} "in the way" } }
            li { i.unused {} "free" }
        }
    }
}

/// Its bytes run along each of its `rows` in turn.
fn area(area: &Area, rows: usize, holders: &[Holder], colours: &[&str]) -> Markup {
    let draw = |&Piece(offset, len, holder, blocks, is_blocker): &Piece| {
        let [start, end] =
            [offset, offset.saturating_add(len)].map(|it| share(it, area.bytes) * rows as f64);
        let parts = ((start / 100.0) as usize..rows).map(|row| (row, 100.0 * row as f64));
        let parts = parts
            .take_while(|&(_, left)| left < end)
            .map(|(row, left)| {
                let (from, to) = (start.max(left), end.min(left + 100.0));
                format!(
                    "M{:.3} {row}.06h{:.3}v.88H{0:.3}z",
                    from - left,
                    (to - from).max(0.05)
                )
            });
        let colour = holder.and_then(|index| colours.get(index)).unwrap_or(&"m");
        let label = holder
            .and_then(|index| holders.get(index))
            .map(Holder::label);
        html! {
            path class=(if is_blocker { "way" } else { colour }) d=(parts.collect::<String>()) {
                title {
                    @if blocks > 1 { (count(blocks)) " blocks over " }
                    (count(len)) " bytes at +" (count(offset))
                    @if let Some(label) = label { ": " @if blocks > 1 { "chiefly " } (label) }
                }
            }
        }
    };
    let is_crowded = area.pieces.len() > MAX_OUTLINED * rows;
    html! {
        p.note {
            (size(area.bytes)) " from " code { (clip(&area.address)) }
            @if rows > 1 { ", folded into " (rows) " rows" }
        }
        svg.blocks.crowded[is_crowded] viewBox=(format!("0 0 100 {rows}")) height=(18 * rows) preserveAspectRatio="none" role="img" aria-label="The heap's blocks" {
            @for row in 0..rows { rect.unused y=(format!("{row}.06")) width="100" height=".88" {} }
            @for piece in area.pieces.iter().take(MAX_PIECES) { (draw(piece)) }
        }
    }
}
