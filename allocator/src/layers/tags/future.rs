//! Scopes for tasks that an executor polls.

use core::pin::Pin;
use core::task::{self, Poll};

use super::{Context, Key, Mode, SavedScope, Tag, Tags};
use crate::base::*;

impl<C: Context, M: Mode> Tags<C, M> {
    /// Gives `future` a scope of its own, with `tag` within the current one, in each poll and as it
    /// is dropped.
    ///
    /// It may hold further scopes across an `.await`: they are put away while other tasks run.
    pub fn scoped<F: Future>(&self, tag: Tag, future: F) -> Scoped<'_, F, C, M> {
        let key = self.key(tag);
        Scoped {
            future: Some(future),
            scope: key.as_saved(),
            tags: self,
            key,
        }
    }
}

/// A future with a tag, from [`Tags::scoped`].
#[must_use = "a future does nothing unless it is polled"]
pub struct Scoped<'a, F, C: Context, M: Mode> {
    /// It is pinned with the whole, and is `None` only as that is dropped.
    future: Option<F>,
    /// The future's while it waits, and its caller's while it runs.
    scope: SavedScope,
    tags: &'a Tags<C, M>,
    key: Key<'a, C, M>,
}

/// Swaps the scopes when it is made, and again when it is dropped, even by a panic.
struct Swapped<'a, C: Context, M: Mode>(&'a Tags<C, M>, &'a mut SavedScope);

impl<'a, C: Context, M: Mode> Swapped<'a, C, M> {
    fn new(tags: &'a Tags<C, M>, scope: &'a mut SavedScope) -> Self {
        *scope = tags.switch(mem::take(scope));
        Self(tags, scope)
    }
}

impl<C: Context, M: Mode> Drop for Swapped<'_, C, M> {
    fn drop(&mut self) {
        *self.1 = self.0.switch(mem::take(self.1));
    }
}

impl<F: Future, C: Context, M: Mode> Future for Scoped<'_, F, C, M> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<F::Output> {
        // SAFETY: the future is never moved, here or in `drop`, and the whole is `Unpin` only if it is.
        let this = unsafe { self.get_unchecked_mut() };
        let _swapped = Swapped::new(this.tags, &mut this.scope);
        // SAFETY: likewise.
        let future = unsafe { Pin::new_unchecked(&mut this.future) }.as_pin_mut();
        future.map_or(Poll::Pending, |future| future.poll(context))
    }
}

impl<F, C: Context, M: Mode> Drop for Scoped<'_, F, C, M> {
    fn drop(&mut self) {
        // A scope that it still holds would else bring back, for the caller, one that was the future's.
        let _swapped = Swapped::new(self.tags, &mut self.scope);
        self.future = None;
    }
}

impl<F, C: Context, M: Mode> fmt::Debug for Scoped<'_, F, C, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scoped").field(&self.key).finish()
    }
}
