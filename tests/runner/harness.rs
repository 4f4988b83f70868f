//! The test framework, tried on a kernel whose tests are meant to fail.

use std::process::Command;

use crate::support::{Exits, assert_in_order, kernel, runheap};

fn failing_tests(arguments: &[&str]) -> Command {
    let mut command = runheap(&["boot", kernel("failing-tests")]);
    command.args(arguments);
    command
}

#[test]
fn each_failure_has_its_name_and_cause_and_the_rest_still_run() {
    let run = failing_tests(&[]).exits(1);
    run.prints(&[
        "running 11 tests",
        "test result: FAILED. 2 passed; 8 failed; 1 ignored",
    ]);
    for (name, story) in [
        (
            "by_panicking",
            &["WARN a failing test's log", r"\u{1b}[31mred", "backtrace"][..],
        ),
        ("by_returning_an_error", &["returned an error: \"no luck\""]),
        ("by_faulting", &["page fault", "mishaps::write_to"]),
        ("by_hanging", &["timed out after 2 s"]),
        ("by_triple_faulting", &["triple fault"]),
        ("by_not_panicking", &["did not panic"]),
        (
            "by_panicking_otherwise",
            &["does not contain \"the right words\"", "other words"],
        ),
        ("by_faulting_instead_of_panicking", &["stack overflow"]),
    ] {
        let (_, rest) = run
            .stdout
            .split_once(&format!("---- fails::{name} ----"))
            .expect(name);
        assert_in_order(rest.split("\n---- ").next().unwrap(), story);
    }
    assert!(!run.stdout.contains("a passing test's log"));
}

#[test]
fn the_list_is_libtests() {
    let run = failing_tests(&["--list", "--format", "terse", "--skip", "fails"]).exits(0);
    assert_eq!(
        run.stdout,
        "ignored: test\npasses: test\npasses_by_panicking: test\n"
    );
}

#[test]
fn filters_choose_as_libtests_do() {
    for (arguments, summary) in [
        (
            &["passes"][..],
            "2 passed; 0 failed; 0 ignored; 0 measured; 9 filtered out",
        ),
        (
            &["passes", "--exact"],
            "1 passed; 0 failed; 0 ignored; 0 measured; 10 filtered out",
        ),
        (
            &["passes", "ign", "--skip", "by"],
            "1 passed; 0 failed; 1 ignored; 0 measured; 9 filt",
        ),
        (
            &["nonesuch"],
            "0 passed; 0 failed; 0 ignored; 0 measured; 11 filtered out",
        ),
    ] {
        failing_tests(arguments).exits(0).prints(&[summary]);
    }
}

#[test]
fn an_ignored_test_runs_when_asked_for() {
    failing_tests(&["--ignored"])
        .exits(1)
        .prints(&["the ignored test ran", "0 passed; 1 failed"]);
}

#[test]
fn nocapture_shows_a_passing_tests_log() {
    failing_tests(&["passes", "--exact", "--nocapture"])
        .exits(0)
        .prints(&["a passing test's log"]);
}

#[test]
fn with_json_the_tests_report_on_standard_error() {
    let run = failing_tests(&["by_not_panicking", "--json"]).exits(1);
    assert_eq!(run.says(&["test result: FAILED"]).json()["ok"], false);
}

#[test]
fn a_kernel_that_crashes_before_its_tests_fails() {
    runheap(&["boot", kernel("kernel-tests"), "--memory", "16M"])
        .exits(1)
        .says(&["could not list its tests", "no RAM for the heap"]);
}

#[test]
fn a_users_own_command_line_does_not_displace_the_choice_of_test() {
    failing_tests(&["passes", "--qemu-args", "-append quiet"])
        .exits(0)
        .prints(&["2 passed"]);
}

#[test]
fn the_help_is_the_commands_own() {
    for (command, about) in [
        ("test", "Run the kernel tests"),
        ("boot", "Boot any kernel"),
    ] {
        let usage = format!("Usage: runheap {command}");
        let run = runheap(&[command, "--help"]).exits(0);
        run.prints(&[about, &usage, "output as it comes", "--timeout"]);
    }
}
