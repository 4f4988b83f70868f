//! What counting by owner adds to the traces, and what a scope costs.

use std::{alloc::GlobalAlloc, hint::black_box, mem::MaybeUninit, time::Instant};

use runheap::{
    LockedHeap,
    tags::{ByOwner, Mode, Off, Tag, Tagged, Tags},
};
use runheap_arch::hosted::{HostedHeap, ThreadContext};

use crate::{
    arena::FULL_HEAP,
    race::{self, Track},
    replay::{OverRegion, Play, play_on},
    report::{Bound, Figure, Row, Table, Targets},
    script::Script,
    trace,
};

const ROUNDS: usize = 60;
const TAG: Tag = Tag::new().origin("bench").kind("trace");
const COLUMNS: [&str; 4] = ["untagged", "off", "by owner", "under a tag"];

static OFF: Tags<ThreadContext, Off> = Tags::new();
static BY_OWNER: Tags<ThreadContext, ByOwner> = Tags::new();
/// Of a type of its own, so that each column's calls have one caller, as a global allocator's do.
static UNDER: Tags<ThreadContext, ByOwner<64>> = Tags::new();

pub(super) fn run(track: &mut Track, targets: &mut Targets) {
    let mut table = Table::with_columns("ns a call", 1, COLUMNS.into_iter());
    // SAFETY: the heap is dropped before the region's borrow ends.
    let locked = |region: &mut [MaybeUninit<u8>]| unsafe {
        <LockedHeap as OverRegion>::over(region.as_mut_ptr().cast(), region.len()).unwrap()
    };
    rows("LockedHeap", locked, track, &mut table, targets);
    rows(
        "HostedHeap",
        |_| HostedHeap::new(),
        track,
        &mut table,
        targets,
    );
    table.finish();

    let key = BY_OWNER.key(TAG);
    println!(
        "A scope takes {:.1} ns from a tag, and {:.1} ns from a key.\n",
        repeated(|| drop(black_box(BY_OWNER.enter(black_box(TAG))))),
        repeated(|| drop(black_box(black_box(&key).enter()))),
    );
}

fn rows<H: GlobalAlloc>(
    heap_name: &str,
    new_heap: impl Fn(&mut [MaybeUninit<u8>]) -> H,
    track: &mut Track,
    table: &mut Table,
    targets: &mut Targets,
) {
    for (name, script) in trace::ALL.iter() {
        let mut best = [f64::INFINITY; COLUMNS.len()];
        for column in race::turns(best.len(), track.rounds.map_or(ROUNDS, usize::from)) {
            let heap = new_heap(track.arena.region(FULL_HEAP));
            best[column] = best[column].min(match column {
                0 => time(&heap, script),
                1 => time_tagged(heap, &OFF, script),
                2 => time_tagged(heap, &BY_OWNER, script),
                // Each allocation enters a scope, and no block is freed in its own.
                _ => time(&Tagged::new(heap, &UNDER).under(TAG), script),
            });
        }
        let label = format!("{name}, {heap_name}");
        let figures = COLUMNS.into_iter().zip(best.map(Figure::Whole));
        table.row(&label, &Row(figures.collect()));
        targets.judge(
            &format!("tags by owner, {label}"),
            "× the time",
            Bound::AtMost(1.5),
            Some(best[2] / best[0]),
        );
    }
}

fn time_tagged(
    heap: impl GlobalAlloc,
    tags: &Tags<ThreadContext, impl Mode>,
    script: &Script,
) -> f64 {
    let _scope = tags.enter(TAG);
    time(&Tagged::new(heap, tags), script)
}

fn time(heap: &impl GlobalAlloc, script: &Script) -> f64 {
    let play = Play {
        script,
        cap: None,
        each_call: false,
    };
    let timing = play_on(heap, play).ok().expect("the traces fit");
    timing.elapsed.as_nanos() as f64 / timing.calls.len() as f64
}

/// The nanoseconds that `step` takes, in the best round.
fn repeated(step: impl Fn()) -> f64 {
    const STEPS: usize = 20_000;
    let round = |_| {
        let start = Instant::now();
        (0..STEPS).for_each(|_| step());
        start.elapsed().as_nanos() as f64 / STEPS as f64
    };
    (0..ROUNDS).map(round).fold(f64::INFINITY, f64::min)
}
