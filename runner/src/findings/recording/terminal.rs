//! A recording, in the terminal.

use super::summary::{Area, Failure, Holders, Map, Piece, Summary};
use crate::base::console::Console;
use crate::base::units::short_size;
use crate::findings::parts::{count, signed};

const COLUMNS: usize = 64;
const MAP_ROWS: usize = 4;
const MAX_ROWS: usize = 8;
const MAX_MARKS: usize = 6;
const MAX_FAILURES: usize = 3;

/// One bar for each value, which is full at `most`.
fn bars(values: impl Iterator<Item = u64>, most: u64) -> String {
    const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    (values.map(|value| BARS[(8 * value).div_ceil(most.max(1)) as usize])).collect()
}

impl Summary {
    pub(crate) fn show(&self, console: Console) {
        let (peak, calls) = (count(self.peak_bytes), count(self.calls));
        let at = count(self.peak_call);
        console.line(&format!(
            "\nLive bytes over {calls} calls, with a peak of {peak} at call {at}:"
        ));
        let points = &self.timeline.points;
        let columns = points.chunks(points.len().div_ceil(COLUMNS).max(1));
        let tops = columns.map(|points| points.iter().map(|it| it[1]).max().unwrap_or(0));
        console.line(&format!("\n  {}\n", bars(tops, self.peak_bytes)));

        self.at_peak.show("Held at the peak", console);
        if let Some(map) = &self.peak_map {
            map.show(console);
        }
        self.never_freed.show("Never freed", console);
        for mark in &self.marks[self.marks.len().saturating_sub(MAX_MARKS)..] {
            if let Some(since) = &mark.since {
                let title = format!("Growth from \"{since}\" to \"{}\"", mark.name);
                mark.grown.show(&title, console);
            }
        }
        self.show_histograms(console);
        for failure in self.failures.iter().take(MAX_FAILURES) {
            failure.show(console);
        }
        if self.refusals > MAX_FAILURES as u64 {
            console.line(&format!(
                "Refused requests in all: {}\n",
                count(self.refusals)
            ));
        }
        self.show_size(console);
        if let Some(caveat) = self.caveat() {
            console.line(&format!("Not exact. {caveat}"));
        }
    }

    fn show_histograms(&self, console: Console) {
        console.line("Requests by size in bytes, and freed blocks by lifetime in calls:");
        let slot = |slots: &[u64], at| slots.get(at).copied().unwrap_or(0);
        let counts = (0..64).map(|at| (at, slot(&self.sizes, at), slot(&self.lifetimes, at)));
        let rows = counts.filter(|&(_, sizes, lifetimes)| sizes + lifetimes > 0);
        let rows = rows.map(|(at, a, b)| [short_size(1 << at), count(a), count(b)]);
        console.table(["up to", "size", "lifetime"], &rows.collect::<Vec<_>>());
    }

    fn show_size(&self, console: Console) {
        let Some(size) = &self.size else {
            if let Some(file) = self.file.as_deref().filter(|_| self.calls > 0) {
                let file = shlex::try_quote(file).unwrap_or_default();
                console.line(&format!(
                    "For the heap that this needs: runheap size {file}"
                ));
            }
            return;
        };
        console.line(&format!("For {} on {}:", size.heap, size.board));
        let figures = [
            ("recorded in", self.heap_bytes),
            ("peak", Some(self.peak_bytes)),
            ("smallest heap", Some(size.smallest_bytes)),
            ("safe size", Some(size.safe_bytes)),
        ];
        let row = |(name, bytes): (&str, Option<u64>)| Some([name.into(), count(bytes?)]);
        console.table(
            ["", "bytes"],
            &Vec::from_iter(figures.into_iter().filter_map(row)),
        );
        size.terms().iter().for_each(|term| console.line(term));
    }
}

impl Holders {
    fn show(&self, title: &str, console: Console) {
        if self.rows.is_empty() {
            return console.line(&format!("{title}: nothing\n"));
        }
        let (bytes, blocks) = (signed(self.bytes), signed(self.blocks));
        let plural = if self.blocks == 1 { "" } else { "s" };
        console.line(&format!("{title}: {bytes} bytes in {blocks} block{plural}"));
        let rows = self.rows.iter().take(MAX_ROWS);
        let rows = rows.map(|it| [it.holder.label(), signed(it.blocks), signed(it.bytes)]);
        console.table(["holder", "blocks", "bytes"], &rows.collect::<Vec<_>>());
    }
}

impl Failure {
    fn show(&self, console: Console) {
        console.line(&format!("{}.\n{}\n", self.request(), self.explanation()));
        self.map.show(console);
        if self.blockers.is_empty() {
            return;
        }
        if self.blockers.len() > MAX_ROWS {
            return self.in_the_way.show("In the way (X)", console);
        }
        let (bytes, blocks) = (
            signed(self.in_the_way.bytes),
            signed(self.in_the_way.blocks),
        );
        let plural = if self.in_the_way.blocks == 1 { "" } else { "s" };
        console.line(&format!(
            "In the way (X): {bytes} bytes in {blocks} block{plural}"
        ));
        let rows = self.blockers.iter().map(|it| {
            [
                it.holder.label(),
                it.address.clone(),
                count(it.bytes),
                count(it.call),
            ]
        });
        console.table(
            ["holder", "address", "bytes", "since call"],
            &rows.collect::<Vec<_>>(),
        );
    }
}

impl Map {
    /// A cell is a dot if it is free, and else has the letter of a holder in it.
    fn show(&self, console: Console) {
        let letter = |index: usize| char::from(b'a' + index as u8);
        for area in &self.areas {
            let cells = COLUMNS * (MAP_ROWS / self.areas.len()).max(1);
            let (cells, each) =
                area.cells(cells, |&Piece(_, _, holder, _, is_blocker)| match holder {
                    _ if is_blocker => 'X',
                    Some(index @ ..MAX_ROWS) => letter(index),
                    _ => '#',
                });
            console.line(&format!(
                "  from {}, {} bytes a cell",
                area.address,
                count(each)
            ));
            for row in cells.chunks(COLUMNS) {
                console.line(&format!("  {}", String::from_iter(row)));
            }
        }
        for (index, holder) in self.holders.iter().take(MAX_ROWS).enumerate() {
            console.line(&format!("    {} {}", letter(index), holder.label()));
        }
        console.line("");
    }
}

impl Area {
    /// At most `most` cells, and the bytes in each.
    fn cells(&self, most: usize, symbol: impl Fn(&Piece) -> char) -> (Vec<char>, u64) {
        let each = self.bytes.div_ceil(most as u64).max(1);
        let mut cells = vec!['.'; self.bytes.div_ceil(each) as usize];
        for piece @ Piece(offset, len, ..) in &self.pieces {
            let end = offset.saturating_add(*len).div_ceil(each) as usize;
            let covered = cells.iter_mut().take(end).skip((offset / each) as usize);
            covered
                .filter(|cell| **cell != 'X')
                .for_each(|cell| *cell = symbol(piece));
        }
        (cells, each)
    }
}
