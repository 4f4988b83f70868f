//! Simulated CPUs. A thread runs *as* a CPU, and a mutex for each stands in for masking its interrupts.

use std::cell::Cell;
use std::sync::Mutex;
use std::{mem, thread};

use runheap::{CpuSlot, Cpus, SmpHeap};

/// The CPUs that there are.
pub const CPUS: usize = 256;

thread_local! {
    static CURRENT: Cell<Option<usize>> = const { Cell::new(None) };
    static MASKED: Cell<bool> = const { Cell::new(false) };
    /// A heap that [`takes_a_lock`] has frozen, and is still in.
    static FROZEN: Cell<Option<&'static SmpHeap<MockCpus>>> = const { Cell::new(None) };
}

/// A [`Cpus`], with as many of the optional methods as a test asks for.
pub struct MockCpus {
    slots: Box<[Mutex<CpuSlot>]>,
    has_calls: bool,
    has_drain: bool,
}

impl MockCpus {
    /// With none. The heap then counts other CPUs' caches as live, which is how tests measure them.
    pub fn without_calls() -> Self {
        Self {
            slots: (0..CPUS).map(|_| Mutex::default()).collect(),
            has_calls: false,
            has_drain: false,
        }
    }

    /// With `on_each_cpu`.
    pub fn with_calls() -> Self {
        Self {
            has_calls: true,
            ..Self::without_calls()
        }
    }

    /// The same, with `for_each_slot` too.
    #[must_use]
    pub fn and_drain(self) -> Self {
        Self {
            has_drain: true,
            ..self
        }
    }
}

/// With them all.
impl Default for MockCpus {
    fn default() -> Self {
        Self::with_calls().and_drain()
    }
}

// SAFETY: the slots belong to this value, and each is behind a mutex. An assertion here fails only
// if the heap breaks its side of the contract.
unsafe impl Cpus for MockCpus {
    fn with_slot<T>(&self, f: impl FnOnce(Option<&CpuSlot>) -> T) -> T {
        assert!(!MASKED.replace(true), "with_slot was re-entered");
        let slot = CURRENT.get().map(|cpu| self.slots[cpu].lock().unwrap());
        let result = f(slot.as_deref());
        MASKED.set(false);
        result
    }

    fn on_each_cpu(&self, f: &(dyn Fn() + Sync)) {
        assert!(!is_masked(), "on_each_cpu was called inside with_slot");
        if self.has_calls {
            (0..CPUS).for_each(|cpu| as_cpu(cpu, f));
        } else {
            f();
        }
    }

    fn for_each_slot(&self, f: &(dyn Fn(&CpuSlot) + Sync)) {
        assert!(!is_masked(), "for_each_slot was called inside with_slot");
        let slots = self.slots.iter().filter(|_| self.has_drain);
        slots.flat_map(Mutex::try_lock).for_each(|slot| f(&slot));
    }

    fn relax(&self) {
        assert!(is_masked(), "a lock was taken outside with_slot");
        if !thaw() {
            thread::yield_now();
        }
    }
}

/// Runs `call`, and returns whether it took any lock of `heap`, which no other thread may be using.
///
/// The heap is frozen meanwhile, until a wait for a lock thaws it.
pub fn takes_a_lock(heap: &SmpHeap<MockCpus>, call: impl FnOnce()) -> bool {
    struct Thaw;

    impl Drop for Thaw {
        fn drop(&mut self) {
            thaw();
        }
    }

    heap.freeze();
    let _at_the_latest = Thaw;
    // SAFETY: the reference is taken back before this call ends, in any way.
    FROZEN.set(Some(unsafe {
        mem::transmute::<&SmpHeap<_>, &SmpHeap<_>>(heap)
    }));
    call();
    !thaw()
}

/// Thaws the heap that is frozen, and returns whether there was one.
fn thaw() -> bool {
    // SAFETY: this thread has frozen it.
    FROZEN.take().map(|heap| unsafe { heap.thaw() }).is_some()
}

/// Whether this thread is inside `with_slot`.
pub fn is_masked() -> bool {
    MASKED.get()
}

/// The CPU that this thread runs as.
pub fn current() -> Option<usize> {
    CURRENT.get()
}

/// Runs `work` on this thread, as `cpu`. Outside such a call, a thread has no slot.
pub fn as_cpu<T>(cpu: usize, work: impl FnOnce() -> T) -> T {
    let before = CURRENT.replace(Some(cpu));
    let result = work();
    CURRENT.set(before);
    result
}

/// Runs `work` on so many CPUs at once.
pub fn in_parallel(cpus: usize, work: impl Fn(usize) + Sync) {
    thread::scope(|scope| {
        for cpu in 0..cpus {
            let work = &work;
            scope.spawn(move || as_cpu(cpu, || work(cpu)));
        }
    });
}
