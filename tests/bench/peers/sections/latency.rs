//! The times of single calls, without locks.
//!
//! A script makes the same call on the same heap in every round. So a call's time is the mean of
//! its faster half of the rounds: that drops interrupts, keeps every slow path of the allocator,
//! and sees finer than the clock ticks.

use crate::{
    arena::FULL_HEAP,
    contenders::{RLSF, RUNHEAP},
    race::{Lane, Race, Track},
    replay::Timing,
    report::{Bound, Figure, Row, Table, Targets},
    script::Script,
    synthetic::{LARGE_CHURN, MIXED_CHURN, SMALL_CHURN},
    trace,
};

const ROUNDS: usize = 12;

pub(super) fn tail(track: &mut Track, targets: &mut Targets) {
    let churns = [SMALL_CHURN, MIXED_CHURN, LARGE_CHURN].map(|(label, script)| (label, script()));
    let mut table = Table::start("ns", 0, track.contenders.iter().copied());
    for (label, script) in churns.iter().chain(trace::ALL.iter()) {
        let [tail, worst] = measure(track, script, [0.999, 1.0]);
        table.row(&format!("{label}, 99.9th percentile"), &tail);
        table.row(&format!("{label}, slowest call"), &worst);
        let ratio = match tail.had_no_room(RUNHEAP) {
            true => Some(f64::INFINITY),
            false => (tail.get(RUNHEAP).zip(tail.get(RLSF))).map(|(ours, rlsf)| ours / rlsf),
        };
        let what = format!("{label}, 99.9th percentile");
        targets.judge(&what, "× rlsf's", Bound::AtMost(2.0), ratio);
    }
    table.finish();
}

/// A row for each quantile, less what it costs to read the clock.
fn measure<const N: usize>(track: &mut Track, script: &Script, shares: [f64; N]) -> [Row; N] {
    let lanes = track.race(&Race {
        script,
        heap_bytes: FULL_HEAP,
        locked: false,
        each_call: true,
        rounds: ROUNDS,
    });
    let times = |lane: &Lane| Some(sorted_times(lane.rounds.as_ref().ok()?));
    let mut times: Vec<_> = lanes.iter().map(times).collect();
    let empty_loop = times.pop().flatten().expect("the last lane needs no room");
    let clock = quantile(&empty_loop, 0.5);
    shares.map(|share| {
        let figures = lanes.iter().zip(&times).map(|(lane, times)| {
            let nanos = times.as_ref().map(|times| quantile(times, share) - clock);
            let figure = match (nanos, &lane.rounds) {
                (Some(nanos), Ok(rounds)) if rounds[0].capped => Figure::Capped(nanos),
                (Some(nanos), _) => Figure::Whole(nanos),
                (None, _) => Figure::NoRoom,
            };
            (lane.contender.name, figure)
        });
        Row(figures.collect())
    })
}

fn sorted_times(rounds: &[Timing]) -> Vec<f64> {
    let kept = rounds.len().div_ceil(2);
    let mut samples = Vec::new();
    let time = |call| {
        samples.clear();
        samples.extend(rounds.iter().map(|round| -> u32 { round.each_call[call] }));
        samples.sort_unstable();
        samples[..kept].iter().copied().map(f64::from).sum::<f64>() / kept as f64
    };
    let mut times: Vec<f64> = (0..rounds[0].calls.len()).map(time).collect();
    times.sort_unstable_by(f64::total_cmp);
    times
}

fn quantile(sorted: &[f64], share: f64) -> f64 {
    sorted[((sorted.len() - 1) as f64 * share).ceil() as usize]
}
