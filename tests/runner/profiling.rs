//! The scenes `pmu` and `profile`, and a user's own kernel under the profiler.

use std::path::Path;
use std::process::Command;
use std::{array, fs};

use serde_json::{Value, json};

use crate::support::{Exits, kernel, runheap};

const FOLDER: &str = "RUNHEAP_OUT_DIR";

/// Each stack's functions, from the outermost, and its samples.
fn stacks(profile: &Value) -> Vec<(Vec<&str>, u64)> {
    let name = |index: &Value| profile["functions"][index.as_u64().unwrap() as usize].as_str();
    let stack = |stack: &Value| {
        let names = stack["frames"].as_array().unwrap().iter().map(name);
        let names = names.map(Option::unwrap).collect();
        (names, stack["samples"].as_u64().unwrap())
    };
    let stacks = profile["stacks"].as_array().unwrap();
    stacks.iter().map(stack).collect()
}

fn samples_within(profile: &Value, function: &str) -> u64 {
    let mut stacks = stacks(profile);
    stacks.retain(|(names, _)| names.iter().any(|name| name.contains(function)));
    stacks.iter().map(|(_, samples)| samples).sum()
}

/// Asserts that these functions get 75% and 25% of the samples, to within ten points, and gives the
/// last profile. Chance can move a short run's shares further than that, so profiles are added up
/// until two standard errors fit in what is left of the ten points.
#[track_caller]
fn assert_shares(functions: [&str; 2], mut next_profile: impl FnMut() -> Value) -> Value {
    const MOST_SAMPLES: u64 = 3_000;
    let (mut all, mut within) = (0, [0; 2]);
    while all < MOST_SAMPLES {
        let profile = next_profile();
        let samples = samples_within(&profile, "");
        assert!(samples > 0, "{profile}");
        all += samples;
        within = array::from_fn(|at| within[at] + samples_within(&profile, functions[at]));
        let error = (0.75 * 0.25 / all as f64).sqrt();
        let is_near =
            |count, share: f64| (count as f64 / all as f64 - share).abs() + 2.0 * error <= 0.1;
        if is_near(within[0], 0.75) && is_near(within[1], 0.25) {
            return profile;
        }
    }
    panic!("{functions:?} have {within:?} of {all} samples");
}

/// The same, for a command that has `--json` and `--sample`.
#[track_caller]
pub(crate) fn assert_sampled_shares(functions: [&str; 2], mut boot: Command) -> Value {
    assert_shares(functions, || {
        let run = boot.exits(0);
        run.says(&[
            "function",
            "QEMU's monitor",
            "times are emulated",
            "flame_graph",
        ]);
        run.json()["scenes"]["profile"].take()
    })
}

#[test]
fn the_scene_pmu_names_each_model_and_lists_the_registers_of_online_cpus() {
    let amd = json!([
        [
            0xc0010004_u32,
            0xc0010005_u32,
            0xc0010006_u32,
            0xc0010007_u32
        ],
        [
            0xc0010000_u32,
            0xc0010001_u32,
            0xc0010002_u32,
            0xc0010003_u32
        ]
    ]);
    let p4_escrs = (0x3a0..=0x3b9).chain(0x3bc..=0x3be).chain(0x3c0..=0x3c5);
    let p4_escrs = p4_escrs.chain(0x3c8..=0x3cd).chain([0x3e0, 0x3e1]);
    let p4 = json!([
        [0x300, 0x304, 0x308, 0x310, 0x302, 0x306, 0x30a, 0x311],
        (0x360..=0x371).chain(p4_escrs).collect::<Vec<_>>()
    ]);
    for (cpu, model, registers) in [
        ("qemu64", "amd-legacy", &amd),
        ("Opteron_G3", "amd-legacy", &amd),
        ("EPYC", "amd-legacy", &amd),
        ("core2duo", "p6", &json!([[0xc1, 0xc2], [0x186, 0x187]])),
        ("Skylake-Client", "none", &json!([[], []])),
        ("qemu64,vendor=GenuineIntel,family=15,model=4", "p4", &p4),
    ] {
        let run = runheap(&["demo", "pmu", "--json", "--cpu", cpu])
            .args(["--cpus", "3", "--max-cpus", "8"])
            .exits(0);
        let saved = run.says(&[model, "uses the timer"]).json();
        let scene = &saved["scenes"]["pmu"];
        assert_eq!(scene["model"], model, "{cpu}");
        assert_eq!(
            (&scene["source"], &scene["counts"]),
            (&json!("timer"), &json!([]))
        );

        let row = |it: &Value| json!([it["id"], [it["counters"], it["controls"]]]);
        let rows: Vec<_> = scene["cpus"].as_array().unwrap().iter().map(row).collect();
        assert_eq!(rows, [0, 1, 2].map(|id| json!([id, registers])), "{cpu}");
    }
}

