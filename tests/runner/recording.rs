//! Recordings of kernels, and tests that have each allocation refused.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::report::draw;
use crate::support::{self, Exits, assert_in_order, line_of, runheap, workspace};

pub(crate) fn kernel(board: &str, name: &str) -> &'static str {
    match board {
        "x86_64" => support::kernel(name),
        _ => crate::boards::kernel(board, name),
    }
}

/// The scene on the Cortex-M0, as it was first saved. It never changes.
pub(crate) fn format_1() -> PathBuf {
    workspace().join("tests/fixtures/report/format-1.recording")
}

fn place(row: &Value) -> String {
    let site = &row["site"];
    let file = site["file"].as_str().unwrap().rsplit('/').next().unwrap();
    format!("{file}:{}", site["line"])
}

#[test]
fn the_scene_names_the_leak_the_blocks_in_the_way_and_the_size_that_works() {
    let leak = line_of("recording.rs", "This is the leak");
    for (board, binary) in [("cortex-m0", "firmware-demo"), ("x86_64", "kernel-demo")] {
        let folder = tempfile::tempdir().unwrap();
        let run = |arguments: &[&str]| {
            let mut command = runheap(&["--json", "--board", board]);
            (command
                .args(arguments)
                .env("RUNHEAP_OUT_DIR", folder.path()))
            .exits(0)
        };
        let demo = run(&["demo", "recording"]);
        demo.says(&[
            "Never freed: 240 bytes",
            &leak,
            "fragmented",
            "In the way",
            &leak,
            "this run only",
        ]);
        let found = &demo.json()["scenes"]["recording"];
        assert_eq!(place(&found["never_freed"]["rows"][0]), leak);
        assert_eq!(found["marks"][1]["grown"]["bytes"], 240);
        let failure = &found["failures"][0];
        assert_eq!(place(failure), line_of("recording.rs", "exact(bytes)"));
        let blockers = failure["blockers"].as_array().unwrap();
        assert!(!blockers.is_empty() && blockers.iter().all(|it| place(it) == leak));
        assert_in_order(
            &draw(&demo.stdout),
            &["<h2>How large", "<h2>Requests that", &leak, "<h2>Who held"],
        );

        // The saved recording gives the same answer, and knows its board.
        let file = folder.path().join(format!("{binary}.recording"));
        let sized = runheap(&["size", "--json"]).arg(file).exits(0).json();
        assert_eq!(sized["scenes"]["recording"]["size"], found["size"]);

        let [smallest, step] =
            ["smallest_bytes", "step_bytes"].map(|it| sized[it].as_u64().unwrap());
        let mut build = runheap(&["--board", board, "cargo", "build", "--profile=kernel"]);
        build.args([
            "--package=runheap-demo",
            "--features=kernel",
            "--bin",
            binary,
        ]);
        let demo = build
            .arg("--message-format=json")
            .exits(0)
            .executables()
            .remove(0);
        for (bytes, refusals) in [(smallest, 0), (smallest - step, 1)] {
            let again = run(&[
                "boot",
                &demo,
                "runheap.scenes=recording",
                &format!("heap={bytes}"),
            ]);
            assert_eq!(again.json()["scenes"]["recording"]["refusals"], refusals);
        }
    }
}

