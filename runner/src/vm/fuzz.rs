//! A fuzzer's bytes as a guest's output, with no QEMU.

use std::sync::LazyLock;

use defmt_decoder::Encoding;
use runheap::record::wire as calls;
use runheap_guest::wire::{self, LOG, RECORD};

use super::Event;
use super::verdict::Evidence;
use crate::base::console::inert;
use crate::wire::{
    Deframer, LogTable, Piece, PlainDefmt, RawRecord, Splitter, Symbols, sample_table,
};

/// The most text that a piece may become.
const MAX_LINE_BYTES: usize = 32 << 20;

/// Checks the text and logs in `bytes`, and passes on the records and calls. The first byte says how the
/// others are encoded.
pub(crate) fn split(bytes: &[u8], mut listener: impl FnMut(&Event<'_>)) {
    static TABLES: LazyLock<[LogTable; 2]> = LazyLock::new(|| {
        [Encoding::Raw, Encoding::Rzcobs]
            .map(|encoding| LogTable::new(sample_table::table(encoding)).unwrap())
    });

    let Some((&mode, bytes)) = bytes.split_first() else {
        return;
    };
    let table = &TABLES[usize::from(mode % 2)];
    let (mut splitter, stream): (Box<dyn Splitter>, _) = match mode % 8 {
        0 | 1 => (Box::new(PlainDefmt::new(table)), bytes.to_vec()),
        2 => (Box::new(Deframer::default()), bytes.to_vec()),
        3 | 4 => (Box::new(Deframer::default()), framed(LOG, bytes)),
        5 => (Box::new(Deframer::default()), recorded(bytes)),
        _ => (Box::new(Deframer::default()), framed(RECORD, bytes)),
    };
    let reads = stream.chunks(1 + usize::from(mode / 8));
    let mut pieces: Vec<_> = reads.flat_map(|read| splitter.feed(read)).collect();
    pieces.extend(splitter.pause().into_iter().chain(splitter.finish()));

    let symbols = Symbols::default();
    let mut evidence = Evidence::default();
    for piece in &pieces {
        let text = match piece {
            Piece::Text(text) => Some(text.clone()),
            Piece::Log(frame) => table.decode(frame).map(|log| log.line()),
            Piece::Record(frame) => {
                if let Some(record) = RawRecord::parse(frame, &symbols) {
                    evidence.note(&record);
                    listener(&Event::Record(record));
                }
                None
            }
            Piece::Call(frame) => {
                listener(&Event::Call(frame, &symbols));
                None
            }
            Piece::Damaged => None,
        };
        let text = inert(&text.unwrap_or_default());
        assert!(text.len() <= MAX_LINE_BYTES);
        assert!(!text.contains(|c: char| c.is_control() && !matches!(c, '\n' | '\t')));
    }
}

/// A frame for each payload in `bytes`, as no fuzzer would guess their checksums.
fn framed(channel: u8, bytes: &[u8]) -> Vec<u8> {
    let mut stream = Vec::new();
    for payload in bytes.split(|&byte| byte == b'~') {
        wire::frame(channel, payload, |byte| stream.push(byte));
    }
    stream
}

/// Likewise, frames of the recorder's. Each payload starts with its head.
fn recorded(bytes: &[u8]) -> Vec<u8> {
    let sync = calls::head(calls::Op::Note, calls::Note::Sync as u8);
    let (mut stream, mut hash) = (Vec::new(), 0);
    for payload in [&[sync, 1, 4, 0, calls::seal(1, 4, 0) as u8][..]]
        .into_iter()
        .chain(bytes.split(|&byte| byte == b'~'))
    {
        let before = if payload.first() == Some(&sync) {
            0
        } else {
            hash
        };
        hash = payload.iter().copied().fold(before, calls::hash);
        stream.push(wire::START);
        let _ = wire::append(wire::Checksum::EMPTY, payload, |byte| stream.push(byte));
        stream.extend([calls::check(hash), wire::END]);
    }
    stream
}
