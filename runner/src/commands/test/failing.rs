//! What one boot says of a test that has each of its allocations fail in turn.

use anyhow::Result;
use runheap_guest::records::failing::Attempt;

use crate::findings::parts::{count, signed};
use crate::findings::sites::Sites;
use crate::wire::RawRecord;

#[derive(Default)]
pub(super) struct Attempts {
    pub(super) requests: u64,
    /// The size and the place of the request that was refused.
    refused: Option<String>,
    /// Blocks and bytes.
    leak: Option<(i64, i64)>,
}

impl Attempts {
    pub(super) fn take(&mut self, record: &RawRecord<'_>) -> Result<()> {
        match record.decode()? {
            Some(Attempt::Refused { bytes, frames }) => {
                let site = Sites::default().choose(&frames, record.symbols);
                let place = site.map_or_else(String::new, |site| format!(", at {site}"));
                self.refused = Some(format!("{} bytes{place}", count(bytes)));
            }
            Some(Attempt::Ended {
                requests,
                kept_blocks,
                kept_bytes,
            }) => {
                self.requests = self.requests.saturating_add(requests);
                let has_leaked = kept_blocks > 0 || kept_bytes > 0;
                self.leak = self
                    .leak
                    .or(has_leaked.then_some((kept_blocks, kept_bytes)));
            }
            None => {}
        }
        Ok(())
    }

    /// The verdict on a boot in which the `nth` request was to be refused, if that is not zero.
    pub(super) fn judge(&self, nth: u64, verdict: Result<(), String>) -> Result<(), String> {
        let leak = self.leak.map(|(blocks, bytes)| {
            let plural = if blocks == 1 { "" } else { "s" };
            format!(
                "the test leaked {} bytes in {} block{plural}",
                signed(bytes),
                signed(blocks)
            )
        });
        let story = verdict.err().or(leak);
        match (&self.refused, story) {
            (Some(request), Some(story)) => Err(format!(
                "allocation {nth} was refused ({request}), and then {story}"
            )),
            (None, Some(story)) => Err(story),
            (None, None) if nth > 0 => Err(format!(
                "the test never came to allocation {nth}: it must make the same requests in each boot"
            )),
            (_, None) => Ok(()),
        }
    }
}
