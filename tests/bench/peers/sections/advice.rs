//! What page advice costs and what it gives back, on the host's `mmap` and `madvise`.

use std::alloc::Layout;

use runheap::{Advice, LockedHeap, NoAdvice, PageStats, Spin};
use runheap_arch::hosted::{Madvise, Mmap};

use super::speed;
use crate::{
    arena::{FULL_HEAP, KIB, MIB},
    contenders::{self, RUNHEAP},
    race::{Race, Track},
    replay::{self, Play},
    report::{Bound, Figure, Targets},
    script::Script,
    synthetic::LARGE_CHURN,
    trace,
};

const WARM_UP_ROUNDS: usize = 5;
const ROUNDS: usize = 40;
const MAX_DECAY_STEPS: usize = 60;

type Heap<A> = LockedHeap<Spin, A, Mmap>;

pub(super) fn run(track: &mut Track, targets: &mut Targets) {
    println!(
        "| In a loop | ns a call, no advice | with advice | calls to warm up | calls once warm \
         | refaults once warm | steps of decay | % given back |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    let rounds = track.rounds.map_or(ROUNDS, usize::from);
    let traces = || trace::ALL.iter().map(|(name, script)| (*name, script));
    for (name, script) in traces() {
        in_a_loop(name, &[script], rounds).judge(name, targets);
    }
    let all: Vec<_> = traces().map(|(_, script)| script).collect();
    let name = "the three in turn";
    in_a_loop(name, &all, rounds).judge(name, targets);
    for (name, size) in [
        ("8 MiB as 64 B blocks", 64),
        ("8 MiB as 4 KiB blocks", 4 * KIB),
        ("8 MiB as one block", 8 * MIB),
    ] {
        let script = build_and_drop(size, 8 * MIB, |_| false);
        in_a_loop(name, &[&script], rounds).judge(name, targets);
    }
    large_churn(track, rounds, targets);

    let script = build_and_drop(64, 64 * MIB, |offset| offset.is_multiple_of(256 * KIB));
    let heap = new_heap(Madvise);
    let play = Play {
        script: &script,
        cap: None,
        each_call: false,
    };
    replay::play_on(&heap, play).ok().expect("the heap grows");
    heap.purge();
    let (what, share) = ("64 B live in every 256 KiB", given_back(heap.stats().pages));
    println!("\nWith {what}, {share:.1}% of the pages go back.\n");
    targets.judge(what, "% given back", Bound::AtLeast(85.0), Some(share));
}

/// Only its time is judged. The freeing of its blocks after each round causes advice calls too.
fn large_churn(track: &mut Track, rounds: usize, targets: &mut Targets) {
    let (name, script) = (LARGE_CHURN.0, &LARGE_CHURN.1());
    let Looped { without, with, .. } = in_a_loop(name, &[script], rounds);
    let what = format!("{name}, with advice against without");
    targets.judge(
        &what,
        "× the time",
        Bound::AtMost(3.0),
        Some(with / without),
    );

    // Both of those heaps have a source, so their ratio hides whatever that costs.
    let race = Race {
        script,
        heap_bytes: FULL_HEAP,
        locked: true,
        each_call: false,
        rounds,
    };
    let ours = contenders::ALL.iter().filter(|it| it.name == RUNHEAP);
    if let Figure::Whole(fixed) = speed::best(&track.race_among(ours, &race)[0]) {
        println!(
            "\nOver a fixed region, with no source and no advice, {name} takes {fixed:.1} ns a \
             call."
        );
        let what = format!("{name}, with advice against a fixed region");
        targets.judge(&what, "× the time", Bound::AtMost(3.0), Some(with / fixed));
    }
}

/// One chunk, which a live block keeps from its source, so that only advice gives memory back.
fn new_heap<A: Advice>(advice: A) -> Heap<A> {
    // SAFETY: `Mmap` grants the private pages that the advice is for.
    let heap = unsafe { Heap::with_parts(advice, Mmap::new().min_grant_bytes(FULL_HEAP)) };
    let anchor = heap.allocate(Layout::new::<u64>());
    anchor.expect("the host has addresses for a heap");
    heap
}

/// Allocates `bytes` in blocks of `size`, and frees those that `stays` refuses, by their offset.
fn build_and_drop(size: usize, bytes: usize, stays: fn(usize) -> bool) -> Script {
    let layout = Layout::from_size_align(size, 8).expect("the size is small");
    let mut script = Script::default();
    let slots: Vec<_> = (0..bytes / size).map(|_| script.allocate(layout)).collect();
    for (index, slot) in slots.into_iter().enumerate() {
        if !stays(index * size) {
            script.deallocate(slot);
        }
    }
    script
}

/// Plays each script once, and returns the mean nanoseconds of a call. What a script leaves live is
/// freed, untimed, or it would pile up from round to round.
fn play<A: Advice>(heap: &Heap<A>, scripts: &[&Script]) -> f64 {
    let (mut nanos, mut calls) = (0, 0);
    for &script in scripts {
        let span = replay::play_and_clear(heap, script, || ()).expect("the heap grows");
        nanos += (span.end - span.start).as_nanos();
        calls += script.ops().len() - script.warm_up();
    }
    nanos as f64 / calls as f64
}

/// The figures of a row that targets rest on.
struct Looped {
    /// The nanoseconds of a call, without advice and with it.
    without: f64,
    with: f64,
    calls_once_warm: f64,
    percent_given_back: f64,
}

impl Looped {
    fn judge(self, name: &str, targets: &mut Targets) {
        let (warm, idle) = (format!("{name}, once warm"), format!("{name}, left idle"));
        let (calls, share) = (Some(self.calls_once_warm), Some(self.percent_given_back));
        targets.judge(&warm, " advice calls", Bound::AtMost(0.0), calls);
        targets.judge(&idle, "% given back", Bound::AtLeast(90.0), share);
    }
}

/// Measures and prints a row.
fn in_a_loop(name: &str, scripts: &[&Script], rounds: usize) -> Looped {
    let (plain, advised) = (new_heap(NoAdvice), new_heap(Madvise));
    let best_of = |rounds| {
        (0..rounds).fold((f64::INFINITY, f64::INFINITY), |(without, with), _| {
            let without = without.min(play(&plain, scripts));
            (without, with.min(play(&advised, scripts)))
        })
    };
    best_of(WARM_UP_ROUNDS);
    let warm = advised.stats().pages;
    let (without, with) = best_of(rounds);
    let end = advised.stats().pages;
    let calls = end.advice_calls - warm.advice_calls;
    let refaults = end.refaulted_pages - warm.refaulted_pages;

    let steps = (1..=MAX_DECAY_STEPS).find(|_| {
        advised.decay();
        given_back(advised.stats().pages) >= 90.0
    });
    let (steps, share) = (
        steps.unwrap_or(MAX_DECAY_STEPS),
        given_back(advised.stats().pages),
    );
    let warm_up = warm.advice_calls;
    println!(
        "| {name} | {without:.1} | {with:.1} | {warm_up} | {calls} | {refaults} | {steps} \
         | {share:.1} |"
    );
    Looped {
        without,
        with,
        calls_once_warm: calls as f64,
        percent_given_back: share,
    }
}

/// The percentage of the pages that were ever used that are volatile.
fn given_back(pages: PageStats) -> f64 {
    let used = pages.active_pages + pages.dirty_pages + pages.volatile_pages;
    100.0 * pages.volatile_pages as f64 / used as f64
}