#[test]
fn the_scene_profile_finds_the_real_workloads_on_every_cpu() {
    let folder = tempfile::tempdir().unwrap();
    let run = runheap(&["demo", "profile", "--json", "--cpus", "2"])
        .env(FOLDER, folder.path())
        .exits(0);
    let saved = run
        .says(&["function", "a timer at", "emulated", "Received"])
        .json();
    let profile = &saved["scenes"]["profile"];
    assert_eq!(profile["source"], "timer");
    assert_eq!(
        (&profile["cpu_type"], &profile["pointer_bytes"]),
        (&json!("timer"), &json!(8))
    );
    for function in ["serde_json::", "regex_automata::", "btree::"] {
        assert!(samples_within(profile, function) > 0, "{function}");
    }
    assert_eq!(profile["samples"]["kept"], samples_within(profile, ""));
    for cpu in 0..2 {
        assert!(profile["cpus"][cpu]["kept"].as_u64().unwrap() > 0);
    }
}

#[test]
fn work_in_the_ratio_three_to_one_gets_those_shares_with_interrupts_masked_or_not() {
    for interrupts in ["interrupts=off", "interrupts=on"] {
        let folder = tempfile::tempdir().unwrap();
        let mut boot = runheap(&["--json", "boot", kernel("profiled"), interrupts]);
        boot.env(FOLDER, folder.path().join("new"));
        let profile = assert_shares(["three_parts", "one_part"], || {
            boot.exits(0).json()["scenes"]["profile"].take()
        });

        let file = |key: &str| {
            let path = Path::new(profile["files"][key].as_str().unwrap());
            assert!(path.starts_with(folder.path()));
            fs::read(path).unwrap()
        };
        let text = |key| String::from_utf8(file(key)).unwrap();
        let inlined = "profiled::work;profiled::one_part;profiled::inlined;profiled::churn";
        assert!(text("folded").contains(inlined), "{}", text("folded"));
        assert!(text("flame_graph").contains("<title>profiled::three_parts ("));
        assert!(file("pprof").starts_with(&[0x1f, 0x8b]));
    }
}

#[test]
fn a_folder_that_cannot_be_written_is_named_and_the_profile_is_still_printed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    runheap(&["boot", kernel("profiled")])
        .env(FOLDER, file.path())
        .exits(0)
        .prints(&["profiled::churn"])
        .says(&["cannot write", file.path().to_str().unwrap(), FOLDER]);
}

#[test]
fn the_profilers_kernel_tests_pass() {
    let run = runheap(&["--cpus", "2", "boot", kernel("profiler-tests")]).exits(0);
    run.prints(&["a_ring_that_is_too_small", "test result: ok."]);
}

#[test]
fn a_timer_that_never_ticks_fails_the_run() {
    runheap(&[
        "boot",
        kernel("profiled"),
        "--qemu-args",
        "-machine pit=off",
    ])
    .exits(1)
    .says(&["cannot profile", "SilentTimer { ticks: 0 }"]);
}

#[test]
fn the_timer_is_found_on_a_machine_whose_tables_do_not_say_where_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let saved = runheap(&["--json", "boot", kernel("profiled")])
        .args(["--qemu-args", "-machine microvm"])
        .env(FOLDER, folder.path())
        .exits(0)
        .json();
    assert!(samples_within(&saved["scenes"]["profile"], "three_parts") > 10);
}

/// A script stands in for QEMU, so this shows only what KVM would be asked for.
#[cfg(unix)]
#[test]
fn kvm_is_asked_for_a_steady_timer_and_for_the_hosts_cpu_unless_one_is_named() {
    use crate::fakes::{Fakes, QEMU};

    for (words, is_kvm, cpus) in [
        ("--accel kvm", true, &["host"][..]),
        ("-enable-kvm", true, &["host"]),
        ("-machine accel=kvm:tcg", true, &["max"]),
        ("--accel kvm --cpu EPYC", true, &["EPYC"]),
        ("-enable-kvm -cpu EPYC", true, &["EPYC"]),
        ("--accel tcg", false, &[]),
        ("--accel hvf", false, &[]),
    ] {
        let fakes = Fakes::new();
        fakes.program(QEMU, "exit 35");
        let mut command = fakes.host(runheap(&["boot", kernel("profiled")]));
        command.args(words.split(' ')).exits(1);
        let call = &fakes.calls(QEMU)[0];
        let is_steady = call.contains("-global kvm-pit.lost_tick_policy=discard");
        let named = call.split(" -cpu ").skip(1);
        let named: Vec<_> = named.filter_map(|it| it.split(' ').next()).collect();
        assert_eq!((is_steady, &named[..]), (is_kvm, cpus), "{call}");
    }
}
