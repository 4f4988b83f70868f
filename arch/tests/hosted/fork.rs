//! `fork`, while other threads are inside the heap.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use crate::block::{Block, churn};
use crate::process::{alone, die_after};
use crate::{HEAP, MIB};

/// Runs `body` in a forked child, and returns its wait status: 0 if it finished.
fn in_fork(body: impl FnOnce()) -> i32 {
    // SAFETY: the child uses only the heap, which allows that, and never returns to the caller.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            die_after(30);
            libc::_exit(panic::catch_unwind(AssertUnwindSafe(body)).is_err().into());
        }
        let mut status = -1;
        assert!(child > 0 && libc::waitpid(child, &raw mut status, 0) == child);
        status
    }
}

/// Calls `body` while three threads keep the heap's locks and its source busy.
fn among_busy_threads<T>(body: impl FnOnce() -> T) -> T {
    let done = AtomicBool::new(false);
    let chores: [fn(u64); 3] = [
        |seed| drop(churn(seed, 200, 10)),
        |seed| drop(churn(seed, 20, 17)),
        |_| {
            drop(std::hint::black_box(Vec::<u8>::with_capacity(300 * MIB)));
            HEAP.purge();
        },
    ];
    let outcome = thread::scope(|scope| {
        for chore in chores {
            let done = &done;
            scope.spawn(move || (0..).take_while(|_| !done.load(Relaxed)).for_each(chore));
        }
        let outcome = panic::catch_unwind(AssertUnwindSafe(body));
        done.store(true, Relaxed);
        outcome
    });
    outcome.unwrap_or_else(|cause| panic::resume_unwind(cause))
}

/// Frees blocks from before the fork, grows the heap, purges it and audits it.
fn use_the_whole_heap(inherited: &mut Vec<Block>) {
    inherited.clear();
    churn(1, 200, 17);
    drop(std::hint::black_box(Vec::<u8>::with_capacity(600 * MIB)));
    HEAP.purge();
    HEAP.check().unwrap();
}

#[test]
fn the_child_of_a_busy_process_can_use_the_whole_heap() {
    alone(|| {
        let mut inherited = thread::spawn(|| churn(1, 100, 16)).join().unwrap();
        among_busy_threads(|| {
            for _ in 0..100 {
                assert_eq!(in_fork(|| use_the_whole_heap(&mut inherited)), 0);
            }
        });
    });
}

#[test]
fn two_threads_may_fork_at_once_and_their_children_may_fork_again() {
    let forks = || {
        let mut inherited = churn(2, 100, 16);
        for _ in 0..20 {
            let child = || {
                assert_eq!(in_fork(|| use_the_whole_heap(&mut inherited)), 0);
                use_the_whole_heap(&mut inherited);
            };
            assert_eq!(in_fork(child), 0);
        }
    };
    alone(|| {
        among_busy_threads(|| thread::scope(|scope| _ = [scope.spawn(forks), scope.spawn(forks)]))
    });
}

#[test]
fn a_child_may_start_threads() {
    alone(|| {
        // With no other thread at work, since the standard library has locks of its own.
        let inherited = thread::spawn(|| churn(1, 100, 16)).join().unwrap();
        let child = || {
            let mut inherited = inherited;
            among_busy_threads(|| use_the_whole_heap(&mut inherited));
        };
        assert_eq!(in_fork(child), 0);
    });
}

#[test]
fn fork_handlers_from_before_the_heaps_first_use_may_allocate() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    static IS_ON: AtomicBool = AtomicBool::new(false);

    extern "C" fn handler() {
        if IS_ON.load(Relaxed) {
            // No cache holds this, so it takes a lock.
            drop(std::hint::black_box(Vec::<u8>::with_capacity(MIB)));
            CALLS.fetch_add(1, Relaxed);
        }
    }

    extern "C" fn register() {
        // SAFETY: the handler is a function of this program, and takes no arguments.
        unsafe { libc::pthread_atfork(Some(handler), Some(handler), Some(handler)) };
    }

    // The harness allocates before any test runs, so this has to come before `main`.
    #[used]
    #[unsafe(link_section = ".init_array")]
    static REGISTER: extern "C" fn() = register;

    alone(|| {
        die_after(30);
        IS_ON.store(true, Relaxed);
        assert_eq!(in_fork(|| assert_eq!(CALLS.load(Relaxed), 2)), 0);
        assert_eq!(CALLS.load(Relaxed), 2);
    });
}
