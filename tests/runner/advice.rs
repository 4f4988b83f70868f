//! Pages that go back, as the host sees it.

use std::process::Command;

use serde_json::Value;

use crate::support::{Exits, Run, kernel, line_of, runheap};

const MIB: u64 = 1 << 20;

fn scene(options: &[&str]) -> (Run, Value) {
    let run = runheap(&["demo", "advice", "--json"])
        .args(options)
        .exits(0);
    let scene = run.json()["scenes"]["advice"].take();
    (run, scene)
}

fn paged(arguments: &[&str]) -> Command {
    let mut command = runheap(&["boot", kernel("paged")]);
    command.args(arguments);
    command
}

#[test]
fn nine_tenths_of_the_freed_bytes_leave_the_host() {
    let (_, scene) = scene(&[]);
    let bytes = |key: &str| scene[key].as_u64().unwrap();
    let most = 128 * MIB / 10 * 9;
    assert_eq!(bytes("freed_bytes"), 128 * MIB);
    assert!(bytes("reported_bytes") > most && bytes("refaulted_bytes") > most);
    assert!(bytes("reclaimed_bytes") > 60 * MIB);
    if cfg!(target_os = "linux") {
        let after = bytes("host_resident_after_bytes");
        assert!(bytes("host_resident_before_bytes") >= after + most);
        assert!(bytes("host_resident_reused_bytes") >= after + most);
    }
    assert!((12..24).contains(&scene["cache"]["survivors"].as_u64().unwrap()));
}

#[test]
fn without_a_balloon_the_kernel_says_so_and_goes_on() {
    let (run, scene) = scene(&["--no-balloon", "--memory", "32M"]);
    run.says(&["there is no virtio-balloon device"]);
    assert_eq!(scene["reported_bytes"], Value::Null);
    assert!(scene["volatile_bytes"].as_u64().unwrap() > 3 * MIB);
}

#[test]
fn with_too_little_ram_the_scene_says_that_it_was_skipped() {
    let (run, scene) = scene(&["--memory", "16M"]);
    run.says(&["too little RAM", "Skipped"]);
    assert_eq!(scene["freed_bytes"], 0);
    assert_eq!(scene["host_resident_before_bytes"], Value::Null);
}

#[test]
fn strict_mode_reports_a_touch_of_a_volatile_or_released_page_as_a_use_after_free() {
    for arguments in [&["strict", "touch"][..], &["strict", "touch", "release"]] {
        paged(arguments).exits(1).says(&[
            "use after free: write to a freed page at 0x4000",
            &line_of("paged.rs", "mov byte ptr"),
        ]);
    }
    paged(&["touch"]).exits(0).prints(&["KiB reported"]);
}

#[test]
fn an_address_that_was_never_a_heaps_is_no_use_after_free() {
    paged(&["strict", "touch=wild"])
        .exits(1)
        .says(&["page fault: write to an unmapped page"]);
}

#[test]
fn under_pressure_a_buffer_is_taken_and_then_the_hook_makes_room() {
    let run = paged(&["pressure"]).args(["--memory", "64M"]).exits(0);
    assert_eq!(run.stdout.matches("reading the disk").count(), 2);
}
