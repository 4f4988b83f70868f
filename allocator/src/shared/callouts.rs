//! Who is inside a heap's source or hook, so that a nested request does not call it again.
//!
//! Each caller's entry lives on its own stack, so there is no limit to them and nobody waits.

use core::cell::Cell;
use core::ptr::NonNull;

use super::Shared;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Callee {
    Source,
    Hook,
}

struct Entry {
    key: (Callee, usize),
    next: Cell<Option<NonNull<Entry>>>,
}

/// A list of the calls in progress. An entry leaves it before its stack frame ends.
pub(crate) struct Callouts(Cell<Option<NonNull<Entry>>>);

impl Callouts {
    pub(crate) const fn new() -> Self {
        Self(Cell::new(None))
    }

    /// The first link that is empty, or leads to an entry with `key`.
    fn link_to(&self, key: (Callee, usize)) -> &Cell<Option<NonNull<Entry>>> {
        let mut link = &self.0;
        // SAFETY: an entry in the list is alive, and is used only under the lock that guards it.
        while let Some(entry) = link.get().map(|entry| unsafe { entry.as_ref() })
            && entry.key != key
        {
            link = &entry.next;
        }
        link
    }
}

/// Runs `call`, which never unwinds, unless this caller is inside `callee` already, and may not
/// enter it twice.
pub(super) fn call_out<T>(
    heap: &impl Shared,
    callee: Callee,
    call: impl FnOnce() -> T,
) -> Option<T> {
    if callee == Callee::Source && heap.source().is_some_and(|source| source.is_reentrant()) {
        return Some(call());
    }
    let key = (callee, heap.source().map_or(0, |source| source.caller()));
    let entry = Entry {
        key,
        next: Cell::new(None),
    };
    let entered = heap.with_state(|state| {
        let link = state.callouts.link_to(key);
        let is_first = link.get().is_none();
        if is_first {
            link.set(Some(NonNull::from(&entry)));
        }
        is_first
    });
    entered.then(|| {
        let result = call();
        heap.with_state(|state| state.callouts.link_to(key).set(entry.next.get()));
        result
    })
}
