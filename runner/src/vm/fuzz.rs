//! A fuzzer's bytes as a guest's output, with no QEMU.

use std::sync::LazyLock;

use defmt_decoder::Encoding;
use runheap_guest::wire::{self, LOG, RECORD};

use super::verdict::Evidence;
use crate::base::console::inert;
use crate::wire::{
    Deframer, LogTable, Piece, PlainDefmt, RawRecord, Splitter, Symbols, sample_table,
};

/// The most text that a piece may become.
const MAX_LINE_BYTES: usize = 32 << 20;

/// Checks the text and logs in `bytes`, and passes on the records. The first byte says how the
/// others are encoded.
pub(crate) fn split(bytes: &[u8], mut on_record: impl FnMut(&RawRecord<'_>)) {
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
                    on_record(&record);
                }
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
