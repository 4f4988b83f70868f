//! Threads, as tags see them.

use core::cell::Cell;
use core::ffi::c_void;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use runheap::tags::{Context, Cpu};

use super::exit::OnExit;

/// A thread that has not asked for a number yet.
const UNASKED: usize = usize::MAX;
/// A thread for which there was no number, or that has given its own back.
const WITHOUT: usize = usize::MAX - 1;

/// A bit for each number that a thread has.
static TAKEN: AtomicUsize = AtomicUsize::new(0);

static EXIT: OnExit = OnExit::new(give_back);

/// `bit` is the thread's bit of [`TAKEN`].
extern "C" fn give_back(bit: *mut c_void) {
    NUMBER.set(WITHOUT);
    TAKEN.fetch_and(!bit.addr(), Release);
}

std::thread_local! {
    static SCOPE: Cell<usize> = const { Cell::new(0) };
    static NUMBER: Cell<usize> = const { Cell::new(UNASKED) };
}

/// The [`Context`] of a Unix program: each thread has its own scopes, and counts as a CPU.
///
/// A thread takes the lowest number that is free, and gives it back when it ends. There are no call
/// stacks, since hosted code is not built with frame pointers by default.
#[derive(Clone, Copy, Debug)]
pub struct ThreadContext;

impl ThreadContext {
    /// This thread's number, for [`Query::cpus`](runheap::tags::Query::cpus).
    pub fn cpu() -> usize {
        Self::with_cpu(|(Cpu::Exclusive(cpu) | Cpu::Shared(cpu))| cpu)
    }
}

// SAFETY: the thread-locals have no destructors, so reaching them never panics.
unsafe impl Context for ThreadContext {
    #[inline]
    fn scope_word() -> usize {
        SCOPE.get()
    }

    #[inline]
    fn set_scope_word(word: usize) {
        SCOPE.set(word);
    }

    #[inline(always)]
    fn with_cpu<T>(f: impl FnOnce(Cpu) -> T) -> T {
        match NUMBER.get() {
            number @ ..WITHOUT => f(Cpu::Exclusive(number)),
            _ => f(without_number()),
        }
    }
}

/// Takes a number if this thread has not tried to.
#[cold]
fn without_number() -> Cpu {
    let take_lowest = |taken: usize| Some(taken | taken.checked_add(1)?);
    let is_first = NUMBER.replace(WITHOUT) == UNASKED;
    if is_first && let Some(bit) = EXIT.value() {
        // The thread has a number, and has lost its thread-locals.
        NUMBER.set(bit.addr().trailing_zeros() as usize);
        return Cpu::Exclusive(NUMBER.get());
    }
    if is_first && let Ok(taken) = TAKEN.fetch_update(Acquire, Relaxed, take_lowest) {
        let number = taken.trailing_ones() as usize;
        let bit = ptr::without_provenance_mut(1 << number);
        // SAFETY: `give_back` is safe.
        if NonNull::new(bit).is_some_and(|bit| unsafe { EXIT.arm(bit) }) {
            NUMBER.set(number);
            return Cpu::Exclusive(number);
        }
        give_back(bit);
    }
    Cpu::Shared(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_goes_back_though_the_thread_locals_have_gone_first() {
        let number = ThreadContext::cpu();
        assert_eq!(TAKEN.load(Relaxed), 1 << number);
        NUMBER.set(UNASKED);
        assert_eq!(ThreadContext::cpu(), number);
        EXIT.fire_after(|| NUMBER.set(UNASKED));
        assert_eq!(TAKEN.load(Relaxed), 0);
    }
}
