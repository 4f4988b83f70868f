//! The way in for the fuzz target `serial`: all that reads a guest's bytes, with no QEMU.

use std::path::Path;
use std::sync::LazyLock;

use clap::Parser;
use defmt_decoder::Encoding;
use runheap_guest::wire::{self, LOG, RECORD};

use super::frames::{Deframer, Piece, Splitter};
use super::logs::LogTable;
use super::plain_defmt::PlainDefmt;
use super::verdict::Evidence;
use super::{RawRecord, sample_table};
use crate::cli::Cli;
use crate::console::{Console, inert};
use crate::scenes::SCENES;
use crate::{heap_maps, profile, tags};

/// The most text that a piece may become.
const MAX_LINE_BYTES: usize = 32 << 20;

/// Reads `bytes` as a guest's output. The first says how it is encoded.
pub fn serial(bytes: &[u8]) {
    static TABLES: LazyLock<[LogTable; 2]> = LazyLock::new(|| {
        [Encoding::Raw, Encoding::Rzcobs]
            .map(|encoding| LogTable::new(sample_table::table(encoding)).unwrap())
    });
    static CLI: LazyLock<Cli> = LazyLock::new(|| Cli::parse_from(["runheap"]));

    let Some((&mode, bytes)) = bytes.split_first() else {
        return;
    };
    let table = &TABLES[usize::from(mode % 2)];
    let (mut splitter, stream): (Box<dyn Splitter>, _) = match mode % 8 {
        0 | 1 => (Box::new(PlainDefmt::new(table)), bytes.to_vec()),
        2 => (Box::new(Deframer::default()), bytes.to_vec()),
        3 | 4 => (Box::new(Deframer::default()), framed(LOG, bytes)),
        _ => (Box::new(Deframer::default()), framed(RECORD, bytes)),
    };
    let reads = stream.chunks(1 + usize::from(mode / 8));
    let mut pieces: Vec<_> = reads.flat_map(|read| splitter.feed(read)).collect();
    pieces.extend(splitter.pause().into_iter().chain(splitter.finish()));

    let mut evidence = Evidence::default();
    let mut profiles = profile::Collector::new(Path::new(""));
    let mut tags = tags::Collector::new(Path::new(""));
    let mut maps = heap_maps::Collector::default();
    let mut views: Vec<_> = SCENES.iter().map(|scene| (scene.view)()).collect();
    for piece in &pieces {
        let text = match piece {
            Piece::Text(text) => Some(text.clone()),
            Piece::Log(frame) => table.decode(frame).map(|log| log.line()),
            Piece::Record(frame) => {
                if let Some(record) = RawRecord::parse(frame) {
                    evidence.note(&record);
                    views.retain_mut(|view| view.record(&record).is_ok());
                    let _ = tags.record(&record, Some(Console::new(false)));
                    let _ = maps.record(&record);
                    if let Ok(Some(profile)) = profiles.record(&record) {
                        profile.faults();
                    }
                }
                None
            }
            Piece::Damaged => None,
        };
        let text = inert(&text.unwrap_or_default());
        assert!(text.len() <= MAX_LINE_BYTES);
        assert!(!text.contains(|c: char| c.is_control() && !matches!(c, '\n' | '\t')));
    }
    if pieces.iter().any(|piece| matches!(piece, Piece::Record(_))) {
        for view in views {
            let _ = view.finish(&CLI.machine, Console::new(false));
        }
    }
}

/// A frame for each payload in `bytes`, as no fuzzer would guess their checksums.
fn framed(channel: u8, bytes: &[u8]) -> Vec<u8> {
    let mut stream = Vec::new();
    let mut out = |byte| stream.push(byte);
    for payload in bytes.split(|&byte| byte == b'~') {
        let checksum = wire::open(channel, &mut out);
        wire::close(wire::append(checksum, payload, &mut out), &mut out);
    }
    stream
}
