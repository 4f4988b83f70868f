//! Splits the serial stream of a kernel that has a defmt logger of its own.
//!
//! defmt's encodings leave no room for text, but firmware and panic handlers print some anyway.
//! So bytes that are no frame, and read as text, are shown as text.

use std::mem;

use runheap_guest::wire::MAX_PAYLOAD_BYTES;

use super::frames::{Piece, Splitter};
use super::logs::{Extent, LogTable};

/// Takes any bytes, and holds at most one payload between calls.
pub(crate) struct PlainDefmt<'a> {
    table: &'a LogTable,
    pending: Vec<u8>,
    pieces: Vec<Piece>,
}

impl<'a> PlainDefmt<'a> {
    pub(crate) fn new(table: &'a LogTable) -> Self {
        Self {
            table,
            pending: Vec::new(),
            pieces: Vec::new(),
        }
    }
}

impl Splitter for PlainDefmt<'_> {
    fn feed(&mut self, bytes: &[u8]) -> Vec<Piece> {
        for &byte in bytes {
            if self.table.is_raw() {
                self.pending.push(byte);
                self.take_raw_frames();
            } else if byte == 0 {
                self.take_rzcobs_frame();
            } else {
                self.pending.push(byte);
            }
            if self.pending.len() > MAX_PAYLOAD_BYTES {
                self.give_up();
            }
        }
        mem::take(&mut self.pieces)
    }

    /// The line has gone quiet, so text that is held back is most likely not a frame's start.
    fn pause(&mut self) -> Vec<Piece> {
        if self.pending.len() > 1 && is_text(&self.pending) {
            self.give_up();
        }
        mem::take(&mut self.pieces)
    }

    fn finish(&mut self) -> Vec<Piece> {
        self.give_up();
        mem::take(&mut self.pieces)
    }
}

impl PlainDefmt<'_> {
    fn take_raw_frames(&mut self) {
        loop {
            match self.table.extent(&self.pending) {
                Extent::Incomplete => return,
                Extent::Whole(len) => {
                    let frame = self.pending.drain(..len).collect();
                    self.pieces.push(Piece::Log(frame));
                }
                Extent::NoFrame => {
                    let first = self.pending.utf8_chunks().next();
                    let first = first.and_then(|chunk| chunk.valid().chars().next());
                    let rest = self.pending.split_off(first.map_or(1, char::len_utf8));
                    self.give_up();
                    self.pending = rest;
                }
            }
        }
    }

    fn take_rzcobs_frame(&mut self) {
        let bytes = &self.pending;
        let line_ends = (2..bytes.len()).rev().filter(|&at| bytes[at - 1] == b'\n');
        let text_len = text_prefix(bytes).len();
        let mut starts = line_ends.filter(|&at| at <= text_len).take(2).chain([0]);
        let found = starts.find_map(|start| {
            let frame = rzcobs::decode(&bytes[start..]).ok()?;
            // The encoding pads a frame with zeros.
            let is_whole = matches!(self.table.extent(&frame), Extent::Whole(len)
                if frame[len..].iter().all(|&byte| byte == 0));
            is_whole.then_some((start, frame))
        });
        if let Some((start, _)) = found {
            self.pending.truncate(start);
        }
        self.give_up();
        self.pieces
            .extend(found.map(|(_, frame)| Piece::Log(frame)));
    }

    /// Passes on what is pending as something other than a frame.
    fn give_up(&mut self) {
        let bytes = mem::take(&mut self.pending);
        let text = text_prefix(&bytes);
        let whole = text.len() == bytes.len();
        // What follows the last line may be the start of the damaged frame.
        let lines = text.rfind('\n').map_or("", |end| &text[..=end]);
        let text = if whole { text } else { lines };
        if !text.is_empty() {
            self.pieces.push(Piece::Text(text.into()));
        }
        if !whole {
            self.pieces.push(Piece::Damaged);
        }
    }
}

fn text_prefix(bytes: &[u8]) -> &str {
    let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let is_binary = |c: char| c.is_control() && !matches!(c, '\n' | '\r' | '\t' | '\x1b');
    valid.split(is_binary).next().unwrap_or_default()
}

fn is_text(bytes: &[u8]) -> bool {
    text_prefix(bytes).len() == bytes.len()
}
