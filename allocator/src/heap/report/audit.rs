//! The heap's audit of itself.

use crate::base::*;
use crate::heap::arena::Arena;
use crate::memory::{Advice, Kind};

/// [`Heap::check`](crate::Heap::check).
pub(crate) fn audit(arena: &Arena<impl Advice>) -> Result<(), Corruption> {
    let (out, is_exact) = (arena.engine.check()?, arena.engine.padded() == 0);
    let mut accounted = arena.used().saturating_add(arena.cache.table_len());
    for class in SizeClass::first(arena.cache.classes()) {
        for block in arena.cache.checked_blocks(class)? {
            let kind = arena.engine.kind_at(block.addr().get(), class);
            let is_medium = class.index() >= SMALL_CLASSES;
            let is_fit = kind.is_some_and(|kind| (kind == Kind::Padded) == is_medium);
            ensure(is_fit, "Stacked", block.addr().get())?;
            accounted = accounted.saturating_add(class.len());
        }
    }
    // Only padding holds bytes that are not charged.
    let adds_up = accounted == out || accounted < out && !is_exact;
    ensure(adds_up, "Charged", 0)
}

/// Whether `block` can be a block of `class` that `arena` has handed out.
pub(crate) fn has_lent(arena: &Arena<impl Advice>, class: SizeClass, block: NonNull<u8>) -> bool {
    let is_cached = (arena.cache.blocks(class)).is_some_and(|all| all.contains(&Some(block)));
    arena.engine.kind_at(block.addr().get(), class).is_some() && !is_cached
}
