//! What only a CPU's cache needs: its cost to the heap's budget, and a way to leave its CPU.

use super::stack::loose_len;
use super::{Cache, Header, Shape, Stack};
use crate::base::*;
use crate::memory::deferred::{Deferred, Taken};

impl Stack<'_> {
    /// The bytes of the block for `depth` loose slots.
    pub(crate) fn len_at(depth: usize) -> usize {
        loose_len(depth)
    }

    /// The bytes of its loose slots and of all that they can hold, if it had that `depth`.
    pub(crate) fn cost_at(&self, depth: usize) -> usize {
        loose_cost(self.class, depth)
    }
}

fn loose_cost(class: SizeClass, depth: usize) -> usize {
    loose_len(depth) + depth * class.len()
}

impl Cache {
    /// The [`cost`](Self::cost) of a new cache of that shape.
    pub(crate) fn first_cost(shape: Shape) -> usize {
        let fixed = shape.classes().filter(|_| COMPACT);
        let blocks = fixed.map(|class| shape.depth(class) * class.len());
        Self::len_for(shape) + blocks.sum::<usize>()
    }

    /// The most bytes that it can keep from its heap, until a stack is deepened.
    pub(crate) fn cost(&self) -> usize {
        let first = self.has_table().then(|| Self::first_cost(self.shape()));
        let loose = self.loose().map(|(class, depth)| loose_cost(class, depth));
        first.unwrap_or(0) + loose.sum::<usize>()
    }

    /// The blocks that make up its [`overhead`](Self::overhead).
    pub(crate) fn own_blocks(&self) -> usize {
        usize::from(self.has_table()) + self.loose().count()
    }

    /// The classes that have loose slots, and how many.
    fn loose(&self) -> impl Iterator<Item = (SizeClass, usize)> {
        let depths = self.classes().map(|it| Some((it, self.find(it)?.1)));
        depths.flatten().filter(|&(_, depth)| !COMPACT && depth > 0)
    }
}

/// Caches that have been taken from their CPUs, and wait to be freed. Adding one takes no lock.
pub(crate) struct Orphans(Deferred);

impl Orphans {
    pub(crate) const fn new() -> Self {
        Self(Deferred::new())
    }

    pub(crate) fn push(&self, cache: Cache) {
        cache
            .into_table()
            .into_iter()
            .for_each(|it| self.0.push(it));
    }

    /// The next one. Those that have come since `adopted` was filled move there once it is empty.
    pub(crate) fn pop(&self, Adopted(tables): &mut Adopted) -> Option<Cache> {
        let table = tables.next().or_else(|| {
            *tables = self.0.take();
            tables.next()
        })?;
        // SAFETY: the block is a cache's whole table. Its link has spoiled only the history, which
        // may hold any numbers.
        let ends = unsafe { table.into_raw().cast::<Header>().add(1) };
        Some(Cache(ends.cast()))
    }
}

/// The orphans that are next to be freed.
pub(crate) struct Adopted(Taken);

impl Adopted {
    pub(crate) const NONE: Self = Self(Taken::NONE);
}
