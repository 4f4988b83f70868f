//! Why a request failed, and who has the memory.
#![forbid(unsafe_code)]

use super::name::Path;
use super::{Context, Mode, Name, Query, QueryError, Tagged, Tags, trailer};
use crate::base::*;
use crate::memory::with_size;

/// How many holders a report names.
const HOLDERS: usize = 8;

/// One origin's live blocks of one kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// The subsystem or driver.
    pub origin: Name,
    /// The kind of data.
    pub kind: Name,
    /// Live blocks.
    pub blocks: usize,
    /// Their bytes.
    pub bytes: usize,
}

/// The state of a heap that could not meet a request. `Display` gives it in a few lines.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct OutOfMemory {
    /// The request.
    pub request: Layout,
    /// Why it does not fit.
    pub cause: Cause,
    /// The heap's statistics, unless it is locked.
    pub stats: Option<Stats>,
    /// Bytes whose holder is not known, because the table was full.
    pub unattributed_bytes: usize,
    holders: Result<[Holder; HOLDERS], QueryError>,
}

impl<H: TryStats, C: Context, M: Mode> Tagged<'_, H, Tags<C, M>> {
    /// A report on the last request that failed, for a panic handler. `None` if none has, or if
    /// tags are off.
    pub fn last_failure(&self) -> Option<OutOfMemory> {
        Some(self.explain(self.failure.get()?))
    }

    /// Says why `request` does not fit, and who has the memory. It does not allocate, or wait for
    /// a lock or for another CPU.
    pub fn explain(&self, request: Layout) -> OutOfMemory {
        let trailer = self.tags().mode.table().map_or(0, |_| trailer::LEN);
        let whole = with_size(request, request.size() + trailer).unwrap_or(request);
        let Shortage { cause, stats, .. } = self.heap().explain(whole);
        let groups = self.tags().histograms(Query::new());
        OutOfMemory {
            request,
            cause,
            stats,
            unattributed_bytes: groups.as_ref().map_or(0, |all| all.unattributed().bytes),
            holders: groups.map(|groups| {
                let mut largest = [Holder::default(); HOLDERS];
                for group in groups {
                    let mut holder = Holder {
                        origin: group.holder,
                        kind: group.kind,
                        blocks: group.blocks,
                        bytes: group.bytes,
                    };
                    for place in largest.iter_mut().skip_while(|p| p.bytes >= group.bytes) {
                        mem::swap(place, &mut holder);
                    }
                }
                largest
            }),
        }
    }
}

impl OutOfMemory {
    /// Up to eight of the largest holders, the largest first. There are none if tags are off.
    pub fn holders(&self) -> &[Holder] {
        let all = self.holders.as_ref().map_or(&[][..], |all| all);
        &all[..all.partition_point(|holder| holder.bytes > 0)]
    }
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            request,
            cause,
            stats,
            ..
        } = *self;
        write!(
            f,
            "{}",
            Shortage {
                request,
                cause,
                stats
            }
        )?;
        if let Err(error) = self.holders {
            write!(f, "\n{error}")?;
        }
        for holder in self.holders() {
            let Holder { bytes, blocks, .. } = holder;
            let path = Path(holder.origin, holder.kind);
            write!(f, "\n{bytes:>12} bytes {blocks:>8} blocks  {path}")?;
        }
        if self.unattributed_bytes > 0 {
            let bytes = self.unattributed_bytes;
            write!(
                f,
                "\n{bytes:>12} bytes are unattributed: the table was full"
            )?;
        }
        Ok(())
    }
}

impl core::error::Error for OutOfMemory {}
