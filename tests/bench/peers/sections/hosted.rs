//! `HostedHeap` beside mimalloc, the system's allocator and the locked heaps, on one thread and two.

use super::speed::TIMES_AS_FAST;
use crate::{
    arena::{FULL_HEAP, KIB},
    contenders::threaded::{self, Entrant, HOSTED, LOCKED_TALC, MIMALLOC, SMP},
    jobs::Job,
    race::{self, Track},
    recorded::Kind,
    report::{Bound, Figure, Row, Table, Targets},
    script::Script,
    synthetic::{self, Blocks, LARGE_CHURN, LIVE_COUNTS, MIXED_CHURN, SMALL_CHURN},
    trace,
};

pub(super) fn two_threads(track: &mut Track, targets: &mut Targets) {
    const ROUNDS: usize = 15;
    const PIPED_BLOCKS: usize = 1 << 18;

    let mut sheet = Sheet::start(track);
    let script = SMALL_CHURN.1();
    let row = sheet.row("small churn, 2 threads", Job::Private(&script, 2), ROUNDS);
    let what = "two threads, small churn, against mimalloc";
    targets.judge(
        what,
        TIMES_AS_FAST,
        Bound::AtLeast(1.0),
        speed_up(&row, MIMALLOC),
    );

    let sizes = synthetic::small_sizes(PIPED_BLOCKS);
    let row = sheet.row("producer to consumer", Job::Pipe(&sizes), ROUNDS);
    let what = "producer to consumer, against mimalloc";
    let slow_down = speed_up(&row, MIMALLOC).map(f64::recip);
    targets.judge(what, "× the time", Bound::AtMost(1.25), slow_down);
    let what = "producer to consumer, against locked talc";
    targets.judge(
        what,
        TIMES_AS_FAST,
        Bound::AtLeast(3.0),
        speed_up(&row, LOCKED_TALC),
    );

    let script = LARGE_CHURN.1();
    let one = sheet.row(
        "16 KiB to 1 MiB, 1 thread",
        Job::Private(&script, 1),
        ROUNDS,
    );
    let two = sheet.row(
        "16 KiB to 1 MiB, 2 threads",
        Job::Private(&script, 2),
        ROUNDS,
    );
    let gain = (one.get(HOSTED).zip(two.get(HOSTED))).map_or(0.0, |(one, two)| one / two);
    let what = "two threads, 16 KiB to 1 MiB, against one";
    targets.judge(what, "× the throughput", Bound::AtLeast(1.5), Some(gain));
    recorded_on_two(&mut sheet, targets);
    sheet.table.finish();
}

/// Each thread plays a whole trace. A tight heap has twice what both can have live.
fn recorded_on_two(sheet: &mut Sheet, targets: &mut Targets) {
    const ROUNDS: usize = 15;

    let (mut roomy, mut tight) = (Vec::new(), Vec::new());
    for trace in (sheet.track.recorded.iter()).filter(|it| it.kind == Kind::Heap) {
        let (name, job) = (&trace.name, Job::Private(&trace.script, 2));
        roomy.push(sheet.row(&format!("{name}, 2 threads"), job, ROUNDS));
        let bytes = (4 * trace.script.peak_bytes()).min(FULL_HEAP);
        tight.push(sheet.row_within(Some(bytes), &format!("{name}, 2 threads, 2×"), job, ROUNDS));
    }
    if roomy.is_empty() {
        return;
    }
    let mut judge =
        |what, least, ratio| targets.judge(what, TIMES_AS_FAST, Bound::Above(least), ratio);
    let roomy = speed_up(&Row::geometric_mean(&roomy), MIMALLOC);
    judge("two threads, recorded traces, against mimalloc", 1.0, roomy);
    let tight = Row::geometric_mean(&tight);
    let ratio = (tight.get(LOCKED_TALC)).map(|talc| tight.get(SMP).map_or(0.0, |ours| talc / ours));
    judge(
        "the same in twice their peak, against locked talc",
        1.0,
        ratio,
    );
}

pub(super) fn one_thread(track: &mut Track, targets: &mut Targets) {
    const CALLS_IN_ALL_ROUNDS: usize = 4_000_000;

    let quick = track.quick;
    let mut sheet = Sheet::start(track);
    let mut rows = Vec::new();
    let mut row = |label: &str, script: &Script| {
        let rounds = (CALLS_IN_ALL_ROUNDS / script.ops().len()).clamp(3, 30);
        rows.push(sheet.row(label, Job::Alone(script), rounds));
    };
    row(
        "small churn, 387 live",
        &synthetic::half_full_churn(100 * KIB),
    );
    for (label, live) in LIVE_COUNTS {
        if !(quick && live > 100_000) {
            row(
                &format!("small churn, {label}"),
                &synthetic::churn(Blocks::SMALL, live),
            );
        }
    }
    for (label, script) in [MIXED_CHURN, LARGE_CHURN] {
        row(label, &script());
    }
    for (name, script) in trace::ALL.iter() {
        row(name, script);
    }

    let means = Row::geometric_mean(&rows);
    sheet.table.row("geometric mean", &means);
    sheet.table.finish();
    let what = format!(
        "one thread, mean of {} workloads, against mimalloc",
        rows.len()
    );
    targets.judge(
        &what,
        TIMES_AS_FAST,
        Bound::Above(1.0),
        speed_up(&means, MIMALLOC),
    );
}

/// A table of times in the making.
struct Sheet<'a> {
    track: &'a mut Track,
    entrants: Vec<&'static Entrant>,
    table: Table,
}

impl<'a> Sheet<'a> {
    fn start(track: &'a mut Track) -> Self {
        let chosen = |name| track.contenders.iter().any(|it| it.name == name);
        let entrants = threaded::ALL.iter();
        let entrants: Vec<_> = entrants
            .filter(|it| it.contender.is_none_or(chosen))
            .collect();
        let table = Table::with_columns("ns a call", 1, entrants.iter().map(|it| it.name));
        Self {
            track,
            entrants,
            table,
        }
    }

    /// Prints and returns each entrant's best round.
    fn row(&mut self, label: &str, job: Job, rounds: usize) -> Row {
        self.row_within(None, label, job, rounds)
    }

    /// The same in a heap of so many `bytes`, if given. Hosted allocators can't be held to that.
    fn row_within(&mut self, bytes: Option<usize>, label: &str, job: Job, rounds: usize) -> Row {
        let start = |it: &&Entrant| match bytes.is_none() || it.contender.is_some() {
            true => Figure::Whole(f64::INFINITY),
            false => Figure::Absent,
        };
        let mut best: Vec<_> = self.entrants.iter().map(start).collect();
        for index in race::turns(best.len(), self.track.rounds.map_or(rounds, usize::from)) {
            if let Figure::Whole(least) = best[index] {
                let region = self.track.arena.region(bytes.unwrap_or(FULL_HEAP));
                let time = (self.entrants[index].run)(region, job);
                best[index] = time.map_or(Figure::NoRoom, |it| Figure::Whole(it.min(least)));
            }
        }
        let row = Row(self.entrants.iter().map(|it| it.name).zip(best).collect());
        self.table.row(label, &row);
        row
    }
}

/// `HostedHeap`'s speed over another's.
fn speed_up(row: &Row, other: &str) -> Option<f64> {
    let other = row.get(other)?;
    Some(row.get(HOSTED).map_or(0.0, |ours| other / ours))
}
