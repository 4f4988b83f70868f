//! The map of a heap: all its snapshots side by side, and one of them page by page.
//!
//! Both pictures are measured in pages. Addresses that no snapshot has touched take no room.

use std::fmt::Write;
use std::ops::Range;

use maud::{Markup, html};
use runheap_guest::records::heap_map::{PAGE_BYTES, State};

use super::{HeapMap, Snapshot, letter};
use crate::base::units::size;
use crate::findings::parts::{Section, clip, count, first, share, sum};

const MAX_HEAPS: usize = 20;
/// With more pages to a row than this, lines between them would hide them.
const MAX_RULED_COLUMNS: u64 = 100;

/// Each state's name and meaning, in the legend's order.
const STATES: [(State, &str, &str); 8] = [
    (
        State::Blocks,
        "blocks",
        "Holds some part of a block, live or cached",
    ),
    (State::Slab, "slabs", "Part of a slab of small blocks"),
    (
        State::Free,
        "free",
        "Wholly free, and neither dirty nor volatile",
    ),
    (
        State::Dirty,
        "dirty",
        "Free, and still has the memory that it used",
    ),
    (
        State::Volatile,
        "volatile",
        "Free, and the platform may take its memory",
    ),
    (State::Metadata, "metadata", "The heap's own maps"),
    (
        State::Unknown,
        "unknown",
        "The heap had too many free runs to tell",
    ),
    (State::Untouched, "untouched", "Never used"),
];

/// The numbers of the pages of each stretch.
fn stretches(snapshot: &Snapshot) -> impl Iterator<Item = (State, Range<u64>)> {
    snapshot.areas.iter().flat_map(|area| {
        let stretches = area.stretches.iter();
        stretches.scan(area.first_page, |next, &(state, pages)| {
            let start = *next;
            *next += u64::from(pages);
            Some((state, start..*next))
        })
    })
}

fn touched(snapshot: &Snapshot) -> impl Iterator<Item = (State, Range<u64>)> {
    stretches(snapshot).filter(|(state, _)| *state != State::Untouched)
}

fn pages_in(snapshot: &Snapshot, wanted: &[State]) -> u64 {
    let stretches = stretches(snapshot).filter(|(state, _)| wanted.contains(state));
    sum(stretches.map(|(_, pages)| pages.end - pages.start))
}

/// The pages that any snapshot has touched, with the gaps between them closed.
struct Axis {
    /// Pages that lie end to end, and the place of the first. They are sorted and apart.
    pieces: Vec<(Range<u64>, u64)>,
    len: u64,
}

impl Axis {
    fn new(snapshots: &[Snapshot]) -> Self {
        let mut ranges: Vec<_> = snapshots.iter().flat_map(touched).map(|it| it.1).collect();
        ranges.sort_by_key(|range| range.start);
        let (mut pieces, mut len) = (Vec::<(Range<u64>, u64)>::new(), 0);
        for range in ranges {
            match pieces.last_mut() {
                Some((last, _)) if range.start <= last.end => {
                    len += range.end.saturating_sub(last.end);
                    last.end = last.end.max(range.end);
                }
                _ => {
                    pieces.push((range.clone(), len));
                    len += range.end - range.start;
                }
            }
        }
        Self { pieces, len }
    }

    /// The places of the pages of a touched stretch.
    fn place(&self, pages: Range<u64>) -> Range<u64> {
        let index = self.pieces.partition_point(|it| it.0.end <= pages.start);
        let (piece, place) = &self.pieces[index];
        place + (pages.start - piece.start)..place + (pages.end - piece.start)
    }

    /// A path for each state. `trace` adds the outline of the stretch at the given places.
    fn paths(&self, snapshot: &Snapshot, trace: impl Fn(&mut String, Range<u64>)) -> Markup {
        html! { @for (wanted, ..) in STATES {
            @let path = touched(snapshot).filter(|it| it.0 == wanted).fold(
                String::new(),
                |mut path, (_, pages)| {
                    trace(&mut path, self.place(pages));
                    path
                },
            );
            @if !path.is_empty() { path class=(letter(wanted)) d=(path) {} }
        } }
    }
}

fn rectangle(path: &mut String, x: u64, y: u64, width: u64, height: u64) {
    if width > 0 && height > 0 {
        let _ = write!(path, "M{x} {y}h{width}v{height}h-{width}z");
    }
}

/// Outlines `places` in rows of `columns`, as lines of text are selected.
fn wrapped(path: &mut String, places: Range<u64>, columns: u64) {
    let (top, left) = (places.start / columns, places.start % columns);
    let (bottom, right) = (places.end / columns, places.end % columns);
    if top == bottom {
        return rectangle(path, left, top, right - left, 1);
    }
    rectangle(path, left, top, columns - left, 1);
    rectangle(path, 0, top + 1, columns, bottom - top - 1);
    rectangle(path, 0, bottom, right, 1);
}

pub(crate) fn section(maps: &[HeapMap]) -> Option<Section> {
    let (maps, more) = first(maps, MAX_HEAPS, "heaps");
    let body = html! { @for map in maps { @if let Some(map) = draw(map) { (map) } } (more) };
    Section::new("heap-map", "Heap map", body)
}

