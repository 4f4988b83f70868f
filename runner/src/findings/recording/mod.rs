//! An allocator's calls: recorded, saved, and read for who held what and how large the heap must be.
//!
//! ```text
//! frames ─ collector ─┐               ┌─ file
//!               file ─┼─ each Entry ──┴─ analysis ─┬─ Summary ─ terminal, html
//!               text ─┘                            └─ steps ─ sizing
//! ```
//!
//! All of it is one pass, and keeps only what is live. The steps wait in a temporary file.

mod analysis;
mod collector;
pub(crate) mod file;
pub(crate) mod html;
mod ledger;
mod map;
pub(crate) mod sizing;
mod summary;
mod terminal;
#[cfg(test)]
mod tests;
mod text;

use std::io::BufRead;

use anyhow::{Context, Result};

use self::analysis::Analysis;
pub(crate) use self::collector::Collector;
use self::file::Header;
use self::sizing::Steps;
pub(crate) use self::summary::Summary;

/// The key of a run's first recording in the JSON. The second has `-2` after it.
pub(crate) const KEY: &str = "recording";

/// The most entries in a recording, or calls in a trace.
const MAX_ENTRIES: u64 = 100_000_000;
const MAX_LIVE_BLOCKS: usize = 8_000_000;
const MAX_LIVE_BYTES: u64 = 4 << 30;
const MAX_SITES: usize = 65_536;

/// Reads a saved recording, which has a header, or the text of a trace.
pub(crate) fn read(mut input: impl BufRead) -> Result<(Option<Header>, Summary, Steps)> {
    let header = Header::read(&mut input)?;
    let mut analysis = Analysis::new(header.as_ref().map(|it| it.word_bytes))?;
    match header {
        Some(_) => file::read_entries(input, |entry| analysis.take(entry))?,
        None => text::read(input, |entry| analysis.take(entry))?,
    }
    let (summary, steps) = analysis.finish().context("cannot write a temporary file")?;
    Ok((header, summary, steps))
}
