//! How far a given amount of memory goes. The allocator's own struct is paid for out of it.

use std::{convert::identity, iter, time::Duration};

use crate::{
    arena::{Arena, FULL_HEAP, KIB, MIB},
    contenders::{Contender, DLMALLOC, RLSF, RUNHEAP, TALC},
    race::{CAP, Track},
    recorded::Kind,
    replay::{NoRoom, Outcome, Play, Player},
    report::{self, Bound, Figure, Row, Table, Targets},
    script::Script,
    synthetic::{self, Blocks},
    trace,
};

const HEAPS: [usize; 7] = [KIB, 4 * KIB, 32 * KIB, 100 * KIB, MIB, 16 * MIB, FULL_HEAP];

pub(super) fn fill(track: &mut Track, targets: &mut Targets) {
    let quick = track.quick;
    let heaps = HEAPS
        .into_iter()
        .filter(|&bytes| !quick || bytes < FULL_HEAP);
    let mut table = Table::start("% in use", 1, track.contenders.iter().copied());
    for bytes in heaps.clone() {
        let row = in_use(track, bytes, |seed| {
            synthetic::overflow(Blocks::SMALL, bytes, seed)
        });
        let label = format!("8 to 256 B in {}", report::size(bytes));
        table.row(&label, &row);
        let least = match bytes / KIB {
            ..4 => 70.0,
            4..32 => 82.0,
            32.. => 90.0,
        };
        targets.judge(&label, "% in use", Bound::AtLeast(least), row.get(RUNHEAP));
    }
    for bytes in heaps.clone() {
        let row = in_use(track, bytes, |seed| {
            synthetic::overflow(Blocks::MIXED, bytes, seed)
        });
        let label = format!("mixed sizes in {}", report::size(bytes));
        table.row(&label, &row);
        let lead = (row.get(RUNHEAP).zip(row.get(TALC))).map(|(ours, talc)| ours - talc);
        targets.judge(&label, " points over talc", Bound::AtLeast(-2.0), lead);
    }
    // In a smaller heap the later blocks could be no larger than the earlier ones.
    for bytes in heaps.filter(|&bytes| bytes >= 32 * KIB) {
        let row = in_use(track, bytes, |seed| {
            synthetic::overflow_after_shift(bytes, seed)
        });
        table.row(&format!("sizes change in {}", report::size(bytes)), &row);
    }
    table.finish();
}

pub(super) fn smallest(track: &mut Track, targets: &mut Targets) {
    let mut table = Table::start("KiB", 0, track.contenders.iter().copied());
    for (name, script) in trace::ALL.iter() {
        let row = each(track, |arena, contender| {
            let bytes = smallest_heap(arena, contender, script, KIB, None);
            bytes.map_or_else(identity, |bytes| Figure::Whole((bytes / KIB) as f64))
        });
        let peak = script.peak_bytes().div_ceil(KIB);
        table.row(&format!("{name} ({peak} KiB live at most)"), &row);
        let share = match row.had_no_room(RUNHEAP) {
            true => Some(f64::INFINITY),
            false => (row.get(RUNHEAP).zip(row.get(TALC))).map(|(ours, talc)| 100.0 * ours / talc),
        };
        let what = format!("{name}, smallest heap");
        targets.judge(&what, "% of talc's", Bound::Below(100.0), share);
    }
    table.finish();

    smallest_for_recorded(track, targets);

    let mut table = Table::start("bytes", 0, track.contenders.iter().copied());
    let row = each(track, |_, it| {
        Figure::Whole(it.unlocked.struct_bytes as f64)
    });
    table.row("the allocator's struct, no lock", &row);
    table.finish();
    let what = "`size_of::<Heap>()`";
    targets.judge(what, " bytes", Bound::AtMost(128.0), row.get(RUNHEAP));
}

fn smallest_for_recorded(track: &mut Track, targets: &mut Targets) {
    const STEPS_IN_THE_PEAK: usize = 1000;

    let mut table = Table::start("× the peak", 3, track.contenders.iter().copied());
    for trace in track.recorded.iter().filter(|it| it.kind == Kind::Heap) {
        let (name, peak) = (&trace.name, trace.script.peak_bytes());
        let row = each(track, |arena, contender| {
            let (step, cap) = (
                peak / STEPS_IN_THE_PEAK,
                contender.walks_lists.then_some(CAP),
            );
            let bytes = smallest_heap(arena, contender, &trace.script, step, cap);
            bytes.map_or_else(identity, |bytes| Figure::Whole(bytes as f64 / peak as f64))
        });
        table.row(&format!("{name} ({} KiB)", peak.div_ceil(KIB)), &row);
        let ours = match row.had_no_room(RUNHEAP) {
            true => Some(f64::INFINITY),
            false => row.get(RUNHEAP),
        };
        let least = row.least(&[TALC, RLSF, DLMALLOC]);
        let excess = ours.zip(least).map(|(ours, least)| 100.0 * (ours - least));
        let what = format!("{name}, smallest heap against talc, rlsf and dlmalloc");
        targets.judge(&what, " points over", Bound::AtMost(1.0), excess);
    }
    table.finish();
}