fn draw(map: &HeapMap) -> Option<Markup> {
    let (snapshots, axis) = (&map.snapshots, Axis::new(&map.snapshots));
    let lowest = axis.pieces.first()?.0.start * PAGE_BYTES;
    let in_use = |index: &usize| pages_in(&snapshots[*index], &[State::Blocks, State::Slab]);
    let fullest = (0..snapshots.len()).rev().max_by_key(in_use)?;
    let columns = (axis.len * 3 / 2).isqrt().next_multiple_of(8);
    let rows = axis.len.div_ceil(columns);
    let pieces = axis.pieces.iter();
    let pieces: Vec<_> = pieces
        .map(|(it, at)| format!("{at}:{}", it.start))
        .collect();

    Some(
        html! { div.card.map data-pieces=(pieces.join(" ")) data-pages=(axis.len) {
            h3 { (clip(&map.heap)) }
            div.over-time {
                p.note { "Over time, from left to right. Addresses run down from " (format!("{lowest:#x}")) "." }
                (timeline(snapshots, &axis, fullest))
            }
            @for (index, snapshot) in snapshots.iter().enumerate() {
                div.snapshot hidden[index != fullest] {
                    p.note {
                        b { (clip(&snapshot.label)) } ", snapshot " (index + 1) " of " (snapshots.len())
                        output {}
                    }
                    svg.pages viewBox={ "0 0 " (columns) " " (rows) } preserveAspectRatio="none"
                        role="img" aria-label="The state of each page"
                    {
                        path.u d=({
                            let mut all = String::new();
                            wrapped(&mut all, 0..axis.len, columns);
                            all
                        }) {}
                        (axis.paths(snapshot, |path, places| wrapped(path, places, columns)))
                        @if columns <= MAX_RULED_COLUMNS { path.rules d=(rules(columns, rows)) {} }
                    }
                    (legend(snapshot))
                }
            }
            p.note.foot {
                (count(axis.len)) " pages of " (size(PAGE_BYTES)) ", " (count(columns)) " to a row. "
                @if axis.pieces.len() > 1 { "A dashed line is a gap. " }
                "Pages that stay untouched are left out."
            }
        } },
    )
}

fn timeline(snapshots: &[Snapshot], axis: &Axis, chosen: usize) -> Markup {
    let (width, height) = (snapshots.len() as u64, axis.len);
    let gaps = axis.pieces.iter().skip(1);
    let gaps: String = gaps.map(|(_, at)| format!("M0 {at}h{width}")).collect();
    html! {
        svg.timeline viewBox={ "0 0 " (width) " " (height) } preserveAspectRatio="none"
            role="img" aria-label="The state of the pages in each snapshot"
        {
            rect.u width=(width) height=(height) {}
            @for (snapshot, x) in snapshots.iter().zip(0..) {
                (axis.paths(snapshot, |path, at| rectangle(path, x, at.start, 1, at.end - at.start)))
            }
            path.gaps d=(gaps) {}
            rect.cursor x=(chosen) width="1" height=(height) {}
        }
        div.labels { @for alike in snapshots.chunk_by(|a, b| a.label == b.label) {
            @let label = clip(&alike[0].label);
            span style=(format!("width:{:.3}%", share(alike.len() as u64, width))) title=(label) {
                (label)
            }
        } }
        input type="range" min="0" max=(width - 1) value=(chosen) aria-label="Snapshot" hidden;
    }
}

fn rules(columns: u64, rows: u64) -> String {
    let down = (1..columns).map(|x| format!("M{x} 0v{rows}"));
    let across = (1..rows).map(|y| format!("M0 {y}h{columns}"));
    down.chain(across).collect()
}

fn legend(snapshot: &Snapshot) -> Markup {
    html! { ul.legend { @for (state, name, meaning) in STATES {
        @let pages = pages_in(snapshot, &[state]);
        @if pages > 0 {
            li title=(meaning) {
                i class=(letter(state)) {} (name) " " b { (size(pages.saturating_mul(PAGE_BYTES))) }
            }
        }
    } } }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_pages_that_some_snapshot_touches_take_room() {
        let snapshots = ["2b 100u 1m", "1f 3s 98u 1m"]
            .map(|pages| json!({"label": "", "areas": [{"address": "0x10000", "pages": pages}]}))
            .map(|snapshot| serde_json::from_value(snapshot).unwrap());
        let axis = Axis::new(&snapshots);
        assert_eq!(axis.pieces, [(16..20, 0), (118..119, 4)]);
        assert_eq!(
            (axis.len, axis.place(17..20), axis.place(118..119)),
            (5, 1..4, 4..5)
        );
    }

    #[test]
    fn a_stretch_wraps_from_row_to_row() {
        let mut path = String::new();
        wrapped(&mut path, 6..27, 8);
        assert_eq!(path, "M6 0h2v1h-2zM0 1h8v2h-8zM0 3h3v1h-3z");
    }
}
