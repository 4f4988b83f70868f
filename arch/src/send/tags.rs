//! Sends the runner what tags have found. It draws the tables, gives each call site its function,
//! file and line, and with `--json` saves them under `scenes.tags`. Nothing here allocates.

use core::array;

use runheap::tags::{Change, Context, Histograms, Mode, Query, Site, Tags};
use runheap::{ChunkReport, Histogram, Scale};
use runheap_guest::records::tags::{self as wire, Part};
use runheap_guest::send;

/// Sends the answer to a query, as a table called `title`.
pub fn send_histograms(title: &str, groups: Histograms<'_>) {
    let (scale, missing) = (groups.scale(), groups.unattributed());
    for group in groups {
        send(&Part::Group(wire::Group {
            holder: &group.holder,
            kind: &group.kind,
            frames: frames(&group.site),
            blocks: group.blocks as u64,
            bytes: group.bytes as u64,
            counts: counts(&group.sizes),
        }));
    }
    send(&Part::Histograms {
        title,
        scale: scale_of(scale),
        unattributed_blocks: missing.blocks as u64,
        unattributed_bytes: missing.bytes as u64,
        siteless_bytes: missing.siteless_bytes as u64,
    });
}

/// Sends the difference of two snapshots. The runner sums it by source line, and puts the greatest
/// growth first.
pub fn send_changes(title: &str, changes: impl Iterator<Item = Change>) {
    for change in changes {
        send(&Part::Change(wire::Change {
            origin: &change.origin,
            kind: &change.kind,
            frames: frames(&change.site),
            blocks: change.blocks as i64,
            bytes: change.bytes as i64,
        }));
    }
    send(&Part::Changes { title });
}

/// Runs `work`, and sends what it has left allocated, as a table like that of [`send_changes`].
///
/// It needs no room for snapshots: what is live before and after is sent, and the runner subtracts.
/// So no other table of changes may be sent meanwhile. With tags off, the table is empty.
pub fn send_leaks<T>(
    title: &str,
    tags: &Tags<impl Context, impl Mode>,
    work: impl FnOnce() -> T,
) -> T {
    send_live(tags, -1);
    let result = work();
    send_live(tags, 1);
    send(&Part::Changes { title });
    result
}

fn send_live(tags: &Tags<impl Context, impl Mode>, sign: i64) {
    let by_site = tags.histograms(Query::new().per_site());
    let Ok(groups) = by_site.or_else(|_| tags.histograms(Query::new())) else {
        return;
    };
    let change = |origin: &str, kind: &str, frames, blocks: usize, bytes: usize| {
        send(&Part::Change(wire::Change {
            origin,
            kind,
            frames,
            blocks: sign * blocks as i64,
            bytes: sign * bytes as i64,
        }));
    };
    let lost = groups.unattributed();
    change("unattributed", "", padded(&[]), lost.blocks, lost.bytes);
    for it in groups {
        change(&it.holder, &it.kind, frames(&it.site), it.blocks, it.bytes);
    }
}

/// Sends a heap's report on each of its chunks.
pub fn send_chunks(title: &str, chunks: impl Iterator<Item = ChunkReport>) {
    let mut scale = Scale::RUNS;
    for chunk in chunks {
        scale = chunk.free_runs.scale();
        send(&Part::Chunk(wire::Chunk {
            start: chunk.start as u64,
            total_bytes: chunk.total_bytes as u64,
            used_bytes: chunk.used_bytes as u64,
            free_bytes: chunk.free_bytes as u64,
            largest_free_bytes: chunk.largest_free_bytes as u64,
            is_partial: chunk.is_partial,
            counts: counts(&chunk.free_runs),
        }));
    }
    let scale = scale_of(scale);
    send(&Part::Chunks { title, scale });
}

fn scale_of(scale: Scale) -> wire::Scale {
    wire::Scale {
        start: scale.start() as u32,
        width: scale.width() as u8,
    }
}

fn frames(site: &Site) -> wire::Frames {
    padded(site.frames())
}

fn counts(histogram: &Histogram) -> wire::Counts {
    padded(histogram.counts())
}

fn padded<const N: usize>(words: &[usize]) -> [u64; N] {
    array::from_fn(|index| words.get(index).map_or(0, |&word| word as u64))
}
