//! Threads that come, go and free each other's blocks.

use std::cell::RefCell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Barrier, Mutex, mpsc};
use std::{mem, ptr, thread};

use fastrand::Rng;

use crate::block::{Block, churn, random_size};
use crate::process::{alone, resident_bytes};
use crate::{HEAP, KIB, MIB};

/// Calls `wave` to warm up, and then `waves` times, over which the heap must not grow.
fn stays_bounded(waves: u64, wave: impl Fn(u64)) {
    (0..20).for_each(&wave);
    let (live, resident) = (HEAP.stats().live_bytes, resident_bytes());
    (20..20 + waves).for_each(&wave);
    let leaked = HEAP.stats().live_bytes.saturating_sub(live);
    assert!(leaked < KIB, "{leaked} bytes leaked");
    let grown = resident_bytes().saturating_sub(resident);
    assert!(grown < 16 * MIB, "the resident size grew by {grown} bytes");
}

#[test]
fn thousands_of_short_lived_threads_leave_nothing_behind() {
    alone(|| {
        stays_bounded(400, |wave| {
            let spawn = |index| thread::spawn(move || churn(wave * 10 + index, 50, 14));
            for thread in Vec::from_iter((0..10).map(spawn)) {
                // Its last blocks outlive it.
                thread.join().unwrap();
            }
        });
    });
}

#[test]
fn hundreds_of_threads_can_be_alive_at_once() {
    alone(|| {
        let all_alive = Barrier::new(300);
        thread::scope(|scope| {
            for seed in 0..300 {
                let all_alive = &all_alive;
                scope.spawn(move || {
                    let _kept = churn(seed, 100, 12);
                    all_alive.wait();
                    churn(seed, 100, 12);
                });
            }
        });
    });
}

static DESTRUCTOR_CALLS: AtomicUsize = AtomicUsize::new(0);

#[test]
fn thread_local_destructors_may_allocate() {
    struct Busy(RefCell<Vec<Block>>, fn());

    impl Drop for Busy {
        fn drop(&mut self) {
            churn(DESTRUCTOR_CALLS.fetch_add(1, Relaxed) as u64, 20, 14);
            self.1();
        }
    }

    thread_local! {
        static FIRST: Busy = Busy(RefCell::default(), || SECOND.with(|it| drop(it.0.replace(churn(1, 0, 10)))));
        static SECOND: Busy = Busy(RefCell::default(), || ());
    }

    alone(|| {
        stays_bounded(280, |seed| {
            let work = move || FIRST.with(|it| drop(it.0.replace(churn(seed, 20, 14))));
            thread::spawn(work).join().unwrap();
        });
        assert_eq!(DESTRUCTOR_CALLS.load(Relaxed), 600);
    });
}

/// POSIX promises this many rounds of key destructors.
const DESTRUCTOR_ROUNDS: usize = 4;

/// Runs threads that use the heap in the rounds of key destructors from `first_round` on, and
/// before them if that is 0. They are not Rust's threads, which would allocate as they start.
fn allocate_in_key_destructors(first_round: usize) {
    static KEY: AtomicUsize = AtomicUsize::new(0);
    static FIRST_ROUND: AtomicUsize = AtomicUsize::new(0);
    static ORPHANS: Mutex<Vec<Block>> = Mutex::new(Vec::new());

    /// A thread's body, as round 0, and then its key's destructor.
    extern "C" fn round(number: *mut c_void) -> *mut c_void {
        let number = number.addr();
        if number >= FIRST_ROUND.load(Relaxed) {
            DESTRUCTOR_CALLS.fetch_add(1, Relaxed);
            *ORPHANS.lock().unwrap() = churn(number as u64, 20, 14);
        }
        if number < DESTRUCTOR_ROUNDS {
            let next = ptr::without_provenance(number + 1);
            // SAFETY: the key is live, and its destructor never follows the pointer.
            unsafe { libc::pthread_setspecific(KEY.load(Relaxed) as _, next) };
        }
        ptr::null_mut()
    }

    extern "C" fn destructor(number: *mut c_void) {
        round(number);
    }

    let mut key = 0;
    // SAFETY: `key` can be written.
    let error = unsafe { libc::pthread_key_create(&raw mut key, Some(destructor)) };
    assert_eq!(error, 0);
    KEY.store(key as usize, Relaxed);
    FIRST_ROUND.store(first_round, Relaxed);
    stays_bounded(180, |_| {
        // SAFETY: the handle is written before it is joined, once. `round` takes any argument.
        unsafe {
            let mut thread = mem::zeroed();
            assert_eq!(
                libc::pthread_create(&raw mut thread, ptr::null(), round, ptr::null_mut()),
                0
            );
            assert_eq!(libc::pthread_join(thread, ptr::null_mut()), 0);
        }
        drop(mem::take(&mut *ORPHANS.lock().unwrap()));
    });
    assert_eq!(
        DESTRUCTOR_CALLS.load(Relaxed),
        200 * (DESTRUCTOR_ROUNDS + 1 - first_round)
    );
}

#[test]
fn key_destructors_may_allocate_after_the_threads_cache_has_gone() {
    alone(|| allocate_in_key_destructors(0));
}

#[test]
fn a_threads_first_allocation_may_be_in_a_key_destructor() {
    alone(|| allocate_in_key_destructors(1));
}

#[test]
fn blocks_keep_their_contents_from_thread_to_thread_under_purges() {
    alone(|| {
        let shelves = [const { Mutex::new(None::<Block>) }; 256];
        let work = |seed| {
            let rng = &mut Rng::with_seed(seed);
            for step in 1..=20_000 {
                let block = Block::random(rng, if step % 64 == 0 { 21 } else { 14 });
                let found = shelves[rng.usize(..shelves.len())]
                    .lock()
                    .unwrap()
                    .replace(block);
                if let Some(mut block) = found.filter(|_| rng.bool()) {
                    block.resize(random_size(rng, 16));
                }
                match step % 3_000 {
                    0 => _ = HEAP.purge(),
                    1_000 => _ = HEAP.decay(),
                    2_000 => HEAP.check().unwrap(),
                    _ => {}
                }
            }
        };
        thread::scope(|scope| (0..10).for_each(|seed| _ = scope.spawn(move || work(seed))));
    });
}

#[test]
fn a_consumer_does_not_hoard_what_its_producer_allocates() {
    alone(|| {
        let (sender, receiver) = mpsc::sync_channel::<Vec<Block>>(4);
        let consumer = thread::spawn(move || receiver.into_iter().for_each(drop));
        let (before, rng) = (resident_bytes(), &mut Rng::with_seed(1));
        // About 500 MiB in all.
        for _ in 0..4_000 {
            sender
                .send((0..100).map(|_| Block::random(rng, 14)).collect())
                .unwrap();
        }
        let grown = resident_bytes().saturating_sub(before);
        assert!(grown < 24 * MIB, "the resident size grew by {grown} bytes");
        drop(sender);
        consumer.join().unwrap();
    });
}
