//! A process for each test, and its size.

use std::process::{self, Command, Output};
use std::time::Duration;
use std::{env, fs, thread};

use crate::HEAP;

const DEADLINE_SECONDS: u32 = 120;
const FINISHED: &str = "the child finished";

/// Runs the current test again in a child, where this calls `body`, audits the heap and exits.
pub(crate) fn in_child(body: impl FnOnce()) -> Output {
    if env::var_os("RUNHEAP_CHILD").is_some() {
        die_after(DEADLINE_SECONDS);
        wait_for_the_harness_to_sleep();
        body();
        HEAP.check().unwrap();
        println!("{FINISHED}");
        process::exit(0);
    }
    Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
        .env("RUNHEAP_CHILD", "1")
        .output()
        .unwrap()
}

/// The same, for a child that must get to its end.
pub(crate) fn alone(body: impl FnOnce()) {
    let output = in_child(body);
    let finished = String::from_utf8_lossy(&output.stdout).contains(FINISHED);
    let (status, errors) = (output.status, String::from_utf8_lossy(&output.stderr));
    assert!(finished && status.success(), "{status}\n{errors}");
}

/// The main thread makes a few heap calls after it starts a test, which would move the statistics.
fn wait_for_the_harness_to_sleep() {
    let status = || fs::read_to_string("/proc/self/status").unwrap();
    while !status().contains("State:\tS") {
        thread::sleep(Duration::from_millis(1));
    }
}

/// Turns a hang into a `SIGALRM`.
pub(crate) fn die_after(seconds: u32) {
    // SAFETY: the call has no preconditions.
    unsafe { libc::alarm(seconds) };
}

/// The resident bytes that belong to no file.
pub(crate) fn resident_bytes() -> usize {
    status_bytes("RssAnon:")
}

pub(crate) fn status_bytes(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|it| it.strip_prefix(field));
    let kib = line.unwrap().trim_end_matches("kB").trim();
    kib.parse::<usize>().unwrap() << 10
}

pub(crate) fn limit(resource: impl Into<i64>, value: usize) {
    let limit = libc::rlimit {
        rlim_cur: value as _,
        rlim_max: value as _,
    };
    // SAFETY: the pointer is to a whole `rlimit`.
    assert_eq!(unsafe { libc::setrlimit(resource.into() as _, &limit) }, 0);
}
