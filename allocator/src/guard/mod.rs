//! Misuse checks, as hooks in the heap's one path. This file chooses which a build has.
//!
//! ```text
//! cut ──issue──> live ──admit──> retire ──> poisoned, in quarantine ──evict──> free run
//!                                  └── with no checks ───────────────────────────^
//! ```
//!
//! A hook only *notes* a misuse, and leaves what is damaged alone. Whoever holds the heap's lock
//! takes the note, unlocks, and reports it.

#[cfg(feature = "checked")]
mod guarded;
#[cfg(feature = "checked")]
mod header;
#[cfg(feature = "checked")]
mod lead;
#[cfg(feature = "checked")]
pub(crate) mod misuse;
#[cfg(feature = "checked")]
mod owner;
#[cfg(feature = "checked")]
mod quarantine;

mod hooks;

#[cfg(feature = "checked")]
pub(crate) use self::guarded::Guarded as Guard;
#[cfg(not(feature = "checked"))]
pub(crate) use self::hooks::Plain as Guard;
pub(crate) use self::hooks::{Ground, Hooks};

/// Whether the feature `checked` is on. Any crate in a build can turn it on for all.
pub const CHECKED: bool = cfg!(feature = "checked");

/// Whether a shared heap does long work in steps, and gives a huge block a chunk of its own. A
/// microcontroller's heap is too small to need that, and the checks look at whole blocks anyway.
pub(crate) const STEPWISE: bool = !crate::base::COMPACT && Guard::CACHES;

/// What this build's checks find. With no checks, there is no such value.
pub(crate) type Finding = <Guard as Hooks>::Finding;

#[cfg(all(doctest, feature = "checked"))]
#[doc = include_str!("../../../docs/checks.md")]
struct Manual;
