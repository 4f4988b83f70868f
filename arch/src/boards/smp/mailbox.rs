//! How one CPU lends another a closure.
//!
//! # Invariants
//! - **Awaited**: a [`Letter`] outlives every delivery of it, as its sender withdraws those that
//!   have not been taken, or else waits for them.

use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
#[cfg(not(loom))]
use core::sync::atomic::{AtomicPtr, AtomicUsize};

#[cfg(loom)]
use loom::sync::atomic::{AtomicPtr, AtomicUsize};

type Address = *mut Letter<'static>;

const CLOSED: Address = ptr::null_mut();
const EMPTY: Address = ptr::without_provenance_mut(1);
/// A letter has been withdrawn, and the owner has not looked since. Nobody waits for it until it does.
const UNANSWERED: Address = ptr::without_provenance_mut(2);

struct Letter<'a> {
    work: &'a (dyn Fn() + Sync),
    /// The deliveries that have not been run to their end.
    unfinished: AtomicUsize,
}

/// Room for one letter. Only the CPU that owns it opens, closes and serves it.
#[cfg_attr(loom, derive(Default))]
pub(crate) struct Mailbox(AtomicPtr<Letter<'static>>);

impl Mailbox {
    #[cfg(not(loom))]
    pub(crate) const fn closed() -> Self {
        Self(AtomicPtr::new(CLOSED))
    }

    pub(crate) fn open(&self) {
        // It may be open already, with a letter in it.
        let _ = self.0.compare_exchange(CLOSED, EMPTY, Release, Relaxed);
    }

    /// Returns false if there is a letter to serve first.
    pub(crate) fn try_close(&self) -> bool {
        let closed = self.0.compare_exchange(EMPTY, CLOSED, Release, Relaxed);
        closed.is_ok()
    }

    pub(crate) fn is_open(&self) -> bool {
        self.0.load(Acquire) != CLOSED
    }

    pub(crate) fn has_letter(&self) -> bool {
        is_letter(self.0.load(Relaxed))
    }

    /// Runs the closure that is waiting, if there is one.
    pub(crate) fn serve(&self) {
        let take = |address| is_letter(address).then_some(EMPTY);
        if let Ok(letter) = self.0.fetch_update(AcqRel, Relaxed, take)
            && letter != UNANSWERED
        {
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
/// `meanwhile`, and waits until all have run `work`. Whenever it waits, it calls `relax`. Once that
/// returns false, it waits only for those that have begun.
pub(crate) fn deliver<'a>(
    work: &(dyn Fn() + Sync),
    mailboxes: impl Iterator<Item = (&'a Mailbox, impl FnOnce())> + Clone,
    meanwhile: impl FnOnce(),
    relax: impl Fn() -> bool,
) {
    let letter = Letter {
        work,
        unfinished: AtomicUsize::new(0),
    };
    let address: Address = ptr::from_ref(&letter).cast_mut().cast();
    for (mailbox, ring) in mailboxes.clone() {
        letter.unfinished.fetch_add(1, Relaxed);
        loop {
            match mailbox.0.compare_exchange(EMPTY, address, Release, Relaxed) {
                Ok(_) => break ring(),
                Err(other) if other != CLOSED && other != UNANSWERED && relax() => {}
                Err(_) => {
                    letter.unfinished.fetch_sub(1, Relaxed);
                    break;
                }
            }
        }
    }
    // A panic does not unwind on this target, so nothing skips the wait that keeps *Awaited*.
    meanwhile();
    while letter.unfinished.load(Acquire) != 0 {
        if !relax() {
            let withdraw =
                |it: &Mailbox| it.0.compare_exchange(address, UNANSWERED, Relaxed, Relaxed);
            let count = mailboxes
                .clone()
                .filter(|it| withdraw(it.0).is_ok())
                .count();
            letter.unfinished.fetch_sub(count, Relaxed);
        }
    }
}
