//! Scopes: which key this CPU's allocations go to.
#![forbid(unsafe_code)]

use core::marker::PhantomData;

use super::table::UNATTRIBUTED;
use super::{Context, KeyId, Mode, Owner, Tag, Tags};
use crate::base::*;

impl<C: Context, M: Mode> Tags<C, M> {
    /// Tags what this CPU allocates, until the scope is dropped.
    #[inline]
    pub fn enter(&self, tag: Tag) -> Scope<'_, C, M> {
        let key = self.key(tag);
        let mut scope = Scope::begin(self, key.index);
        scope.pin = Some(key);
        scope
    }

    /// Looks `tag` up once, within the current scope, for a task or a hot path to enter many times.
    #[inline]
    pub fn key(&self, tag: Tag) -> Key<'_, C, M> {
        let index = self.mode.table().and_then(|table| {
            let outer = table.key_of_word(C::scope_word());
            // Without its origin, it would pass for `system`'s.
            (outer != UNATTRIBUTED || tag.has_origin())
                .then(|| table.intern(tag.within(table.tag(outer))))?
        });
        Key {
            tags: self,
            index: index.unwrap_or(UNATTRIBUTED),
        }
    }

    /// For a task switch: puts the scopes of the next task in force, and returns those of the last.
    #[inline]
    pub fn switch(&self, next: SavedScope) -> SavedScope {
        if self.mode.table().is_none() {
            return SavedScope::NONE;
        }
        let last = SavedScope(C::scope_word());
        C::set_scope_word(next.0);
        last
    }

    /// Whose a block would be if it were allocated now. `None` if tags are off, or the table had no
    /// room for the scope.
    pub fn current(&self) -> Option<Owner> {
        let key = self.mode.table()?.key_of_word(C::scope_word());
        self.owner(KeyId(key as u16))
    }

    /// The owner of the live blocks of `key`. `None` if tags are off, or they are unattributed.
    pub fn owner(&self, key: KeyId) -> Option<Owner> {
        let (table, key) = (self.mode.table()?, usize::from(key.0));
        (key != UNATTRIBUTED && key < table.keys()).then(|| table.tag(key).owner())
    }
}

/// A tag that has been looked up, and keeps its place in the table.
pub struct Key<'a, C: Context, M: Mode> {
    tags: &'a Tags<C, M>,
    index: usize,
}

impl<C: Context, M: Mode> Key<'_, C, M> {
    /// Tags what this CPU allocates, until the scope is dropped. This is one load and one store,
    /// and takes nothing from the scope around it.
    #[inline]
    pub fn enter(&self) -> Scope<'_, C, M> {
        Scope::begin(self.tags, self.index)
    }

    /// A task's scopes, if this is the only one.
    pub(super) fn as_saved(&self) -> SavedScope {
        let table = self.tags.mode.table();
        SavedScope(table.map_or(0, |table| table.word_of(self.index)))
    }
}

impl<C: Context, M: Mode> Drop for Key<'_, C, M> {
    #[inline]
    fn drop(&mut self) {
        if let Some(table) = self.tags.mode.table() {
            table.unpin(self.index);
        }
    }
}

impl<C: Context, M: Mode> fmt::Debug for Key<'_, C, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let owner = self.tags.owner(KeyId(self.index as u16));
        f.debug_tuple("Key").field(&owner).finish()
    }
}

/// While it lives, this CPU's allocations have its tag. Dropping it brings back the scope before.
///
/// Scopes must end in the reverse of the order in which they began, or later blocks get the wrong
/// tag. So hold one across an `.await` only within [`Tags::scoped`].
#[must_use = "the scope ends when this is dropped"]
pub struct Scope<'a, C: Context, M: Mode> {
    tags: &'a Tags<C, M>,
    index: usize,
    outer: usize,
    pin: Option<Key<'a, C, M>>,
    stays_with_its_task: PhantomData<*const ()>,
}

impl<'a, C: Context, M: Mode> Scope<'a, C, M> {
    #[inline]
    fn begin(tags: &'a Tags<C, M>, index: usize) -> Self {
        let word = tags.mode.table().map_or(0, |table| table.word_of(index));
        Self {
            tags,
            index,
            outer: tags.switch(SavedScope(word)).0,
            pin: None,
            stays_with_its_task: PhantomData,
        }
    }
}

impl<C: Context, M: Mode> Drop for Scope<'_, C, M> {
    #[inline]
    fn drop(&mut self) {
        let ended = self.tags.switch(SavedScope(self.outer));
        if (self.tags.mode.table()).is_some_and(|table| ended.0 != table.word_of(self.index)) {
            // An inner scope has outlived this one, and will bring its key back.
            mem::forget(self.pin.take());
        }
    }
}

impl<C: Context, M: Mode> fmt::Debug for Scope<'_, C, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let owner = self.tags.owner(KeyId(self.index as u16));
        f.debug_tuple("Scope").field(&owner).finish()
    }
}

/// The scopes of a task that is not running: one word, from [`Tags::switch`]. The task may go on
/// on any CPU.
#[derive(Debug, Default)]
pub struct SavedScope(usize);

impl SavedScope {
    /// No scope, as a new task has.
    pub const NONE: Self = Self(0);
}
