//! What an [`SmpHeap`](crate::SmpHeap) needs from its platform.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;

use crate::base::*;

/// The CPUs, or threads, that share an [`SmpHeap`](crate::SmpHeap).
///
/// ```
/// use runheap::{CpuSlot, Cpus};
/// # fn without_interrupts<T>(f: impl FnOnce() -> T) -> T { f() }
/// # fn cpu_number() -> Option<usize> { None }
///
/// struct MyCpus([CpuSlot; 8]);
///
/// // SAFETY: the slots belong to this value. With interrupts masked the task stays on its CPU, and
/// // only an NMI or a fault can come between, whose handlers use only the `nowait` calls.
/// unsafe impl Cpus for MyCpus {
///     fn with_slot<T>(&self, f: impl FnOnce(Option<&CpuSlot>) -> T) -> T {
///         without_interrupts(|| f(cpu_number().and_then(|cpu| self.0.get(cpu))))
///     }
/// }
/// ```
///
/// # Safety
/// - A slot is shown to one heap only, ever, and to one call of `with_slot` or `for_each_slot` at a
///   time. Each call sees what the one before it wrote.
/// - Masking does not stop an NMI or a page fault. So in those handlers either `with_slot` shows no
///   slot, or the kernel calls only the heap's `nowait` methods and `try_stats`, which ignore it.
/// - No method may unwind, and none but `on_each_cpu` may use the heap.
pub unsafe trait Cpus: Sync {
    /// Runs `f` with the current CPU's slot, or with `None` if it has none, as in early boot.
    ///
    /// The heap takes its locks only inside `f`. So for interrupt handlers to use the heap, this
    /// must mask interrupts, with or without a slot, and then leave them as it found them.
    fn with_slot<T>(&self, f: impl FnOnce(Option<&CpuSlot>) -> T) -> T;

    /// Runs `f` on every online CPU, this one included, and waits for them all. By default it runs
    /// on this one alone.
    ///
    /// It is called outside `with_slot`, and only by `purge`, `check` and `stats`, which `used` and
    /// `free` call. `f` uses the heap as an interrupt handler may.
    fn on_each_cpu(&self, f: &(dyn Fn() + Sync)) {
        f();
    }

    /// Runs `f` on the slot of each other CPU that can be kept out of `with_slot` for a moment, and
    /// skips any that can't be in a bounded time. By default it skips them all.
    ///
    /// This is how the heap takes back the caches of idle CPUs: before a request fails, in `purge`,
    /// and now and then for a CPU that can't get its part of the cache budget. So it is called outside
    /// `with_slot`, but from any request or free: perhaps in a handler, with a spin lock held,
    /// and on many CPUs at once. **Never wait without bound for a CPU that has interrupts masked.**
    ///
    /// `f` is a few instructions that take no lock, and may run on any CPU. It does no harm to
    /// give it the caller's own slot. Either send each CPU an interrupt whose handler calls
    /// `with_slot`, or keep a lock with each slot and try that. `cpu_offline` and `cpu_online`
    /// do nothing if they are shown no slot, so `with_slot` should wait for such a lock.
    fn for_each_slot(&self, f: &(dyn Fn(&CpuSlot) + Sync)) {
        let _ = f;
    }

    /// Called again and again, inside `with_slot` or `freeze`, while a lock is held elsewhere. A kernel
    /// answers TLB shootdowns here, since the holder may be waiting for one; a thread yields.
    fn relax(&self) {}

    /// Called inside `with_slot` when a slot first comes to hold something, which only
    /// [`cpu_offline`](crate::SmpHeap::cpu_offline) gives back. A thread arranges here to call that
    /// when it ends.
    fn slot_in_use(&self) {}
}

/// One CPU's part of an [`SmpHeap`](crate::SmpHeap): a few words, for the platform to keep with its
/// other per-CPU data. The CPU's cache is made from the heap, when it first needs one.
pub struct CpuSlot(pub(crate) UnsafeCell<SlotRoom>);

/// What the heap keeps in a slot is its own affair, so it also defines `CpuSlot::new`.
pub(crate) type SlotRoom = MaybeUninit<(u64, [usize; 3], [u32; 3])>;

// SAFETY: a slot has no public way in. The heap uses it only as `Cpus` allows: one call at a time.
unsafe impl Sync for CpuSlot {}
// SAFETY: it points only at blocks of the heap, which any CPU may use.
unsafe impl Send for CpuSlot {}

impl fmt::Debug for CpuSlot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CpuSlot").finish_non_exhaustive()
    }
}