fn each(track: &mut Track, mut measure: impl FnMut(&mut Arena, &Contender) -> Figure) -> Row {
    let contenders = track.contenders.iter();
    Row(contenders
        .map(|it| (it.name, measure(&mut track.arena, it)))
        .collect())
}

fn players(contender: &Contender) -> impl Iterator<Item = Player> {
    iter::once(contender.unlocked).chain(contender.compact.iter().copied())
}

/// Plays `script` with `bytes` for the struct and the region together.
fn play_within(
    arena: &mut Arena,
    bytes: usize,
    player: Player,
    script: &Script,
    cap: Option<Duration>,
) -> Outcome {
    let len = bytes.checked_sub(player.struct_bytes);
    let region = arena.region(len.ok_or(NoRoom { calls_met: 0 })?);
    let play = Play {
        script,
        cap,
        each_call: false,
    };
    (player.play)(region, play)
}

fn in_use(track: &mut Track, bytes: usize, script: impl Fn(u64) -> Script) -> Row {
    in_use_among(&mut track.arena, &track.contenders, bytes, script)
}

/// The percentage of `bytes` that is live when a request first fails, as a mean over seeds.
pub(super) fn in_use_among(
    arena: &mut Arena,
    contenders: &[&Contender],
    bytes: usize,
    script: impl Fn(u64) -> Script,
) -> Row {
    // A large heap holds so many blocks that seeds hardly differ.
    let seeds = (16 * MIB / bytes).clamp(if bytes < FULL_HEAP { 4 } else { 2 }, 200);
    let scripts: Vec<Script> = (0..seeds as u64).map(script).collect();
    let figure = |contender: &&Contender| {
        let cap = contender.walks_lists.then_some(CAP);
        let mean = |player| {
            let live_bytes = scripts.iter().map(|script| {
                // The script outgrows any heap, so only the cap lets it end without a failure.
                let failure = play_within(arena, bytes, player, script, cap).err()?;
                Some(script.live_bytes_after(failure.calls_met) as f64)
            });
            Some(100.0 * live_bytes.sum::<Option<f64>>()? / (seeds as f64 * bytes as f64))
        };
        let best = players(contender).filter_map(mean).reduce(f64::max);
        (contender.name, best.map_or(Figure::TooSlow, Figure::Whole))
    };
    Row(contenders.iter().map(figure).collect())
}

/// The fewest bytes in which any of the contender's forms runs the script, to within `step`.
fn smallest_heap(
    arena: &mut Arena,
    contender: &Contender,
    script: &Script,
    step: usize,
    cap: Option<Duration>,
) -> Result<usize, Figure> {
    let mut least = Err(Figure::NoRoom);
    for player in players(contender) {
        let mut capped = false;
        let found = bisect(
            (script.peak_bytes() - 1) / step,
            FULL_HEAP / step,
            |steps| {
                // After one play that was cut short the answer is lost, so no more are made.
                capped || {
                    let outcome = play_within(arena, steps * step, player, script, cap);
                    capped = outcome.as_ref().is_ok_and(|timing| timing.capped);
                    outcome.is_ok()
                }
            },
        );
        if capped {
            return Err(Figure::TooSlow);
        }
        if let Some(bytes) = found.map(|steps| steps * step) {
            least = Ok(least.map_or(bytes, |least: usize| least.min(bytes)));
        }
    }
    least
}

/// A number above `too_few`, and up to `most`, that `runs` where one fewer does not.
fn bisect(mut too_few: usize, most: usize, mut runs: impl FnMut(usize) -> bool) -> Option<usize> {
    let mut enough = (too_few + too_few.div_ceil(4)).min(most);
    while !runs(enough) {
        if enough == most {
            return None;
        }
        (too_few, enough) = (enough, (2 * enough).min(most));
    }
    while enough - too_few > 1 {
        let middle = too_few.midpoint(enough);
        match runs(middle) {
            true => enough = middle,
            false => too_few = middle,
        }
    }
    Some(enough)
}
