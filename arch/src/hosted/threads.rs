//! Threads as the CPUs of the process's heap: their first call, their end, and `fork`.

use core::cell::Cell;
use core::ffi::c_void;
use core::ptr::NonNull;

use runheap::{CpuSlot, Cpus};

use super::exit::OnExit;
use super::heap::HEAP;
use super::os;
use super::seats::{self, Seat};

// None of these has a destructor, so they can still be reached from those of other thread-locals.
std::thread_local! {
    /// The seat that this thread owns.
    static SEAT: Cell<Option<&'static Seat>> = const { Cell::new(None) };
    static HAS_ASKED: Cell<bool> = const { Cell::new(false) };
    /// Threads that race to set up may each add the handlers, and only the outermost ones act.
    static FORK_DEPTH: Cell<usize> = const { Cell::new(0) };
}

pub(super) struct Threads;

// SAFETY: only `HEAP` has a `Threads`, and *Gated* keeps the users of a slot apart.
unsafe impl Cpus for Threads {
    #[inline(always)]
    fn with_slot<T>(&self, f: impl FnOnce(Option<&CpuSlot>) -> T) -> T {
        // SAFETY: the seat is this thread's. The heap does not call `with_slot` inside itself, and
        // signal handlers may not allocate, as with `malloc`.
        unsafe { Seat::with_slot(SEAT.get(), f) }
    }

    fn for_each_slot(&self, f: &(dyn Fn(&CpuSlot) + Sync)) {
        seats::for_each_slot(f);
    }

    fn relax(&self) {
        // The holder may have been preempted.
        os::give_way();
    }
}

/// Runs `call`, which uses the heap, once this thread has asked for a seat.
#[inline(always)]
pub(super) fn seated<T>(call: impl FnOnce() -> T) -> T {
    /// It makes the call itself, so that the fast path need save no registers for it.
    #[cold]
    #[inline(never)]
    fn unseated<T>(call: impl FnOnce() -> T) -> T {
        (!HAS_ASKED.replace(true)).then(sit_down);
        call()
    }

    match SEAT.get() {
        Some(_) => call(),
        None => unseated(call),
    }
}

/// A thread for which this fails works on the shared heaps.
fn sit_down() {
    set_up();
    if let Some(seat) = EXIT.value() {
        // SAFETY: the value is this thread's seat, and seats stay for good.
        return SEAT.set(Some(unsafe { seat.cast().as_ref() }));
    }
    let Some(seat) = Seat::take() else { return };
    // SAFETY: this thread owns the seat until that call, or else gives it up here.
    unsafe {
        if !EXIT.arm(NonNull::from(seat).cast()) {
            return seat.vacate();
        }
    }
    SEAT.set(Some(seat));
}

static EXIT: OnExit = OnExit::new(stand_up);

/// # Safety
/// `seat` must be a seat that this thread owns.
unsafe extern "C" fn stand_up(seat: *mut c_void) {
    // SAFETY: the caller's promise, and seats stay for good.
    let seat = unsafe { &*seat.cast::<Seat>() };
    HAS_ASKED.set(true);
    SEAT.set(Some(seat));
    // A claim would hide the slot. It is left as new, for the next owner.
    seats::without_visitors(|| {
        HEAP.cpu_offline();
        HEAP.cpu_online();
    });
    SEAT.set(None);
    // SAFETY: the thread has forgotten it.
    unsafe { seat.vacate() };
}

/// The first call sets up `fork`, before any lock has been taken.
fn set_up() {
    // SAFETY: the handlers are functions of this program, and take no arguments.
    EXIT.key(|| unsafe {
        libc::pthread_atfork(
            Some(before_fork),
            Some(after_fork::<false>),
            Some(after_fork::<true>),
        );
        // The trial needs a mapping, which may not be had by the time that pages are to go back.
        #[cfg(target_os = "linux")]
        let _ = os::advice_zeroes();
    });
}

/// Fork handlers nest in the order of their registration, and any that is older than the heap's runs
/// while the heap is frozen. So this goes ahead of the program's constructors, whose priorities
/// start at 101.
#[cfg(target_os = "linux")]
#[used]
#[unsafe(link_section = ".init_array.00100")]
static SET_UP_AT_LOAD: extern "C" fn() = {
    extern "C" fn at_load() {
        set_up();
    }
    at_load
};

extern "C" fn before_fork() {
    if FORK_DEPTH.replace(FORK_DEPTH.get() + 1) == 0 {
        seats::bar_visitors();
        HEAP.freeze();
    }
}

extern "C" fn after_fork<const IN_CHILD: bool>() {
    if FORK_DEPTH.replace(FORK_DEPTH.get() - 1) == 1 {
        // SAFETY: `before_fork` barred visitors and froze the heap, on this thread. A child has no
        // other thread, and neither the source nor a hook forks.
        unsafe {
            if IN_CHILD {
                seats::give_up_on_the_busy();
                seats::admit_visitors();
                HEAP.thaw_alone();
            } else {
                HEAP.thaw();
                seats::admit_visitors();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use core::alloc::{GlobalAlloc, Layout};

    use runheap::TryStats;

    use super::*;
    use crate::hosted::HostedHeap;

    #[test]
    fn a_cache_goes_back_though_the_thread_locals_have_gone_first() {
        let (heap, layout) = (HostedHeap::new(), Layout::new::<u64>());
        for _ in 0..100 {
            // SAFETY: the block is new, with this layout.
            unsafe { heap.dealloc(heap.alloc(layout), layout) };
        }
        assert_eq!(heap.used(), 0);
        assert_eq!(heap.try_stats().unwrap().live_bytes > 0, !runheap::CHECKED);
        let forget = || (SEAT.set(None), HAS_ASKED.set(false)).0;
        // Another key's destructor may come first, and use the heap.
        let seat = EXIT.value();
        forget();
        assert_eq!((heap.used(), EXIT.value()), (0, seat));
        EXIT.fire_after(forget);
        assert_eq!(heap.try_stats().unwrap().live_bytes, 0);
    }
}
