//! The life and death of the QEMU process.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use crate::fakes::{Fakes, QEMU};
use crate::support::{Exits, Run, stunt};

/// A runner whose guest has started to hang, and the id of its QEMU.
fn hanging() -> (Child, u32) {
    let mut command = stunt("hang");
    let mut runner = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(runner.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("hanging")));

    let ids = fs::read_dir("/proc").unwrap().flatten();
    let mut ids = ids.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let qemu = ids.find(|&id| state_and_parent(id).is_some_and(|(_, of)| of == runner.id()));
    (runner, qemu.unwrap())
}

fn state_and_parent(id: u32) -> Option<(String, u32)> {
    let stat = fs::read_to_string(Path::new("/proc").join(id.to_string()).join("stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()?.into(), fields.next()?.parse().ok()?))
}

pub(crate) fn signal(name: &str, id: u32) {
    let kill = Command::new("sh")
        .args(["-c", &format!("kill -s {name} {id}")])
        .status();
    assert!(kill.unwrap().success());
}

#[test]
fn no_qemu_outlives_the_runner() {
    for name in ["INT", "TERM", "HUP", "KILL"] {
        let (mut runner, qemu) = hanging();
        signal(name, runner.id());
        assert!(!runner.wait().unwrap().success());
        let gone = (0..500).any(|_| {
            thread::sleep(Duration::from_millis(20));
            state_and_parent(qemu).is_none_or(|(state, _)| state == "Z")
        });
        if !gone {
            signal("KILL", qemu);
            panic!("QEMU outlived SIG{name}");
        }
    }
}

#[test]
fn a_qemu_that_is_killed_is_no_pass() {
    for name in ["TERM", "KILL"] {
        let (runner, qemu) = hanging();
        signal(name, qemu);
        Run::of(runner.wait_with_output().unwrap(), 1).says(&["QEMU was killed"]);
    }
}

#[test]
fn a_qemu_that_fails_midway_is_quoted() {
    let fakes = Fakes::new();
    fakes.program(QEMU, "echo booted; echo 'out of luck' >&2; exit 1");
    fakes
        .host(stunt("log"))
        .exits(1)
        .says(&["QEMU failed with status 1", "out of luck"]);
}

#[test]
fn a_qemu_that_closes_its_output_still_meets_the_deadline() {
    let fakes = Fakes::new();
    fakes.program(QEMU, "exec sleep 60 >&-");
    fakes
        .host(stunt("log"))
        .args(["--timeout", "0.3"])
        .exits(1)
        .says(&["having sent nothing"]);
}

#[test]
fn gdb_stops_the_machine_on_loopback_and_lifts_the_deadline() {
    let fakes = Fakes::new();
    fakes.program(QEMU, "sleep 0.3; exit 35");
    let run = fakes
        .host(stunt("log"))
        .args(["--gdb", "--timeout", "0.01"])
        .exits(1);
    run.says(&["gdb '", "-ex 'target remote 127.0.0.1:1234'", "status 35"]);
    assert!(fakes.calls(QEMU)[0].contains("-gdb tcp:127.0.0.1:1234 -S"));
}
