//! `runheap::frames`, beside buddy_system_allocator's `FrameAllocator` and bitmap-allocator.

use std::{alloc::Layout, array, iter, mem::MaybeUninit, sync::Barrier, thread, time::Instant};

use runheap::frames::{FRAME_BYTES, Request, map_bytes};
use spinning_top::Spinlock;

use super::speed::TIMES_AS_FAST;
use crate::{
    contenders::frames::{CPU, Frames, RAM_BYTES, bitmap, buddy, ours, shared},
    race::{self, Track},
    recorded::Kind,
    report::{Bound, Figure, Row, Table, Targets},
    script::{Call, Script},
};

const NAMES: [&str; 3] = ["runheap", "buddy", "bitmap"];
const ROUNDS: usize = 15;
const SIZES: [(&str, u64); 4] = [
    ("64 MiB", 64 << 20),
    ("1 GiB", 1 << 30),
    ("64 GiB", 64 << 30),
    ("1 TiB", 1 << 40),
];

/// A script's calls, in frames: each takes a run for its slot, or gives that back.
struct Calls {
    timed: Vec<(bool, u32, Layout)>,
    /// Gives back what is live at the end.
    rest: Vec<(bool, u32, Layout)>,
    slots: usize,
}

impl Calls {
    fn of(script: &Script) -> Self {
        let (mut timed, mut live) = (Vec::new(), vec![None; script.slots()]);
        for op in script.ops() {
            let run = |bytes: usize| {
                let [size, align] = [bytes, op.layout().align()].map(|it| it.div_ceil(4096));
                Layout::from_size_align(size, align).expect("it is smaller than the block")
            };
            let old = live[op.slot as usize].take();
            let new = match op.call {
                Call::Allocate => Some(run(op.layout().size())),
                Call::Reallocate => Some(run(op.new_size as usize)),
                Call::Deallocate => None,
            };
            timed.extend(old.map(|run| (false, op.slot, run)));
            timed.extend(new.map(|run| (true, op.slot, run)));
            live[op.slot as usize] = new;
        }
        let rest = (0..)
            .zip(live)
            .filter_map(|(slot, run)| Some((false, slot, run?)));
        Self {
            timed,
            rest: rest.collect(),
            slots: script.slots(),
        }
    }

    /// The nanoseconds of a call, unless there was no room.
    fn time(&self, mut frames: impl Frames) -> Option<f64> {
        let mut slots = vec![1; self.slots];
        let start = Instant::now();
        play(&mut frames, &self.timed, &mut slots)?;
        Some(start.elapsed().as_nanos() as f64 / self.timed.len() as f64)
    }
}

#[inline(never)]
fn play(frames: &mut impl Frames, calls: &[(bool, u32, Layout)], slots: &mut [u64]) -> Option<()> {
    for &(takes, slot, run) in calls {
        match takes {
            true => slots[slot as usize] = frames.take(run)?,
            false => frames.give(slots[slot as usize], run),
        }
    }
    Some(())
}

/// Takes runs up to `peak` frames, gives back random ones down to `steady`, and then replaces them.
fn churn(
    [peak, steady]: [usize; 2],
    steps: usize,
    run: fn(&mut fastrand::Rng) -> [usize; 2],
) -> Script {
    let (mut script, mut live) = (Script::default(), Vec::new());
    let mut rng = fastrand::Rng::with_seed(1);
    let mut is_filling = true;
    for _ in 0..steps {
        is_filling &= script.live_bytes() < peak * 4096;
        if is_filling || script.live_bytes() < steady * 4096 {
            let [size, align] = run(&mut rng).map(|frames| frames * 4096);
            live.push(script.allocate(Layout::from_size_align(size, align).expect("it is small")));
        } else {
            script.deallocate(live.swap_remove(rng.usize(..live.len())));
        }
    }
    script
}

/// Each order is half as likely as the one before, up to 2 MiB.
fn aligned_run(rng: &mut fastrand::Rng) -> [usize; 2] {
    [1 << rng.u32(..).trailing_zeros().min(9); 2]
}

