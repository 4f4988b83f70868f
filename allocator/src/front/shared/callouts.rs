//! Who is inside a heap's source or hook, so that a nested request does not call it again.
//!
//! This is a lock that turns a caller away. Each one's entry lives on its own stack, so there is no
//! limit to them and nobody waits.

use core::cell::Cell;

use super::HasState;
use crate::base::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Callee {
    Source,
    Hook,
}

type Link = Cell<Option<NonNull<Entry>>>;

struct Entry {
    key: (Callee, usize),
    next: Link,
}

/// A list of the calls in progress. An entry leaves it before its stack frame ends.
pub(crate) struct Callouts(Link);

// SAFETY: the entries are used only under the lock that guards the list.
unsafe impl Send for Callouts {}

impl Callouts {
    pub(crate) const fn new() -> Self {
        Self(Cell::new(None))
    }

    /// The first link that is empty, or leads to an entry with `key`.
    fn link_to(&self, key: (Callee, usize)) -> &Link {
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

/// Takes an entry out of the list, if it is there.
struct Leave<'a>(&'a Entry, &'a dyn HasState);

impl Drop for Leave<'_> {
    fn drop(&mut self) {
        let Self(entry, heap) = *self;
        heap.lend_state(&mut |state| {
            let link = state.callouts.link_to(entry.key);
            if link.get() == Some(entry.into()) {
                link.set(entry.next.get());
            }
        });
    }
}

/// Runs `call`, unless the caller in `key` is inside that callee already.
pub(super) fn call_out<T>(
    heap: &dyn HasState,
    key: (Callee, usize),
    call: impl FnOnce() -> T,
) -> Option<T> {
    let (next, mut is_first) = (Cell::new(None), false);
    let entry = Entry { key, next };
    // A mutex may panic, even as the entry leaves. This then tries again, and a second panic aborts.
    let if_unwinding = Leave(&entry, heap);
    heap.lend_state(&mut |state| {
        let link = state.callouts.link_to(key);
        is_first = link.get().is_none();
        link.set(link.get().or(Some(NonNull::from(&entry))));
    });
    let result = is_first.then(|| {
        let result = call();
        drop(Leave(&entry, heap));
        result
    });
    mem::forget(if_unwinding);
    result
}
