//! Whole programs, each in a process of its own, on each global allocator.

use std::{
    env,
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    process::{Command, Stdio},
};

use runheap_workloads::Workload;

use crate::{
    contenders::threaded::{HOSTED, MIMALLOC},
    global::{self, CHOICES},
    race::{self, Track},
    report::{Bound, Figure, Row, Table, Targets},
};

const ROUNDS: usize = 5;
const RUNS: usize = 10;

/// What a child reports: the time of its first run and of all, and its peak resident size.
type Report = [f64; 3];

pub(super) fn run(track: &mut Track, targets: &mut Targets) {
    let mut table = Table::with_columns("", 2, CHOICES.iter().map(|it| it.0));
    for workload in runheap_workloads::ALL {
        let mut reports = vec![Vec::new(); CHOICES.len()];
        for index in race::turns(CHOICES.len(), track.rounds.map_or(ROUNDS, usize::from)) {
            reports[index].push(spawn(workload, CHOICES[index].0));
        }
        // `rank` is 0 for the best round, and a half for the median.
        let mut row = |label: &str, field: usize, rank: f64| {
            let figure = |reports: &Vec<Report>| {
                let mut values: Vec<_> = reports.iter().map(|it| it[field]).collect();
                values.sort_by(f64::total_cmp);
                Figure::Whole(values[(values.len() as f64 * rank) as usize])
            };
            let names = CHOICES.iter().map(|it| it.0);
            let row = Row(names.zip(reports.iter().map(figure)).collect());
            table.row(&format!("{}, {label}", workload.name), &row);
            Some(row.get(HOSTED)? / row.get(MIMALLOC)?)
        };
        row("first run, ms", 0, 0.0);
        let time = row(&format!("{RUNS} runs, ms"), 1, 0.0);
        let size = row("peak resident MiB", 2, 0.5);
        let what = format!("{} as a program, against mimalloc", workload.name);
        targets.judge(&what, "× the time", Bound::AtMost(1.0), time);
        targets.judge(&what, "× the resident size", Bound::AtMost(1.0), size);
    }
    table.finish();
}

fn spawn(workload: &Workload, allocator: &str) -> Report {
    let output = Command::new(env::current_exe().expect("the benchmark has a path"))
        .arg(workload.name)
        .env(OsStr::from_bytes(global::VARIABLE.to_bytes()), allocator)
        .stderr(Stdio::inherit())
        .output()
        .expect("the benchmark can start itself");
    let text = String::from_utf8_lossy(&output.stdout);
    let figures = text.strip_prefix(allocator).and_then(|figures| {
        let figures = figures.split_whitespace().map(|it| it.parse().ok());
        figures.collect::<Option<Vec<f64>>>()?.try_into().ok()
    });
    figures.unwrap_or_else(|| panic!("{} failed on {allocator}: {}", workload.name, output.status))
}

/// All that a child does: runs the workload that its argument names, and reports.
pub(crate) fn child(allocator: &str) {
    let name = env::args().nth(1).unwrap_or_default();
    let workload = runheap_workloads::ALL.iter().find(|it| it.name == name);
    let workload = workload.expect("the argument names a workload");
    let start = cpu_millis();
    let [first, .., all] = [(); RUNS].map(|()| {
        assert_eq!((workload.run)(), workload.expected, "{name} went wrong");
        cpu_millis() - start
    });
    println!("{allocator} {first} {all} {}", peak_resident_mib());
}

/// The process's time on a CPU, the kernel's share included. A child runs too long for any round to
/// escape being preempted on a busy machine, and the wall clock would count that.
fn cpu_millis() -> f64 {
    // SAFETY: zeros are a valid `timespec`, and the call writes only that.
    let time = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        assert_eq!(
            libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time),
            0
        );
        time
    };
    time.tv_sec as f64 * 1e3 + time.tv_nsec as f64 / 1e6
}

/// Not from `getrusage`, whose figure starts at the parent's.
fn peak_resident_mib() -> f64 {
    let status = fs::read_to_string("/proc/self/status").expect("/proc is mounted");
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kib = line.and_then(|it| it.trim_end_matches("kB").trim().parse::<f64>().ok());
    kib.expect("the status has the peak resident size") / 1024.0
}
