//! `runheap boot`: what comes down the line, and how a run can end.

use std::fs;

use crate::support::{Exits, hung_in, kernel, line_of, runheap, stunt};

#[test]
fn logs_have_levels_and_source_lines_and_no_escape_gets_through() {
    stunt("log").exits(0).prints(&[
        "INFO 4294901244 is escaped",
        &line_of("stunts.rs", "\"escaped\""),
        r"ERROR \u{1b}]0;title\u{7}",
        "plain \\u{1b}[2J text\n",
    ]);
}

#[test]
fn cargo_run_boots_a_kernel_through_the_runner() {
    kernel("stunts");
    runheap(&[
        "cargo",
        "run",
        "--profile=kernel",
        "--package=runheap-test-kernels",
    ])
    .args(["--features=kernel", "--bin=stunts", "--", "stunt=log"])
    .exits(0)
    .prints(&["is escaped"]);
}

#[test]
fn memory_above_four_gibibytes_is_usable() {
    // QEMU puts 3 GiB below the hole, of which the kernel has some, and 2 GiB above.
    stunt("use-all-memory")
        .args(["--memory", "5G"])
        .exits(0)
        .prints(&["4 whole GiB"]);
}

#[test]
fn frames_after_garbage_are_still_read() {
    stunt("garbage")
        .exits(0)
        .prints(&["INFO still here"])
        .says(&["damaged or cut short"]);
}

#[test]
fn a_hang_times_out_and_is_found_on_each_cpu() {
    let run = hung_in("mishaps::hang", || {
        runheap(&["boot", kernel("stunts"), "stunt=hang", "--cpus=3"])
    });
    run.says(&[
        "timed out after",
        "CPU 0 was running",
        "mishaps::hang",
        &line_of("mishaps.rs", "spin_loop();"),
        "stunts::main",
        "CPUs 1, 2 were halted",
    ]);
}

#[test]
fn a_hang_in_a_handler_is_traced_to_the_instruction_that_faulted() {
    let run = hung_in("mishaps::hang", || stunt("hang-in-handler"));
    run.says(&[
        "mishaps::hang",
        &line_of("mishaps.rs", "mov byte ptr"),
        "stunts::main",
    ]);
}

#[test]
fn raw_lets_every_control_through() {
    let output = stunt("log").arg("--raw").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.contains("plain \x1b[2J text\r\n"), "{text}");
}

#[test]
fn a_flood_times_out() {
    stunt("flood")
        .args(["--timeout", "1"])
        .exits(1)
        .says(&["timed out after 1 s"]);
}

#[test]
fn a_triple_fault_is_no_pass() {
    let saved = stunt("triple-fault")
        .arg("--json")
        .exits(1)
        .says(&[
            "triple fault",
            &line_of("mishaps.rs", "lidt"),
            "stunts::main",
        ])
        .json();
    assert_eq!(saved["ok"], false);
}

#[test]
fn a_pass_needs_the_closing_record_as_well_as_the_status() {
    stunt("exit-unannounced")
        .exits(1)
        .says(&["no closing record"]);
    stunt("report-failure")
        .exits(1)
        .says(&["the kernel reported a failure"]);
}

#[test]
fn an_option_that_qemu_rejects_is_a_wrong_command() {
    stunt("log")
        .args(["--cpu", "z80"])
        .exits(2)
        .says(&["QEMU refused to start", "z80"]);
}

#[test]
fn a_damaged_or_foreign_elf_file_is_refused() {
    let whole = fs::read(kernel("stunts")).unwrap();
    let mut for_power = whole.clone();
    for_power[18] = 21;
    for (bytes, cause) in [
        (&whole[..1000], "damaged"),
        (&for_power, "built for PowerPc64"),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, bytes).unwrap();
        runheap(&["boot"])
            .arg(file.path())
            .exits(2)
            .says(&["cannot boot", cause]);
    }
}

#[test]
fn the_smallest_kernel_with_a_heap_passes() {
    runheap(&["boot", kernel("minimal")])
        .exits(0)
        .prints(&["INFO the sum is 5050"]);
}
