//! A recording's file.
//!
//! ```text
//! runheap recording, format 1\n
//! 4 cortex-m0\n                   the bytes in a word, and the board
//! gzip of each Entry, in postcard
//! ```
//!
//! gzip's trailer shows whether it is whole. Call sites are stored by name, so a recording needs no
//! ELF file. Within a format, an entry never changes.

use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write};

use anyhow::{Context, Result, anyhow, bail, ensure};
use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use crate::findings::sites::CallSite;

const MAGIC: &str = "runheap recording, format ";
const FORMAT: u64 = 1;
const CUT_SHORT: &str = "it is cut short";

/// More than any entry has: its texts are clipped.
const MAX_ENTRY_BYTES: usize = 16 << 10;

#[derive(Debug, Deserialize, Serialize)]
pub(super) enum Entry {
    /// The next site. They are numbered from 1, and 0 is none.
    Site(CallSite),
    Request(Request),
    Free {
        address: u64,
    },
    Mark(String),
    Region {
        start: u64,
        len: u64,
    },
    /// So many events are missing here.
    Lost(u64),
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(super) struct Request {
    /// The block that it was to resize.
    pub(super) old: Option<u64>,
    /// The block that it got.
    pub(super) address: Option<u64>,
    pub(super) size: u64,
    pub(super) align: u64,
    pub(super) is_zeroed: bool,
    pub(super) site: u32,
}

pub(crate) struct Header {
    pub(crate) word_bytes: u8,
    pub(crate) board: String,
}

impl Header {
    /// `None`, with nothing read, if `input` does not start as a recording does.
    pub(crate) fn read(input: &mut impl BufRead) -> Result<Option<Self>> {
        // A trace's line has a space or its end after one letter.
        if !input.fill_buf()?.starts_with(b"ru") {
            return Ok(None);
        }
        let mut line = || {
            let mut bytes = Vec::new();
            input.take(64).read_until(b'\n', &mut bytes)?;
            ensure!(bytes.len() == 64 || bytes.pop() == Some(b'\n'), CUT_SHORT);
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        };
        let damaged = "its header is damaged";
        let format: Option<u64> = line()?.strip_prefix(MAGIC).and_then(|it| it.parse().ok());
        match format.context(damaged)? {
            0 => bail!(damaged),
            1..=FORMAT => {}
            newer => bail!(
                "it is in format {newer}, and this runheap reads up to format {FORMAT}. \
                 Update runheap"
            ),
        }
        let (word_bytes, board) = match line()?.split_once(' ') {
            Some(("4", board)) => (4, board.into()),
            Some(("8", board)) => (8, board.into()),
            _ => bail!(damaged),
        };
        Ok(Some(Self { word_bytes, board }))
    }
}

/// Gives `take` each entry that follows the header.
pub(super) fn read_entries(
    input: impl BufRead,
    mut take: impl FnMut(&Entry) -> Result<()>,
) -> Result<()> {
    let explain = |error: io::Error| match error.kind() {
        ErrorKind::UnexpectedEof => anyhow!(CUT_SHORT),
        ErrorKind::InvalidInput | ErrorKind::InvalidData => anyhow!("it is damaged: {error}"),
        _ => error.into(),
    };
    let mut input = BufReader::new(GzDecoder::new(input));
    let mut held = Vec::new();
    loop {
        let mut piece = input.by_ref().take(MAX_ENTRY_BYTES as u64);
        let is_last = piece.read_to_end(&mut held).map_err(explain)? == 0;
        let mut rest = &held[..];
        let mut fault = None;
        while fault.is_none() && (rest.len() >= MAX_ENTRY_BYTES || is_last && !rest.is_empty()) {
            fault = match postcard::take_from_bytes(rest) {
                Ok((entry, after)) => {
                    rest = after;
                    take(&entry).err()
                }
                Err(_) => Some(anyhow!("it is damaged: an entry makes no sense")),
            };
        }
        if let Some(fault) = fault {
            // What is wrong with an entry may only be a sign of damage, which the checksum shows.
            io::copy(&mut input.take(1 << 30), &mut io::sink()).map_err(explain)?;
            return Err(fault);
        }
        held.drain(..held.len() - rest.len());
        if is_last {
            let is_all = input.into_inner().into_inner().fill_buf()?.is_empty();
            ensure!(is_all, "it is damaged: there are bytes after its end");
            return Ok(());
        }
    }
}

pub(super) struct Writer<W: Write>(BufWriter<GzEncoder<W>>);

impl<W: Write> Writer<W> {
    pub(super) fn new(mut output: W, header: &Header) -> io::Result<Self> {
        let Header { word_bytes, board } = header;
        writeln!(output, "{MAGIC}{FORMAT}\n{word_bytes} {board}")?;
        let packed = GzEncoder::new(output, Compression::fast());
        Ok(Self(BufWriter::new(packed)))
    }

    pub(super) fn write(&mut self, entry: &Entry) -> io::Result<()> {
        self.0
            .write_all(&postcard::to_extend(entry, Vec::new()).map_err(io::Error::other)?)
    }

    pub(super) fn finish(self) -> io::Result<W> {
        self.0.into_inner()?.finish()
    }
}
