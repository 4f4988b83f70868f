//! The mean time of a call on the recorded traces, in heaps that are sized from each one's peak.

use super::speed::{self, TIMES_AS_FAST};
use crate::{
    arena::FULL_HEAP,
    contenders::{Contender, LOOP},
    race::{Race, Track},
    recorded::{Kind, Recorded},
    report::{self, Bound, Figure, Row, Table, Targets},
};

/// The heaps of a heap trace besides the full one, as multiples of its peak.
const MULTIPLES: [f64; 3] = [1.5, HEADLINE, 4.0];
const HEADLINE: f64 = 2.0;

pub(super) fn run(track: &mut Track, targets: &mut Targets) {
    let traces = track.recorded;
    let of_kind = |kind| traces.iter().filter(move |it| it.kind == kind);
    let mut sheet = Sheet::start(track);
    let (mut tight, mut headline, mut roomy) = (Vec::new(), Vec::new(), Vec::new());
    for trace in of_kind(Kind::Heap) {
        for multiple in MULTIPLES {
            let speed_up = sheet.row(trace, Some(multiple), false);
            tight.extend(speed_up);
            if multiple == HEADLINE {
                headline.extend(speed_up);
            }
        }
        roomy.extend(sheet.row(trace, None, false));
        sheet.row(trace, Some(HEADLINE), true);
    }
    let frames = of_kind(Kind::Frames).map(|it| (&it.name, sheet.row(it, None, false)));
    let frames: Vec<_> = frames.collect();
    sheet.table.finish();
    println!(
        "A heap of 2× has twice the trace's peak. The last column is runheap's speed over the \
         faster of talc and rlsf.\n"
    );
    if let Some(mean) = geometric_mean(&headline) {
        println!("In twice the peak, with no lock, its geometric mean is {mean:.2}.\n");
    }

    let mut judge = |what: &str, least, measured| {
        targets.judge(what, TIMES_AS_FAST, Bound::AtLeast(least), measured);
    };
    let what = "heap traces in 1.5 to 4 times their peak";
    judge(
        &format!("{what}, geometric mean"),
        1.9,
        geometric_mean(&tight),
    );
    let worst = tight.into_iter().reduce(f64::min);
    judge(&format!("{what}, the worst"), 1.4, worst);
    let what = format!("heap traces in {}, geometric mean", report::size(FULL_HEAP));
    judge(&what, 2.6, geometric_mean(&roomy));
    for (name, speed_up) in frames {
        judge(name, 1.2, speed_up);
    }
}

fn geometric_mean(values: &[f64]) -> Option<f64> {
    let logarithms: f64 = values.iter().map(|it| it.ln()).sum();
    (!values.is_empty()).then(|| (logarithms / values.len() as f64).exp())
}

/// A table of times in the making.
struct Sheet<'a> {
    track: &'a mut Track,
    columns: Vec<&'static Contender>,
    table: Table,
}

impl<'a> Sheet<'a> {
    fn start(track: &'a mut Track) -> Self {
        let columns = track.contenders.iter().chain(&track.limits).copied();
        let columns: Vec<_> = columns.chain([&LOOP]).collect();
        let names = columns.iter().map(|it| it.name).chain([TIMES_AS_FAST]);
        let table = Table::with_columns("ns a call", 1, names);
        Self {
            track,
            columns,
            table,
        }
    }

    /// Races in a `multiple` of the trace's peak, or else in the full heap. Returns the speed-up.
    fn row(&mut self, trace: &Recorded, multiple: Option<f64>, locked: bool) -> Option<f64> {
        const CALLS_IN_ALL_ROUNDS: usize = 8_000_000;

        let Recorded { name, kind, script } = trace;
        let peak = script.peak_bytes() as f64;
        let (heap, heap_bytes) = match multiple {
            Some(multiple) => (format!("{multiple}×"), (multiple * peak).ceil() as usize),
            None => (report::size(FULL_HEAP), FULL_HEAP),
        };
        // A contender that walks lists may use up its cap in any row, so it gets one for each trace.
        let with_walkers = *kind == Kind::Frames || (multiple == Some(HEADLINE) && !locked);
        let runs = |it: &&Contender| heap_bytes <= FULL_HEAP && (with_walkers || !it.walks_lists);
        let race = Race {
            script,
            heap_bytes,
            locked,
            each_call: false,
            rounds: (CALLS_IN_ALL_ROUNDS / script.ops().len()).clamp(5, 60),
        };
        let lanes = self
            .track
            .race_among(self.columns.iter().copied().filter(runs), &race);

        let figure = |name| {
            let lane = lanes.iter().find(|lane| lane.contender.name == name);
            (name, lane.map_or(Figure::Absent, speed::best))
        };
        let mut row = Row(self.columns.iter().map(|it| figure(it.name)).collect());
        let speed_up = speed::speed_up(&row);
        row.0.push((
            TIMES_AS_FAST,
            speed_up.map_or(Figure::Absent, Figure::Ratio),
        ));
        let lock = if locked { ", locked" } else { "" };
        self.table.row(&format!("{name}, {heap}{lock}"), &row);
        speed_up
    }
}
