//! What one boot has sent: its bytes become events, and evidence for the verdict.

use std::mem;

use runheap_guest::records::Origin;

use super::monitor::Samples;
use super::verdict::Evidence;
use crate::base::console;
use crate::wire::{Log, LogTable, Piece, RawRecord, Symbols};

/// Something that the guest sent, or that was seen of it.
pub(crate) enum Event<'a> {
    Text(&'a str),
    Log(Log),
    Record(RawRecord<'a>),
    /// A frame of the recorder's.
    Call(&'a [u8], &'a Symbols),
    /// Those of `--sample`, once the boot has ended.
    Samples(Samples, &'a Symbols),
}

pub(super) struct Reception<'a> {
    logs: Option<&'a LogTable>,
    symbols: &'a Symbols,
    /// In place of the kernel's own, if it has been moved.
    moved_logs: Option<LogTable>,
    /// Logs for which there is no table.
    unread_logs: u64,
    /// While UEFI firmware sets up its terminal, the control sequence that it has begun.
    preamble: Option<Vec<u8>>,
    pub(super) evidence: Evidence,
}

impl<'a> Reception<'a> {
    pub(super) fn new(logs: Option<&'a LogTable>, symbols: &'a Symbols, is_uefi: bool) -> Self {
        Self {
            logs,
            symbols,
            moved_logs: None,
            unread_logs: 0,
            preamble: is_uefi.then(Vec::new),
            evidence: Evidence::default(),
        }
    }

    /// `bytes`, without the sequences by which the firmware clears the screen before it boots.
    pub(super) fn after_preamble(&mut self, bytes: Vec<u8>) -> Vec<u8> {
        let Some(held) = &mut self.preamble else {
            return bytes;
        };
        for (at, &byte) in bytes.iter().enumerate() {
            match (held.len(), byte) {
                (0, 0x1b) | (1, b'[') | (2..16, b'0'..=b'?') => held.push(byte),
                (2.., b'J' | b'H' | b'h' | b't') => held.clear(),
                _ => {
                    let rest = [&mem::take(held), &bytes[at..]].concat();
                    self.preamble = None;
                    return rest;
                }
            }
        }
        Vec::new()
    }

    pub(super) fn decode<'p>(&mut self, piece: &'p Piece) -> Option<Event<'p>>
    where
        'a: 'p,
    {
        self.evidence.guest_ran = true;
        let logs = self.moved_logs.as_ref().or(self.logs);
        let event = match (piece, logs) {
            (Piece::Text(text), _) => Some(Event::Text(text)),
            (Piece::Log(frame), Some(logs)) => logs.decode(frame).map(Event::Log),
            (Piece::Log(_), None) => {
                self.unread_logs += 1;
                return None;
            }
            (Piece::Record(frame), _) => RawRecord::parse(frame, self.symbols).map(Event::Record),
            (Piece::Call(frame), _) => Some(Event::Call(frame, self.symbols)),
            (Piece::Damaged, _) => None,
        };
        match &event {
            Some(Event::Record(record)) => self.note(record),
            Some(_) => {}
            None => self.evidence.lost_frames += 1,
        }
        event
    }

    fn note(&mut self, record: &RawRecord<'_>) {
        self.evidence.note(record);
        if let (Ok(Some(Origin { address })), None) = (record.decode(), self.symbols.offset.get()) {
            self.symbols.set_origin(address);
            let offset = self.symbols.offset.get().filter(|&it| it as u16 != 0);
            let moved = self.logs.zip(offset);
            self.moved_logs = moved.and_then(|(logs, offset)| logs.moved(offset).ok());
        }
    }

    /// Says what could not be read, and why.
    pub(super) fn finish(self, tampering: Option<&str>) -> Evidence {
        let (lost, unread) = (self.evidence.lost_frames, self.unread_logs);
        if lost > 0 {
            console::warning(&format!("frames that were damaged or cut short: {lost}"));
        }
        if let Some(how) = tampering {
            console::warning(&format!(
                "the kernel's `Platform::write` seems not to be raw: it {how}, which damages \
                 frames. Use the driver's call for raw bytes, such as `send_raw`"
            ));
        }
        if unread > 0 {
            console::warning(&format!(
                "defmt logs that were not shown: {unread}. Their text is in the kernel's ELF file, \
                 before it is stripped: pass --symbols ELF"
            ));
        }
        self.evidence
    }
}
