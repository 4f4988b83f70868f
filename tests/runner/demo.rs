//! The demo.

use serde_json::{Value, json};

use crate::support::{Exits, runheap};

fn column(rows: &Value, key: &str) -> Value {
    rows.as_array()
        .unwrap()
        .iter()
        .map(|row| row[key].clone())
        .collect()
}

#[test]
fn with_no_command_every_scene_runs_and_json_is_alone_on_standard_output() {
    let run = runheap(&["--json"]).exits(0);
    run.says(&[
        "Scene workloads",
        "Scene versus",
        "linked_list_allocator",
        "emulated",
    ]);

    let saved = run.json();
    assert_eq!((&saved["format"], &saved["ok"]), (&json!(1), &json!(true)));
    assert_eq!(saved["scenes"]["smp"]["online_cpus"], 2);
    let (workloads, versus) = (&saved["scenes"]["workloads"], &saved["scenes"]["versus"]);
    for rows in [&workloads["workloads"], &versus["workloads"]] {
        assert_eq!(
            column(rows, "name"),
            json!(["serde_json", "regex", "BTreeMap"])
        );
    }
    assert_eq!(
        column(&workloads["workloads"], "correct"),
        json!([true, true, true])
    );
    assert_eq!(
        column(&workloads["workloads"], "leaked_bytes"),
        json!([0, 0, 0])
    );
    assert!(workloads["heap"]["allocations"].as_u64().unwrap() > 100_000);
    assert_eq!(versus["emulated"], true);
    for key in ["runheap_nanos", "linked_list_allocator_nanos"] {
        assert!(versus["workloads"][0][key].as_u64().unwrap() > 0);
    }
}

#[test]
fn one_scene_runs_alone_on_a_machine_of_another_shape() {
    let run = runheap(&[
        "demo",
        "workloads",
        "--memory",
        "16M",
        "--cpu",
        "Skylake-Client",
    ])
    .args(["--cpus", "3", "--max-cpus", "8"])
    .exits(0);
    run.says(&["3 CPUs, 16 MiB"])
        .prints(&["INFO", "main.rs:", "serde_json", "correct", "A heap"]);
    assert!(!run.stderr.contains("versus"));
}

#[test]
fn the_demo_has_one_cpu_if_it_is_told_so() {
    for option in ["--cpus=1", "--max-cpus=1"] {
        runheap(&["demo", "pools", option])
            .exits(0)
            .says(&["1 CPU,"]);
    }
}

#[test]
fn a_wrong_command_line_names_its_fault_and_exits_2() {
    for (arguments, cause) in [
        (&["demo", "nonesuch"][..], "workloads"),
        (&["--board", "vax"], "x86_64"),
        (&["--cpus", "0"], "--cpus"),
        (
            &["--cpus", "4", "--max-cpus", "2"],
            "--max-cpus 2 is less than --cpus 4",
        ),
        (&["--memory", "1M"], "--memory is too small"),
        (&["--memory", "lots"], "64M or 2G"),
        (&["--timeout", "0"], "above zero"),
        (&["boot"], "<FILE>"),
        (&["boot", "nonesuch"], "cannot boot nonesuch"),
        (&["boot", "tests"], "not a file"),
        (&["boot", "Cargo.toml"], "not an ELF file"),
    ] {
        let saved = runheap(&["--json"])
            .args(arguments)
            .exits(2)
            .says(&[cause])
            .json();
        assert_eq!(
            (&saved["ok"], &saved["scenes"]),
            (&json!(false), &json!({}))
        );
        assert!(saved["error"].as_str().unwrap().contains(cause));
    }
}

#[test]
fn a_commands_help_lists_only_the_options_that_bear_on_it() {
    for (command, listed) in [
        ("report", [false; 2]),
        ("new", [true, false]),
        ("demo", [true; 2]),
    ] {
        let help = runheap(&[command, "--help"]).exits(0).stdout;
        assert_eq!(["--board", "--memory"].map(|it| help.contains(it)), listed);
    }
}
