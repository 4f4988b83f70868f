//! How one CPU lends another a closure.
//!
//! # Invariants
//! - **Awaited**: a [`Letter`] outlives every delivery of it, as its sender waits for them all.

use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

type Address = *mut Letter<'static>;

const CLOSED: Address = ptr::null_mut();
const EMPTY: Address = ptr::without_provenance_mut(1);

struct Letter<'a> {
    work: &'a (dyn Fn() + Sync),
    /// The deliveries that have not been run to their end.
    unfinished: AtomicUsize,
}

/// Room for one letter. Only the CPU that owns it opens, closes and serves it.
pub(super) struct Mailbox(AtomicPtr<Letter<'static>>);

impl Mailbox {
    pub(super) const fn closed() -> Self {
        Self(AtomicPtr::new(CLOSED))
    }

    pub(super) fn open(&self) {
        // It may be open already, with a letter in it.
        let _ = self.0.compare_exchange(CLOSED, EMPTY, Release, Relaxed);
    }

    /// Returns false if there is a letter to serve first.
    pub(super) fn try_close(&self) -> bool {
        let closed = self.0.compare_exchange(EMPTY, CLOSED, Release, Relaxed);
        closed.is_ok()
    }

    pub(super) fn is_open(&self) -> bool {
        self.0.load(Acquire) != CLOSED
    }

    pub(super) fn has_letter(&self) -> bool {
        is_letter(self.0.load(Relaxed))
    }

    /// Runs the closure that is waiting, if there is one.
    pub(super) fn serve(&self) {
        let take = |address| is_letter(address).then_some(EMPTY);
        if let Ok(letter) = self.0.fetch_update(AcqRel, Relaxed, take) {
            // SAFETY: by *Awaited* the letter lives until the count drops, which is its last use.
            unsafe {
                ((*letter).work)();
                (*letter).unfinished.fetch_sub(1, Release);
            }
        }
    }
}

fn is_letter(address: Address) -> bool {
    address != CLOSED && address != EMPTY
}

/// Puts `work` in each mailbox that is open, and calls the `ring` that comes with it. Then it runs
/// `meanwhile`, and waits until all have run `work`. Whenever it waits, it calls `relax`.
pub(super) fn deliver<'a>(
    work: &(dyn Fn() + Sync),
    mailboxes: impl Iterator<Item = (&'a Mailbox, impl FnOnce())>,
    meanwhile: impl FnOnce(),
    relax: impl Fn(),
) {
    let letter = Letter {
        work,
        unfinished: AtomicUsize::new(0),
    };
    let address: Address = ptr::from_ref(&letter).cast_mut().cast();
    for (mailbox, ring) in mailboxes {
        letter.unfinished.fetch_add(1, Relaxed);
        loop {
            match mailbox.0.compare_exchange(EMPTY, address, Release, Relaxed) {
                Ok(_) => break ring(),
                Err(CLOSED) => {
                    letter.unfinished.fetch_sub(1, Relaxed);
                    break;
                }
                Err(_) => relax(),
            }
        }
    }
    // A panic does not unwind on this target, so nothing skips the wait that keeps *Awaited*.
    meanwhile();
    while letter.unfinished.load(Acquire) != 0 {
        relax();
    }
}
