//! The working-set tool: its kernel tests, its scene, and a kernel of a user's.

use std::fs;
use std::sync::OnceLock;

use serde_json::{Value, json};

use crate::support::{Exits, kernel, runheap};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const KERNELS: [&str; 2] = ["watched", "working-set-tests"];

/// One of `KERNELS`, for `"pages"` or for `"cache-lines"`. Cargo puts both builds at one path.
fn built(name: &str, mode: &str) -> String {
    static BUILT: OnceLock<()> = OnceLock::new();
    let copy_of = |name, mode| format!("{}/{name}-{mode}", env!("CARGO_TARGET_TMPDIR"));
    BUILT.get_or_init(|| {
        let keep = |mode| KERNELS.map(|name| fs::copy(kernel(name), copy_of(name, mode)).unwrap());
        keep("pages");
        for kernel in [
            ["--package=runheap-demo", "--example=watched"],
            ["--package=runheap-test-kernels", "--bin=working-set-tests"],
        ] {
            runheap(&["cargo", "--working-set", "build", "--profile=kernel"])
                .args(["--features=kernel", "--no-default-features"])
                .args(kernel)
                .exits(0);
        }
        keep("cache-lines");
    });
    copy_of(name, mode)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

#[test]
fn the_kernel_tests_pass_in_an_ordinary_build() {
    let run = runheap(&["--cpus=2", "boot", &built("working-set-tests", "pages")]).exits(0);
    run.prints(&["levels::", "pages::", "test result: ok."]);
}

#[test]
fn the_kernel_tests_pass_in_an_instrumented_build() {
    let file = built("working-set-tests", "cache-lines");
    let run = runheap(&["--cpus=2", "boot", &file]).exits(0);
    run.prints(&["levels::", "lines::", "test result: ok."]);
}

#[test]
fn the_manuals_kernel_is_plotted_and_saved_in_either_build() {
    for (mode, units, slack) in [
        ("pages", "pages", 200 * KIB),
        ("cache-lines", "cache lines", 4 * KIB),
    ] {
        let run = runheap(&["boot", "--json", &built("watched", mode)]).exits(0);
        run.says(&["refilling: ", units, "█│", "16 steps", "disk cache", "█░"]);
        let report = &run.json()["scenes"]["working-set"]["reports"][0];
        assert_eq!(report["mode"], mode);
        assert_eq!(report["complete"], true);

        for (level, window) in list(&report["levels"]).iter().zip([1, 4, 16]) {
            assert_eq!(level["snapshots_per_step"], window);
            assert_eq!(list(&level["bytes"]).len() as u64, 16 / window);
            for (step, bytes) in (1..).zip(list(&level["bytes"])) {
                let least = step * window * 16 * KIB;
                assert!((least..least + slack).contains(&number(bytes)), "{level}");
            }
        }
        let cache = &report["origins"][0];
        assert_eq!(cache["held_bytes"], MIB);
        let rounding = number(&cache["touched_bytes"]) - 256 * KIB;
        assert!(rounding < number(&report["unit_bytes"]), "{cache}");
    }
}

#[test]
fn the_scene_measures_known_sizes_and_finds_the_cold_memory() {
    let run = runheap(&["demo", "working-set", "--json", "--cpus=2"]).exits(0);
    let scene = &run.says(&["cold", "slowdown", "emulated"]).json()["scenes"]["working-set"];

    let phases = list(&scene["phases"]).iter();
    let sizes = |phase: &Value| ["expected_bytes", "measured_bytes"].map(|key| number(&phase[key]));
    let sizes: Vec<_> = phases.map(sizes).collect();
    for ([expected, measured], truth) in sizes.iter().zip([MIB, 256 * KIB]) {
        assert_eq!(*expected, truth);
        assert!(measured.abs_diff(truth) <= truth / 50, "{measured}");
    }
    assert_eq!(sizes[2..], [[MIB; 2], [16 * MIB; 2]]);

    let [lines, pages] = list(&scene["reports"]) else {
        panic!("{scene}");
    };
    let touched = |report: &Value, name: &str| {
        let mut origins = list(&report["origins"]).iter();
        number(&origins.find(|origin| origin["origin"] == name).unwrap()["touched_bytes"])
    };
    for report in [lines, pages] {
        assert_eq!(report["origins"][0]["origin"], "log");
        assert!(touched(report, "log") < 8 * KIB);
        assert_eq!(touched(report, "stats"), 256 * KIB);
        assert_eq!(list(&report["levels"]).len(), 8);
        assert!(number(&report["levels"][1]["bytes"][0]) > 0);
    }
    // Scattered blocks are cold by the line, and hot by the page.
    assert!(touched(lines, "routes") * 4 < touched(pages, "routes"));
}

#[test]
fn with_too_little_ram_the_scene_says_so_and_passes() {
    let run = runheap(&["demo", "working-set", "--json", "--memory=16M"]).exits(0);
    let saved = run.says(&["too little RAM"]).json();
    assert_eq!(saved["scenes"]["working-set"]["phases"], json!([]));
}

#[test]
fn an_ordinary_build_has_no_hooks() {
    let has_hooks = |mode| {
        let (bytes, hook) = (
            fs::read(built("watched", mode)).unwrap(),
            b"__sanitizer_cov",
        );
        bytes.windows(hook.len()).any(|window| window == hook)
    };
    assert_eq!(["pages", "cache-lines"].map(has_hooks), [false, true]);
}

#[test]
fn other_boards_cannot_be_instrumented() {
    let run = runheap(&["--board=riscv64", "cargo", "--working-set", "build"]).exits(2);
    run.says(&["--working-set is for x86_64"]);
}
