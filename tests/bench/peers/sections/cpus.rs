//! `SmpHeap` with more CPUs than the host has. One thread plays them all, so nothing is timed.

use super::memory::in_use_among;
use crate::{
    arena::{Arena, FULL_HEAP, MIB},
    contenders::{Contender, TALC, smp::Dealt},
    race::Track,
    recorded::Kind,
    replay::{self, OverRegion, Play, Player},
    report::{self, Bound, Figure, Row, Table, Targets},
    script::Script,
    synthetic::{self, Blocks, MIXED_CHURN, SMALL_CHURN},
};

type LockedPercent = fn(&mut Arena, usize, &Script) -> Option<f64>;

const MACHINES: [(Contender, LockedPercent); 3] = [
    machine::<8>("8 CPUs"),
    machine::<64>(JUDGED),
    machine::<256>("256 CPUs"),
];
const JUDGED: &str = "64 CPUs";

const fn machine<const N: usize>(name: &'static str) -> (Contender, LockedPercent) {
    let player = Player::of::<Dealt<N>>();
    (Contender::new(name, player, player), locked_percent::<N>)
}

fn locked_percent<const N: usize>(arena: &mut Arena, bytes: usize, script: &Script) -> Option<f64> {
    // SAFETY: the arena is borrowed until this returns, which is the end of the heap.
    let heap = unsafe { Dealt::<N>::over(arena.region(bytes).as_mut_ptr().cast(), bytes) }?;
    let play = Play {
        script,
        cap: None,
        each_call: false,
    };
    replay::play_on(&heap, play).ok()?;
    Some(heap.locked_percent_after(script.warm_up()))
}

pub(super) fn run(track: &mut Track, targets: &mut Targets) {
    locks(track);
    fill(track, targets);
}

fn locks(track: &mut Track) {
    let mut table = Table::start("% of calls take a lock", 1, MACHINES.iter().map(|it| &it.0));
    let mut row = |name: &str, script: &Script, bytes| {
        let figures = MACHINES.iter().map(|(machine, percent)| {
            let percent = percent(&mut track.arena, bytes, script);
            (machine.name, percent.map_or(Figure::NoRoom, Figure::Whole))
        });
        table.row(
            &format!("{name}, {}", report::size(bytes)),
            &Row(figures.collect()),
        );
    };
    let small = SMALL_CHURN.1();
    row("small churn", &small, 16 * MIB);
    row("small churn", &small, FULL_HEAP);
    row(MIXED_CHURN.0, &MIXED_CHURN.1(), FULL_HEAP);
    for trace in track.recorded.iter().filter(|it| it.kind == Kind::Heap) {
        row(&trace.name, &trace.script, FULL_HEAP);
    }
    table.finish();
}

fn fill(track: &mut Track, targets: &mut Targets) {
    let talc = track.contenders.iter().copied().find(|it| it.name == TALC);
    let columns: Vec<_> = MACHINES.iter().map(|it| &it.0).chain(talc).collect();
    let mut table = Table::start("% in use at the first failure", 1, columns.iter().copied());
    for (name, blocks) in [
        ("8 to 256 B", Blocks::SMALL),
        ("mixed sizes", Blocks::MIXED),
    ] {
        for bytes in [MIB, 16 * MIB] {
            let script = |seed| synthetic::overflow(blocks, bytes, seed);
            let row = in_use_among(&mut track.arena, &columns, bytes, script);
            let label = format!("{name} in {}", report::size(bytes));
            table.row(&label, &row);
            if bytes == 16 * MIB {
                let lead = (row.get(JUDGED).zip(row.get(TALC))).map(|(ours, talc)| ours - talc);
                let what = format!("{label}, {JUDGED}");
                targets.judge(&what, " points over talc", Bound::AtLeast(-5.0), lead);
            }
        }
    }
    table.finish();
}
