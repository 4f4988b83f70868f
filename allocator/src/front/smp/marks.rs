//! With checks, the marks of an `SmpHeap`'s blocks, which any CPU changes with no lock.

use super::SmpHeap;
use crate::guard::{Guard, Hooks, MisuseKind, SEALED};
use crate::heap::Arena;
use crate::memory::Advice;
use crate::platform::{Cpus, Source};

impl<C: Cpus, A: Advice + Send, S: Source + Sync> SmpHeap<C, A, S> {
    /// Marks or unmarks `addr`, and returns whether it was marked. `None` if the caller may not wait,
    /// and a shared heap that may have it is locked.
    #[inline(always)]
    pub(super) fn set_mark(&self, addr: usize, is_live: bool, may_wait: bool) -> Option<bool> {
        // SAFETY: a live block keeps its chunk. For any other pointer, the user has broken a promise,
        // and the read can fault only if its chunk goes back to the source in this instant.
        let known = unsafe { self.atlas.set(addr, is_live) };
        known.or_else(|| {
            let found = self.search(may_wait, &|arena| self.chart(arena, addr, is_live));
            found.map(|was_marked| was_marked == Some(true))
        })
    }

    /// The same in one shared heap, if that has `addr`.
    pub(super) fn chart(&self, arena: &Arena<A>, addr: usize, is_live: bool) -> Option<bool> {
        let marks = SEALED.then(|| arena.engine.marks(addr))??;
        // SAFETY: a shared heap is reached only under its lock.
        unsafe { self.atlas.chart(marks, addr, is_live) }
    }

    /// The first value that `f` gives for a shared heap. `None` if there is none, and one was passed over.
    #[cold]
    fn search<T>(&self, may_wait: bool, f: &dyn Fn(&Arena<A>) -> Option<T>) -> Option<Option<T>> {
        let mut was_busy = false;
        let found = self.shards.iter().find_map(|lock| {
            let seen = self.cpus.with_slot(|_| match may_wait {
                true => Some(lock.with(&self.cpus, |shard| f(&shard.arena))),
                false => lock.try_with(|shard| f(&shard.arena)),
            });
            was_busy |= seen.is_none();
            seen?
        });
        (found.is_some() || !was_busy).then_some(found)
    }

    /// Whether a live block starts at `addr`, as far as can be told. It is then unmarked, or will be when
    /// it is really freed.
    #[inline(always)]
    pub(super) fn admit(&self, addr: usize, may_wait: bool) -> bool {
        let is_live = !SEALED || self.set_mark(addr, false, may_wait) != Some(false);
        (!is_live).then(|| self.report_unmarked(addr, may_wait));
        is_live
    }

    #[cold]
    fn report_unmarked(&self, addr: usize, may_wait: bool) {
        // A block that waits to be freed holds a link, and so looks like the inside of a live one.
        may_wait.then(|| self.work(|mut cpu| cpu.free_deferred()));
        let is_plain = may_wait || self.deferred.is_empty();
        let found = self.search(may_wait, &|arena| arena.engine.diagnose(addr));
        Guard::report(match found {
            Some(None) => Guard::stray(addr),
            Some(finding) if is_plain => finding,
            _ => Guard::finding(MisuseKind::DoubleFree, addr),
        });
    }
}
