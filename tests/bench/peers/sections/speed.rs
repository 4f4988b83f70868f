//! The mean time of a call, in the best round.

use crate::{
    arena::{FULL_HEAP, KIB},
    contenders::{RLSF, RUNHEAP, TALC},
    race::{Lane, Race, Track},
    replay::Timing,
    report::{Bound, Figure, Row, Table, Targets},
    script::Script,
    synthetic::{self, Blocks, Churn, LARGE_CHURN, LIVE_COUNTS, MIXED_CHURN, SMALL_CHURN},
    trace,
};

pub(super) const TIMES_AS_FAST: &str = "× as fast";

pub(super) fn churn(track: &mut Track, targets: &mut Targets) {
    let mut sheet = Sheet::start(track, targets);
    let (label, script) = SMALL_CHURN;
    sheet.rows(label, &script(), FULL_HEAP, Bound::AtLeast(2.6));
    let script = synthetic::half_full_churn(100 * KIB);
    sheet.rows(
        "100 KiB heap, half full",
        &script,
        100 * KIB,
        Bound::AtLeast(1.5),
    );
    sheet.table.finish();
}

pub(super) fn scaling(track: &mut Track, targets: &mut Targets) {
    let mut sheet = Sheet::start(track, targets);
    for (label, live) in LIVE_COUNTS {
        if sheet.track.quick && live > 100_000 {
            break;
        }
        let script = synthetic::churn(Blocks::SMALL, live);
        sheet.rows(label, &script, FULL_HEAP, Bound::AtLeast(1.8));
    }
    sheet.table.finish();
}

pub(super) fn mixed(track: &mut Track, targets: &mut Targets) {
    single(track, targets, MIXED_CHURN, Bound::AtLeast(1.5));
}

pub(super) fn large(track: &mut Track, targets: &mut Targets) {
    single(track, targets, LARGE_CHURN, Bound::AtLeast(1.0));
}

fn single(track: &mut Track, targets: &mut Targets, (label, script): Churn, bound: Bound) {
    let mut sheet = Sheet::start(track, targets);
    sheet.rows(label, &script(), FULL_HEAP, bound);
    sheet.table.finish();
}

pub(super) fn traces(track: &mut Track, targets: &mut Targets) {
    let mut sheet = Sheet::start(track, targets);
    let mut product = Some(1.0);
    for (name, script) in trace::ALL.iter() {
        let speed_up = sheet.rows(name, script, FULL_HEAP, Bound::Above(1.0));
        product = product.zip(speed_up).map(|(product, next)| product * next);
    }
    sheet.table.finish();
    let mean = product.map(|product| product.powf(1.0 / trace::ALL.len() as f64));
    let what = "traces, no lock, geometric mean";
    targets.judge(what, TIMES_AS_FAST, Bound::AtLeast(1.5), mean);
}

/// A table of times in the making.
struct Sheet<'a> {
    track: &'a mut Track,
    targets: &'a mut Targets,
    table: Table,
}

impl<'a> Sheet<'a> {
    fn start(track: &'a mut Track, targets: &'a mut Targets) -> Self {
        let table = Table::start("ns a call", 1, track.lanes());
        Self {
            track,
            targets,
            table,
        }
    }

    /// Races without locks, for a speed-up within `bound`, and then with them, to be no slower.
    /// Returns the first speed-up.
    fn rows(
        &mut self,
        label: &str,
        script: &Script,
        heap_bytes: usize,
        bound: Bound,
    ) -> Option<f64> {
        const CALLS_IN_ALL_ROUNDS: usize = 12_000_000;

        let mut row = |locked, lock, bound| {
            let lanes = self.track.race(&Race {
                script,
                heap_bytes,
                locked,
                each_call: false,
                rounds: (CALLS_IN_ALL_ROUNDS / script.ops().len()).clamp(5, 60),
            });
            let row = Row(lanes
                .iter()
                .map(|lane| (lane.contender.name, best(lane)))
                .collect());
            let (label, speed_up) = (format!("{label}, {lock}"), speed_up(&row));
            self.table.row(&label, &row);
            self.targets.judge(&label, TIMES_AS_FAST, bound, speed_up);
            speed_up
        };
        let unlocked = row(false, "no lock", bound);
        row(true, "locked", Bound::AtLeast(1.0));
        unlocked
    }
}

pub(super) fn best(lane: &Lane) -> Figure {
    let Ok(rounds) = &lane.rounds else {
        return Figure::NoRoom;
    };
    let mean = |round: &Timing| round.elapsed.as_nanos() as f64 / round.calls.len() as f64;
    let nanos = rounds.iter().map(mean).fold(f64::INFINITY, f64::min);
    match rounds[0].capped {
        true => Figure::Capped(nanos),
        false => Figure::Whole(nanos),
    }
}

/// runheap's speed over that of the faster of talc and rlsf. If one of those had no room, the other
/// is the faster. If neither had, there is nothing to compare with.
pub(super) fn speed_up(row: &Row) -> Option<f64> {
    if row.had_no_room(RUNHEAP) {
        return Some(0.0);
    }
    Some(row.least(&[TALC, RLSF])? / row.get(RUNHEAP)?)
}
