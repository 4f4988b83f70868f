//! Records as they come off the wire.

use anyhow::{Context, Result};
use runheap_guest::records::Record;
use serde::Deserialize;

use super::symbols::Symbols;

/// A record of which only the kind has been read.
pub(crate) struct RawRecord<'a> {
    /// All of it, as it came.
    pub(crate) frame: &'a [u8],
    kind: &'a str,
    body: &'a [u8],
    /// What its addresses mean.
    pub(crate) symbols: &'a Symbols,
    /// At a checkpoint, QEMU's resident size, if the system says.
    pub(crate) host_resident_bytes: Option<u64>,
}

impl<'a> RawRecord<'a> {
    pub(crate) fn parse(frame: &'a [u8], symbols: &'a Symbols) -> Option<Self> {
        let (kind, body) = postcard::take_from_bytes(frame).ok()?;
        Some(Self {
            frame,
            kind,
            body,
            symbols,
            host_resident_bytes: None,
        })
    }

    pub(crate) fn is<R: Record>(&self) -> bool {
        self.kind == R::KIND
    }

    /// The record, if it is an `R`.
    pub(crate) fn decode<R: Record + Deserialize<'a>>(&self) -> Result<Option<R>> {
        let record = self.is::<R>().then(|| postcard::from_bytes(self.body).ok());
        let malformed = || format!("the kernel sent a malformed `{}` record", R::KIND);
        record
            .map(|record| record.with_context(malformed))
            .transpose()
    }

    /// Charges the record to what a listener that keeps records is willing to hold.
    pub(crate) fn charge(&self, budget_bytes: &mut usize) -> Result<()> {
        let left = budget_bytes.checked_sub(self.frame.len());
        *budget_bytes = left.context("the kernel sent more records than the runner keeps")?;
        Ok(())
    }
}
