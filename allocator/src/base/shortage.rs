//! Why a request does not fit.
#![forbid(unsafe_code)]

use core::alloc::Layout;
use core::fmt;

use super::{GRANULE, Stats, charge};

/// Why a request does not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Cause {
    /// There are fewer free bytes than it needs.
    Full,
    /// There are enough free bytes, but not in one piece that is aligned as it needs.
    Fragmented,
    /// It would fit. The platform refused the pages, or blocks have been freed since.
    Refused,
    /// The heap is locked, perhaps by the code that panicked.
    Unknown,
}

/// The state of a heap that could not meet a request. `Display` gives it in two lines.
///
/// It comes from [`TryStats::explain`](crate::TryStats::explain) or
/// [`Hooked::last_failure`](crate::Hooked::last_failure), and needs no tags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Shortage {
    /// The request.
    pub request: Layout,
    /// Why it does not fit.
    pub cause: Cause,
    /// The heap's statistics, unless it is locked.
    pub stats: Option<Stats>,
}

impl Shortage {
    /// For a heap that is sure of a run only if that is so many `halves` of what aligning may need.
    pub(crate) fn new(request: Layout, stats: Option<Stats>, halves: usize) -> Self {
        let sure = match request.align().saturating_sub(GRANULE) {
            0 => request.size(),
            skip => (charge(request.size()) + skip)
                .div_ceil(2)
                .saturating_mul(halves),
        };
        let cause = match stats {
            None => Cause::Unknown,
            Some(stats) if stats.free_bytes < request.size().max(1) => Cause::Full,
            Some(stats) if stats.largest_free_bytes < sure => Cause::Fragmented,
            Some(_) => Cause::Refused,
        };
        Self {
            request,
            cause,
            stats,
        }
    }
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (size, align) = (self.request.size(), self.request.align());
        write!(f, "no memory for {size} bytes, aligned to {align}: ")?;
        if self.stats.is_some_and(|stats| stats.regions == 0) {
            return f
                .write_str("the heap has been given no region, or one too small to hold a block");
        }
        f.write_str(match self.cause {
            Cause::Full => "the heap is full",
            Cause::Fragmented => "the heap is fragmented",
            Cause::Refused => "there is room now, so pages were refused or blocks have been freed",
            Cause::Unknown => "the heap is locked, and can't say why",
        })?;
        self.stats.map_or(Ok(()), |stats| {
            write!(
                f,
                "\n{} of {} bytes are free, and the longest free run has at least {}",
                stats.free_bytes, stats.total_bytes, stats.largest_free_bytes
            )
        })
    }
}

impl core::error::Error for Shortage {}
