//! The heap's audit of itself.

use crate::base::*;
use crate::heap::arena::Arena;
use crate::memory::{Advice, Kind};

/// [`Heap::check`](crate::Heap::check).
pub(crate) fn audit(arena: &Arena<impl Advice>) -> Result<(), Corruption> {
    let (cache, out) = (&arena.cache, arena.engine.check()?);
    ensure(cache.is_anchored(|it| arena.engine.holds(it)), "Stacked", 0)?;
    let mut accounted = arena.used().saturating_add(cache.overhead());
    for class in cache.classes() {
        for block in cache.checked_blocks(class)? {
            let kind = arena.engine.kind_at(block.addr().get(), class);
            let is_fit = kind.is_some_and(|kind| (kind == Kind::Padded) != class.is_exact());
            ensure(is_fit, "Stacked", block.addr().get())?;
            accounted = accounted.saturating_add(class.len());
        }
    }
    // Only padding, and a block that is sliding, hold bytes that are not charged.
    let has_slack = || arena.counters.widened > 0 || arena.engine.has_padding();
    let adds_up = accounted == out || accounted < out && has_slack();
    ensure(adds_up, "Charged", 0)
}

/// Whether `block` can be a block of `class` that `arena` has handed out.
pub(crate) fn has_lent(arena: &Arena<impl Advice>, class: SizeClass, block: NonNull<u8>) -> bool {
    let cached = (arena.cache.class_of(class.len())).and_then(|class| arena.cache.blocks(class));
    let is_cached = cached.is_some_and(|all| all.contains(&Some(block)));
    arena.engine.kind_at(block.addr().get(), class).is_some() && !is_cached
}
