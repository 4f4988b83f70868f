//! Threads that do little, or have done, hold little. The bounds are glibc's figures, times 1.25.

use std::sync::{Barrier, Mutex};
use std::thread;

use fastrand::Rng;

use crate::block::Block;
use crate::process::{alone, limit, resident_bytes, status_bytes};
use crate::{HEAP, KIB, MIB};

/// Runs `then` while so many threads, which have each done `work`, are idle.
fn with_idle<T>(threads: usize, work: impl Fn(u64) -> T + Sync, then: impl FnOnce()) {
    let (barrier, work) = (&Barrier::new(threads + 1), &work);
    thread::scope(|scope| {
        for index in 0..threads as u64 {
            let builder = thread::Builder::new().stack_size(64 * KIB);
            let body = move || (work(index), barrier.wait(), barrier.wait()).1;
            builder.spawn_scoped(scope, body).unwrap();
        }
        barrier.wait();
        then();
        barrier.wait();
    });
}

fn make_and_free(seed: u64, count: usize) {
    let rng = &mut Rng::with_seed(seed);
    drop(Vec::from_iter(
        (0..count).map(|_| Block::new(rng.usize(16..KIB), 8, 1)),
    ));
}

/// A panic in `with_idle` would leave the threads waiting, so this measures there, and asserts after.
fn resident_after(threads: usize, work: impl Fn(u64) + Sync, then: impl FnOnce()) -> usize {
    let (before, mut after) = (resident_bytes(), 0);
    with_idle(threads, work, || {
        then();
        after = resident_bytes();
    });
    after.saturating_sub(before)
}

#[test]
fn pooled_threads_that_take_turns_at_a_job_hold_what_one_job_needs() {
    alone(|| {
        let turn = Mutex::new(());
        let job = |seed| (turn.lock().unwrap(), make_and_free(seed, 50 * MIB / 520)).1;
        let held = resident_after(20, job, || ());
        assert!(held < 101 * MIB, "{held} bytes");
    });
}

#[test]
fn purge_takes_the_caches_of_a_thousand_idle_threads() {
    alone(|| {
        let live = HEAP.used();
        let (mut cached, mut left) = (0, 0);
        let held = resident_after(
            1000,
            |seed| make_and_free(seed, 2000),
            || {
                cached = HEAP.used() - live;
                HEAP.purge();
                left = HEAP.used() - live;
            },
        );
        assert!(
            held < 48 * MIB && left < cached / 2,
            "{held}, {left} of {cached}"
        );
    });
}

#[test]
fn threads_that_take_a_few_bytes_map_little_for_mlockall_to_lock() {
    alone(|| {
        let mut mapped = 0;
        with_idle(
            8,
            |_| Block::new(100, 8, 1),
            || mapped = status_bytes("VmData:"),
        );
        assert!(mapped < 32 * MIB, "{mapped} bytes");
    });
}

#[test]
fn threads_that_take_a_few_bytes_leave_the_data_limit_to_a_large_block() {
    alone(|| {
        limit(libc::RLIMIT_DATA, 1024 * MIB);
        let mut large = Ok(());
        with_idle(
            64,
            |_| Block::new(100, 8, 1),
            || large = Vec::<u8>::new().try_reserve(300 * MIB),
        );
        large.unwrap();
    });
}

#[test]
fn the_caches_of_idle_threads_are_taken_before_a_request_fails() {
    alone(|| {
        let turn = Mutex::new(());
        let job = |seed| (turn.lock().unwrap(), make_and_free(seed, 20_000)).1;
        let mut large = Ok(());
        // The job covers most of the first chunk, and the heap can have no other.
        with_idle(8, job, || {
            limit(libc::RLIMIT_DATA, status_bytes("VmData:") + MIB);
            large = Vec::<u8>::new().try_reserve(8 * MIB);
        });
        large.unwrap();
    });
}
