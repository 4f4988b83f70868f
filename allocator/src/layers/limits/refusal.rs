//! Refusals, counted and explained.
#![forbid(unsafe_code)]

use super::count::Count;
use crate::base::*;
use crate::layers::wrappers::Failure;

/// A request that was refused, and why. If two CPUs were refused at once, it may mix their figures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Refusal {
    /// The request. For a `realloc`, it has the new size.
    pub request: Layout,
    /// Why.
    pub reason: Reason,
}

/// Why a request was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Reason {
    /// It would have gone over a [`Budget`](super::Budget).
    #[non_exhaustive]
    OverBudget {
        /// The budget's name.
        name: &'static str,
        /// What was charged to it then.
        used_bytes: usize,
        /// Its limit now.
        limit_bytes: usize,
    },
    /// The heap had no room, and the request was not marked for the reserve.
    Unmarked,
    /// It was marked, and the reserve had no room either.
    ReserveSpent,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes were refused: ", self.request.size())?;
        match self.reason {
            Reason::OverBudget {
                name,
                used_bytes,
                limit_bytes,
            } => write!(f, "{name} had {used_bytes} of its {limit_bytes}"),
            Reason::Unmarked => {
                f.write_str("the heap has no room, and only marked requests may use the reserve")
            }
            Reason::ReserveSpent => f.write_str("neither the heap nor the reserve has room"),
        }
    }
}

impl core::error::Error for Refusal {}

/// How many there were, and the last, with one word that says why.
#[derive(Debug)]
pub(super) struct Refusals {
    pub(super) count: Count,
    why: Count,
    last: Failure,
}

impl Refusals {
    pub(super) const fn new() -> Self {
        Self {
            count: Count::new(0),
            why: Count::new(0),
            last: Failure::none(),
        }
    }

    #[cold]
    pub(super) fn note(&self, size: usize, align: usize, why: usize) {
        self.count.add(1);
        self.why.set(why);
        self.last.set(size, align);
    }

    pub(super) fn last(&self, reason: impl FnOnce(usize) -> Reason) -> Option<Refusal> {
        let request = self.last.get()?;
        let reason = reason(self.why.get());
        Some(Refusal { request, reason })
    }
}