fn any_run(rng: &mut fastrand::Rng) -> [usize; 2] {
    [rng.usize(1..=64), 1]
}

/// Each lane's best figure.
fn best<const N: usize>(
    track: &Track,
    mut lane: impl FnMut(usize) -> Option<f64>,
) -> [Option<f64>; N] {
    let mut best = [Some(f64::INFINITY); N];
    for index in race::turns(N, track.rounds.map_or(ROUNDS, usize::from)) {
        best[index] = best[index].and_then(|best| Some(best.min(lane(index)?)));
    }
    best
}

fn row(names: impl IntoIterator<Item = &'static str>, figures: &[Option<f64>]) -> Row {
    let figures = figures
        .iter()
        .map(|it| it.map_or(Figure::NoRoom, Figure::Whole));
    Row(names.into_iter().zip(figures).collect())
}

pub(super) fn run(track: &mut Track, targets: &mut Targets) {
    let memory = &mut vec![MaybeUninit::new(1); map_bytes(SIZES[3].1, 1)];
    let recorded = track.recorded.iter().filter(|it| it.kind == Kind::Frames);
    let mut scripts: Vec<_> = recorded
        .map(|it| (&*it.name, Calls::of(&it.script)))
        .collect();
    for (name, run) in [
        ("random, aligned, to 2 MiB", aligned_run as fn(&mut _) -> _),
        ("random, 1 to 64 frames", any_run),
    ] {
        scripts.push((name, Calls::of(&churn([8000; 2], 50_000, run))));
    }
    speed(track, targets, &scripts, memory);
    level(track, targets, &scripts, memory);
    threads(track, targets, &scripts, memory);
    wholeness(memory);
}

type Scripts<'a> = [(&'a str, Calls)];

fn speed(
    track: &Track,
    targets: &mut Targets,
    scripts: &Scripts<'_>,
    memory: &mut [MaybeUninit<u8>],
) {
    let mut table = Table::with_columns("ns a call", 1, NAMES.into_iter().chain([TIMES_AS_FAST]));
    for (is_locked, (name, calls)) in [false, true]
        .into_iter()
        .flat_map(|it| iter::repeat(it).zip(scripts))
    {
        let times = best::<3>(track, |lane| match (lane, is_locked) {
            (0, false) => calls.time(ours(memory, RAM_BYTES)),
            (0, true) => calls.time(&shared(ours(memory, RAM_BYTES))),
            (1, false) => calls.time(buddy()),
            (1, true) => calls.time(&Spinlock::new(buddy())),
            (_, false) => calls.time(bitmap()),
            (_, true) => calls.time(&Spinlock::new(bitmap())),
        });
        let mut row = row(NAMES, &times);
        let ratio = row
            .least(&NAMES[1..])
            .zip(times[0])
            .map(|(peer, ours)| peer / ours);
        row.0
            .push((TIMES_AS_FAST, ratio.map_or(Figure::Absent, Figure::Ratio)));
        let label = format!("{name}{}", if is_locked { ", locked" } else { "" });
        table.row(&label, &row);
        targets.judge(
            &format!("frames, {label}"),
            TIMES_AS_FAST,
            Bound::AtLeast(2.0),
            ratio,
        );
    }
    table.finish();
}

fn level(
    track: &Track,
    targets: &mut Targets,
    scripts: &Scripts<'_>,
    memory: &mut [MaybeUninit<u8>],
) {
    let names = SIZES.map(|it| it.0);
    let mut table = Table::with_columns("ns a call, by the size of RAM", 1, names.into_iter());
    for (name, calls) in scripts {
        let times = best::<4>(track, |lane| {
            // What is above 64 MiB is half in use, so that the search does not start at the top.
            let mut map = ours(memory, SIZES[lane].1);
            let _ = map.allocate(Request::bytes((SIZES[lane].1 - SIZES[0].1) / 2));
            calls.time(map)
        });
        table.row(name, &row(names, &times));
        let ratio = times[3].zip(times[0]).map(|(large, small)| large / small);
        targets.judge(
            &format!("frames, {name}, in 1 TiB"),
            "× 64 MiB",
            Bound::AtMost(1.25),
            ratio,
        );
    }
    let times = best::<4>(track, |lane| {
        let start = Instant::now();
        std::hint::black_box(ours(memory, SIZES[lane].1));
        Some(start.elapsed().as_secs_f64() * 1e3)
    });
    table.row("setting up, in ms", &row(names, &times));
    table.finish();
    targets.judge(
        "frames, setting up 1 TiB",
        " ms",
        Bound::Below(10.0),
        times[3],
    );
}

