//! Misuse checks, as hooks in the heap's one path. This file chooses which a build has.
//!
//! | Guard | Has |
//! |---|---|
//! | `Plain` | nothing |
//! | `Hardened` | a *mark* for each live block, and no link or length that is used on trust |
//! | `Guarded` | those, and headers, fences and a quarantine, in place of caches and slabs |
//!
//! ```text
//! cut ──issue──> live ──admit──> retire ──> poisoned, in quarantine ──evict──> free run
//!                                  └── unless it is guarded ─────────────────────^
//! ```
//!
//! A hook only *notes* a misuse, and leaves what is damaged alone. Whoever holds the heap's lock
//! takes the note, unlocks, and reports it.
#![cfg_attr(not(feature = "checked"), allow(dead_code, unreachable_pub))]

#[cfg(feature = "checked")]
mod guarded;
#[cfg(all(feature = "hardened", not(feature = "checked")))]
mod hardened;
#[cfg(feature = "checked")]
mod header;
#[cfg(feature = "checked")]
mod lead;
#[cfg(feature = "checked")]
mod quarantine;

mod hooks;
pub(crate) mod misuse;
mod owner;

#[cfg(feature = "checked")]
pub(crate) use self::guarded::Guarded as Guard;
#[cfg(all(feature = "hardened", not(feature = "checked")))]
pub(crate) use self::hardened::Hardened as Guard;
#[cfg(not(feature = "hardened"))]
pub(crate) use self::hooks::Plain as Guard;
pub(crate) use self::hooks::{Ground, Hooks};
pub(crate) use self::misuse::MisuseKind;

/// Whether the feature `checked` is on. Any crate in a build can turn it on for all.
pub const CHECKED: bool = cfg!(feature = "checked");

/// Whether the feature `hardened` is on, as it is with `checked`.
pub const HARDENED: bool = cfg!(feature = "hardened");

/// Whether there are checks, and caches too. A block may then never reach its engine, so the front ends
/// keep its mark; and what the caches and slabs keep among the blocks is sealed.
pub(crate) const SEALED: bool = HARDENED && Guard::CACHES;

/// Whether a block is zeroed as it is freed. A guarded one is poisoned instead.
pub(crate) const WIPES: bool = SEALED && cfg!(feature = "wipe");

/// What a seal gains as its words gain 1. It is odd, and eight times it fits in an x86 instruction.
pub(crate) const SEAL_STEP: usize = 0x0b9a_ca07;

/// A word that no stray write is likely to make, for the sum of these `words` at `address`. Two small
/// changes, to a word and to its seal, don't cancel.
#[inline(always)]
pub(crate) const fn seal(address: usize, words: usize) -> usize {
    address.wrapping_add(words.wrapping_mul(SEAL_STEP))
}

/// Whether a shared heap does long work in steps, and gives a huge block a chunk of its own. A
/// microcontroller's heap is too small to need that, and the checks look at whole blocks anyway.
pub(crate) const STEPWISE: bool = !crate::base::COMPACT && Guard::CACHES;

/// What this build's checks find. With no checks, there is no such value.
pub(crate) type Finding = <Guard as Hooks>::Finding;

#[cfg(all(doctest, feature = "checked"))]
#[doc = include_str!("../../../docs/checks.md")]
struct Manual;
