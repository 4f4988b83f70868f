//! Guests whose output makes no sense, or is of another release. A shell script stands in for QEMU,
//! as it can send in a second what an emulated UART takes minutes over.

use std::fs;
use std::process::{Command, Stdio};

use runheap_guest::wire::{self, LOG, RECORD, START};

use crate::fakes::{Fakes, QEMU};
use crate::support::{Exits, kernel, runheap, stunt, workspace};

const FLOOD_BYTES: usize = 6 << 20;

fn frame(channel: u8, payload: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    wire::frame(channel, payload, |byte| bytes.push(byte));
    bytes
}

/// The runner, on a guest that sends `bytes` and then runs the commands `ending`.
fn sending(fakes: &Fakes, bytes: &[u8], ending: &str) -> Command {
    fs::write(fakes.path("serial"), bytes).unwrap();
    fakes.program(QEMU, &format!("cat \"$HOME/serial\"; {ending}"));
    fakes.host(stunt("log"))
}

/// How much the runner's resident size grows while it reads `unit` over and over.
fn growth_in_bytes(unit: &[u8]) -> usize {
    let fakes = Fakes::new();
    fs::write(fakes.path("serial"), unit.repeat(FLOOD_BYTES / unit.len())).unwrap();
    let note = r#"grep VmRSS /proc/$PPID/status >> "$HOME/sizes""#;
    let script = format!("{note}; cat \"$HOME/serial\"; {note}; exit 33");
    fakes.program(QEMU, &script);
    let mut runner = fakes.host(stunt("log"));
    runner
        .stdout(Stdio::null())
        .exits(1)
        .says(&["no closing record"]);

    let sizes = fs::read_to_string(fakes.path("sizes")).unwrap();
    let sizes = sizes
        .split_whitespace()
        .filter_map(|word| word.parse().ok());
    let [before, after]: [usize; 2] = Vec::from_iter(sizes).try_into().unwrap();
    after.saturating_sub(before) << 10
}

#[test]
fn no_flood_is_kept() {
    let garbage = (0..1 << 16).map(|at: u32| (at.wrapping_mul(2_654_435_761) >> 24) as u8);
    let floods = [
        ("one endless line", b"x".to_vec()),
        ("garbage", garbage.collect()),
        ("open frames", [&[START, LOG][..], &[7; 999]].concat()),
        (
            "records",
            frame(RECORD, &[b"\x03odd", &[7; 999][..]].concat()),
        ),
    ];
    for (name, unit) in floods {
        let growth = growth_in_bytes(&unit);
        assert!(growth < FLOOD_BYTES / 2, "{name}: {growth} bytes");
    }
}

#[test]
fn a_guest_that_stops_in_mid_record_fails_and_its_text_is_kept() {
    let bytes = [b"so far\n", &frame(RECORD, b"\x03odd and long")[..8]].concat();
    for (ending, verdict) in [
        ("exit 33", "no closing record"),
        ("exec sleep 60", "timed out"),
    ] {
        sending(&Fakes::new(), &bytes, ending)
            .args(["--timeout", "2"])
            .exits(1)
            .prints(&["so far"])
            .says(&["damaged or cut short: 1", verdict]);
    }
}

#[test]
fn the_first_releases_records_are_read_and_a_later_kind_is_skipped() {
    // As real kernels sent them. The file never changes.
    let first = fs::read(workspace().join("tests/fixtures/report/records-1.bin")).unwrap();
    let bytes = [frame(RECORD, b"\x05later\x01\x02"), first].concat();
    let fakes = Fakes::new();
    let mut command = sending(&fakes, &bytes, "exit 33");
    command.env("RUNHEAP_OUT_DIR", fakes.path("out"));
    let run = command.arg("--json").exits(0);
    assert!(!run.stderr.contains("warning"), "{}", run.stderr);

    let saved = run.json();
    let snapshot = &saved["heap_maps"][0]["snapshots"][0];
    assert_eq!(snapshot["areas"][0]["pages"], "315b 701u 8m");
    let scenes = &saved["scenes"];
    // How the rows merge depends on the symbols of the kernel that stands in.
    let changes = scenes["tags"]["differences"][0]["changes"].as_array();
    let blocks = changes.unwrap().iter().map(|it| it["blocks"].as_u64());
    assert_eq!(blocks.sum::<Option<u64>>(), Some(300));
    assert_eq!(scenes["working-set"]["reports"][0]["snapshots"], 16);
    assert_eq!(scenes["profile"]["samples"]["kept"], 206);

    let list = runheap(&["boot", kernel("failing-tests"), "--list"]);
    fakes
        .host(list)
        .exits(0)
        .prints(&["passes: test", "11 tests"]);
}