#[test]
fn a_kernel_runs_in_the_smallest_size_and_fails_with_one_step_less() {
    // The sizes lie on both sides of each change in a heap's tables or policy.
    for (board, heap, live, skew) in [
        ("cortex-m0", "firmware", 2500, 0),
        ("cortex-m3", "firmware", 300, 3),
        ("cortex-m3", "firmware", 4600, 4),
        ("cortex-m3", "firmware", 200_000, 0),
        ("cortex-m3", "locked", 9000, 4),
        ("riscv64", "firmware", 9000, 8),
        ("aarch64", "locked", 40_000, 1000),
        ("x86_64", "locked", 700, 0),
        ("x86_64", "locked", 7_000_000, 4096),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let boot = |bytes: u64, status| {
            let words = format!("heap={heap} bytes={bytes} live={live} seed={live} skew={skew}");
            let mut command = runheap(&["boot", kernel(board, "recorded-calls"), "--json", &words]);
            let run = command.env("RUNHEAP_OUT_DIR", folder.path()).exits(status);
            let refusals = &run.json()["scenes"]["recording"]["refusals"];
            assert_eq!(refusals, status, "{board}: {words}");
        };
        boot(3 * live + 1000, 0);
        let mut size = runheap(&["size", "--json", "--heap", heap]);
        let sized = size
            .arg(folder.path().join("recorded-calls.recording"))
            .exits(0)
            .json();
        let [peak, smallest, safe, step] =
            ["peak_bytes", "smallest_bytes", "safe_bytes", "step_bytes"]
                .map(|key| sized[key].as_u64().unwrap());
        assert!(peak < smallest && smallest <= safe, "{sized}");
        boot(smallest, 0);
        boot(smallest - step, 1);
        if safe > smallest {
            boot(safe, 0);
            boot(safe - step, 1);
        }
    }
}

#[test]
fn a_global_allocator_is_recorded_with_its_lines_on_every_board() {
    let leak = line_of("recorded.rs", "format!(");
    for board in ["x86_64", "cortex-m0", "cortex-m3", "riscv64", "aarch64"] {
        let run = runheap(&["boot", kernel(board, "recorded")]).exits(0);
        run.prints(&[
            "20 readings",
            "Growth from \"warm\" to \"an hour later\"",
            &leak,
        ]);
    }
}

#[test]
fn a_recording_in_format_1_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = runheap(&["size", "--json"]);
    let saved = (command
        .arg(format_1())
        .env("RUNHEAP_OUT_DIR", folder.path()))
    .exits(0)
    .json();
    let found = &saved["scenes"]["recording"];
    let figures = [
        &saved["peak_bytes"],
        &found["calls"],
        &found["heap_bytes"],
        &found["refusals"],
    ];
    assert_eq!(json!(figures), json!([1968, 55, 3072, 1]));
    assert_eq!(found["size"]["board"], "cortex-m0");
    assert_eq!(found["marks"][1]["name"], "logged");
    assert_eq!(
        place(&found["failures"][0]["blockers"][0]),
        "recording.rs:52"
    );
    assert!(fs::exists(folder.path().join("format-1.recording.run.html")).unwrap());
}

#[cfg(target_os = "linux")]
#[test]
fn ctrl_c_keeps_the_recording_of_a_kernel_that_never_ends() {
    use std::io::{BufRead, BufReader};
    use std::process::Stdio;

    let folder = tempfile::tempdir().unwrap();
    let mut command = runheap(&[
        "boot",
        kernel("x86_64", "recorded-calls"),
        "bytes=9000 live=900 hang",
    ]);
    command.env("RUNHEAP_OUT_DIR", folder.path());
    let mut runner = (command.stdout(Stdio::piped()).stderr(Stdio::piped()))
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(runner.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("hanging")));
    crate::process::signal("INT", runner.id());
    let run = support::Run::of(runner.wait_with_output().unwrap(), 130);
    run.prints(&["over 1,500 calls"])
        .says(&["Recorded", "interrupted", "Report"]);
}

#[test]
fn a_test_fails_by_name_with_the_allocation_that_it_does_not_survive() {
    let line = |code| line_of("refused-tests.rs", code);
    for board in ["x86_64", "cortex-m0"] {
        let run = runheap(&["boot", kernel(board, "refused-tests"), "--test-threads=1"]).exits(1);
        run.prints(&[
            "survive_any_refusal ... ok",
            "---- fails::by_leaking",
            "allocation 2 was refused (60 bytes, at",
            &line("exact(bytes)"),
            "leaked 50 bytes in 1 block",
            "---- fails::by_panicking",
            "allocation 3 was refused (40 bytes, at",
            &line("with_capacity(40)"),
            "memory allocation of 40 bytes failed",
            "---- fails::with_nothing_refused",
            "the test returned an error",
            "1 passed; 3 failed",
        ]);
    }
}