/// Millions of calls a second, when so many threads each play all the calls again and again.
fn throughput<F: Frames + Copy + Send>(frames: F, threads: usize, calls: &Calls) -> Option<f64> {
    let each = calls.timed.len() + calls.rest.len();
    let (repeats, gate) = (400_000_usize.div_ceil(each), &Barrier::new(threads));
    let work = |mut frames: F, cpu| {
        CPU.set(cpu);
        let mut slots = vec![1; calls.slots];
        gate.wait();
        let start = Instant::now();
        for part in [&calls.timed, &calls.rest].repeat(repeats) {
            play(&mut frames, part, &mut slots)?;
        }
        Some((start, Instant::now()))
    };
    let spans: Option<Vec<_>> = thread::scope(|scope| {
        let started: Vec<_> = (0..threads)
            .map(|cpu| scope.spawn(move || work(frames, cpu)))
            .collect();
        started
            .into_iter()
            .map(|it| it.join().expect("it does not panic"))
            .collect()
    });
    let (start, end) = spans?
        .into_iter()
        .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
    Some((threads * repeats * each) as f64 / (end - start).as_secs_f64() / 1e6)
}

fn threads(
    track: &Track,
    targets: &mut Targets,
    scripts: &Scripts<'_>,
    memory: &mut [MaybeUninit<u8>],
) {
    let names = ["runheap, 1", "runheap, 2", "buddy, 1", "buddy, 2"];
    let mut table = Table::with_columns("M calls a second, by threads", 1, names.into_iter());
    for (name, calls) in scripts {
        let periods = best::<4>(track, |lane| {
            let speed = match lane / 2 {
                0 => throughput(&shared(ours(memory, RAM_BYTES)), 1 + lane % 2, calls),
                _ => throughput(&Spinlock::new(buddy()), 1 + lane % 2, calls),
            };
            speed.map(f64::recip)
        });
        table.row(name, &row(names, &periods.map(|it| it.map(f64::recip))));
        let ratio = periods[0].zip(periods[1]).map(|(one, two)| one / two);
        targets.judge(
            &format!("frames, {name}, two threads"),
            "× one",
            Bound::AtLeast(1.6),
            ratio,
        );
    }
    table.finish();
}

fn wholeness(memory: &mut [MaybeUninit<u8>]) {
    fn percent(mut frames: impl Frames, calls: &Calls) -> Option<f64> {
        play(&mut frames, &calls.timed, &mut vec![1; calls.slots])?;
        let live: usize = calls.rest.iter().map(|call| call.2.size()).sum();
        let large = Layout::from_size_align(512, 512).ok()?;
        let whole = iter::from_fn(|| frames.take(large)).count();
        Some(100.0 * whole as f64 / (((RAM_BYTES / FRAME_BYTES) as usize - live) / 512) as f64)
    }
    let mut table = Table::with_columns("% of free memory in 2 MiB frames", 1, NAMES.into_iter());
    let all = (RAM_BYTES / FRAME_BYTES) as usize;
    for (name, run) in [
        ("single frames", (|_| [1; 2]) as fn(&mut _) -> _),
        ("aligned, to 2 MiB", aligned_run),
        ("1 to 64 frames", any_run),
    ] {
        let calls = &Calls::of(&churn([all * 6 / 10, all * 3 / 10], 300_000, run));
        let shares: [_; 3] = array::from_fn(|lane| match lane {
            0 => percent(ours(memory, RAM_BYTES), calls),
            1 => percent(buddy(), calls),
            _ => percent(bitmap(), calls),
        });
        table.row(name, &row(NAMES, &shares));
    }
    table.finish();
}
